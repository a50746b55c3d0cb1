"""The leaderboard: from the runs' scores to each estimator's rate, split, gain and place."""

import numpy as np
import xarray as xr

from snrbench.compare.race import best_rate
from snrbench.core.models import Array
from snrbench.stats.paired import beats, lead, places

AHEAD, LEVEL, BEHIND = "ahead", "level", "behind"
UNSTABLE, DECLINED, DIVERGED = "unstable", "declined", "diverged"
WIDEST_TIE = 1  # nats. A gain with a wider half interval is no tie: some seed has blown up


def best_rates(tuning: xr.DataArray) -> xr.DataArray:
    """The `rate` with the best mean over the tuning seeds, of those at which none diverged."""
    scores = tuning.transpose(..., "rate", "tuning_seed")
    one_each = scores.isel(rate=0, tuning_seed=0, drop=True)
    return one_each.copy(data=best_rate(scores["rate"].values, scores.values))


def with_rates(runs: xr.Dataset) -> xr.Dataset:
    """With the chosen rates. Tasks have different rates, so `rate` keeps only their order."""
    tuning = runs["tuning_log_likelihood"]
    return runs.assign(
        learning_rate=best_rates(tuning),
        tuning_log_likelihood=tuning.mean("tuning_seed", skipna=False),
    ).drop_vars(["rate", "tuning_seed"])


def _over_seeds(name: str, seeds: xr.DataArray) -> dict[str, xr.DataArray]:
    """The mean and its interval, or NaN if any seed diverged."""
    whole = seeds.where(seeds.notnull().all("seed")).transpose(..., "seed")
    found = lead(whole.values).named(name)
    return {key: xr.DataArray(values, dims=whole.dims[:-1]) for key, values in found.items()}


def ranked(task: xr.Dataset) -> xr.Dataset:
    """One task's results, with all that follows from them.

    If the baseline ran `again` here, the results that aren't `stored` are paired with that run.
    Another processor's rounding grows like another seed, which would widen their intervals.
    """
    seeds, runs = task["seed_log_likelihood"], task["declined"] == ""
    held = task["seed_validation_log_likelihood"].where(seeds.notnull()).mean("seed", skipna=False)
    # Failing any score, a split that diverged tells more than one that was declined.
    order = held.fillna(xr.where(runs, np.finfo(float).min, -np.inf))
    chosen = order.argmax("split")
    assert isinstance(chosen, xr.DataArray)
    best = seeds.isel(split=chosen).reset_coords(drop=True).transpose("estimator", "seed")
    baseline = best.sel(estimator=task["baseline"].item(), drop=True)
    if "again" in task:
        again = task["again"].isel(split=chosen.sel(estimator=task["baseline"].item()).item())
        baseline = xr.where(task["stored"], baseline, again.reset_coords(drop=True))
    baseline = baseline.broadcast_like(best).transpose("estimator", "seed")

    def standing(scores: Array, base: Array, ran: bool) -> str:
        if np.isnan(scores).any():
            return DIVERGED if ran else DECLINED
        if np.isnan(base).any() or beats(scores, base):
            return AHEAD
        if beats(base, scores):
            return BEHIND
        return UNSTABLE if lead(scores, base).half > WIDEST_TIE else LEVEL

    rate, grid = task["learning_rate"], task["learning_rates"]
    means = _over_seeds("log_likelihood", seeds) | _over_seeds("gain", seeds - baseline)
    return (
        task.drop_vars("again", errors="ignore")
        .assign(means)
        .assign(
            elbo_gap=task["seed_elbo_gap"].mean("seed", skipna=False),
            diverged_seeds=(seeds.isnull() & runs).sum("seed"),
            at_edge=(rate == grid.min()) | (rate == grid.max()),
            chosen=chosen == xr.DataArray(np.arange(task.sizes["split"]), dims="split"),
            place=("estimator", places(best.values)),
            standing=(
                "estimator",
                [*map(standing, best.values, baseline.values, runs.any("split").values)],
            ),
        )
    )
