"""The leaderboard: from the runs' scores to each estimator's rate, split, gain and place."""

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from snrbench.advice.race import NEGLIGIBLE
from snrbench.core.models import Array

AHEAD, LEVEL, BEHIND = "ahead", "level", "behind"
UNSTABLE, DECLINED, DIVERGED = "unstable", "declined", "diverged"
WIDEST_TIE = 1  # nats. A gain with a wider half interval is no tie: some seed has blown up


def best_rates(tuning: xr.DataArray) -> xr.DataArray:
    """The `rate` with the best mean over the tuning seeds, of those at which none diverged."""
    scores = tuning.mean("tuning_seed", skipna=False)
    best = tuning["rate"][scores.fillna(-np.inf).argmax("rate")]
    return best.drop_vars("rate").where(scores.notnull().any("rate"))


def half_width(values: Array, level: float = 0.95) -> Array:
    """Of the t interval of the mean along the last axis."""
    n = values.shape[-1]
    return np.asarray(stdtrit(n - 1, (1 + level) / 2) * values.std(-1, ddof=1) / np.sqrt(n))


def beats(first: Array, second: Array) -> bool:
    """Whether a lead is clear of the seeds' noise, and large enough to matter. They are paired."""
    return bool((first - second).mean() > max(half_width(first - second), NEGLIGIBLE))


def places(scores: Array) -> Array:
    """Each row's place, from its scores [rows, seeds], or 0 if it has a NaN.

    In order of their means, rows share a place until one of them beats the next row, which starts
    another. So no row shares a place with one that beats it, or passes one by being noisy.
    """
    found, means, sharing = np.zeros(len(scores), int), scores.mean(1), list[int]()
    for count, row in enumerate(np.argsort(-means, kind="stable")[: np.isfinite(means).sum()], 1):
        if any(beats(scores[other], scores[row]) for other in sharing):
            sharing = []
        found[row] = count - len(sharing)
        sharing.append(row)
    return found


def _with_ends(name: str, seeds: xr.DataArray) -> dict[str, xr.DataArray]:
    mean = seeds.mean("seed", skipna=False)
    half = xr.apply_ufunc(half_width, seeds, input_core_dims=[["seed"]])
    return {name: mean, f"{name}_low": mean - half, f"{name}_high": mean + half}


def ranked(task: xr.Dataset) -> xr.Dataset:
    """One task's results, with all that follows from them."""
    seeds, runs = task["seed_log_likelihood"], task["declined"] == ""
    held = task["seed_validation_log_likelihood"].where(seeds.notnull()).mean("seed", skipna=False)
    # Failing any score, a split that diverged tells more than one that was declined.
    order = held.fillna(xr.where(runs, np.finfo(float).min, -np.inf))
    chosen = order.argmax("split")
    assert isinstance(chosen, xr.DataArray)
    best = seeds.isel(split=chosen).reset_coords(drop=True).transpose("estimator", "seed")
    baseline = best.sel(estimator=task["baseline"].item(), drop=True)

    def standing(scores: Array, ran: bool) -> str:
        if np.isnan(scores).any():
            return DIVERGED if ran else DECLINED
        if baseline.isnull().any() or beats(scores, baseline.values):
            return AHEAD
        if beats(baseline.values, scores):
            return BEHIND
        return UNSTABLE if half_width(scores - baseline.values) > WIDEST_TIE else LEVEL

    rate, grid = task["learning_rate"], task["learning_rates"]
    means = _with_ends("log_likelihood", seeds) | _with_ends("gain", seeds - baseline)
    return task.assign(means).assign(
        elbo_gap=task["seed_elbo_gap"].mean("seed", skipna=False),
        diverged_seeds=(seeds.isnull() & runs).sum("seed"),
        at_edge=(rate == grid.min()) | (rate == grid.max()),
        chosen=chosen == xr.DataArray(np.arange(task.sizes["split"]), dims="split"),
        place=("estimator", places(best.values)),
        standing=("estimator", [*map(standing, best.values, runs.any("split").values)]),
    )
