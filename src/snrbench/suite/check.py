"""Whether stored results hold on this machine, judged by making the baseline's again."""

import numpy as np
import xarray as xr

from snrbench.advice.race import NEGLIGIBLE
from snrbench.suite.board import half_width

_LEVEL = 0.999  # each task and split is a test, and a false alarm costs the user the whole run
_ROUNDING = 1e-3  # of an SNR, as a share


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
    shifts = fresh["seed_log_likelihood"] - stored["seed_log_likelihood"]
    for shift in shifts.transpose("split", "seed").values:
        if len(shift := shift[np.isfinite(shift)]) < shifts.sizes["seed"] - 1:
            return "its training diverges"
        if abs(shift.mean()) > max(NEGLIGIBLE, half_width(shift, _LEVEL)):
            return f"its trained log p(x) differs from the stored one by {shift.mean():+.3f} nats"
    return ""
