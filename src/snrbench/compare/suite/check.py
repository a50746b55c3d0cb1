"""Whether stored results hold on this machine, judged by making the baseline's again."""

import xarray as xr

from snrbench.core.errors import UserError
from snrbench.stats.paired import beats, lead

_LEVEL = 0.999  # each task and split is a test, and a false alarm costs the user the whole run
_ROUNDING = 1e-3  # of an SNR, as a share


def checked_shift(task: str, stored: xr.Dataset, fresh: xr.Dataset) -> float:
    """The largest change in a seed's likelihood. It raises unless the stored results hold here."""
    if reason := disagreement(stored, fresh):
        raise UserError(
            f"the stored results don't hold on this machine. {stored['estimator'].item()} was run "
            f"again on the task {task}, and {reason}. To compute every estimator here, add "
            "`stored: false` under `suite` in the config, and run the same command again"
        )
    return float(abs(fresh["seed_log_likelihood"] - stored["seed_log_likelihood"]).max())


def disagreement(stored: xr.Dataset, fresh: xr.Dataset) -> str:
    """What differs between two results for one estimator and task, or "" if they agree.

    The gradients are of the same model and noise, so another processor moves them by rounding
    alone. Training can grow such rounding until it acts as another seed does. So the likelihoods
    may differ, but not in one direction over the seeds.
    """
    for name in ("snr", "snr_total"):
        room = (stored[f"{name}_high"] - stored[f"{name}_low"]) / 2 + _ROUNDING * stored[name]
        if not (abs(fresh[name] - stored[name]) <= room).all():
            return "its SNR differs from the stored one"
    scores = (one["seed_log_likelihood"].transpose("split", "seed") for one in (fresh, stored))
    for now, before in zip(*(one.values for one in scores), strict=True):
        if (shift := lead(now, before)).seeds < len(now) - 1:
            return "its training diverges"
        if beats(now, before, _LEVEL) or beats(before, now, _LEVEL):
            return f"its trained log p(x) differs from the stored one by {shift.mean:+.3f} nats"
    return ""
