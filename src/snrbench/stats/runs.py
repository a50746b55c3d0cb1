"""Comparing trained runs: over seeds, in pairs, and across learning rates."""

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from snrbench.core.estimators import labelled

PAIRED = ("log_likelihood", "iwae_64")
_PAIR_ENDS = ("", "_low", "_high", "_se")


def metrics(training: xr.Dataset) -> list[str]:
    """The scores: each has a standard error over the points."""
    return [name for name in map(str, training) if f"{name}_se" in training and name[-3:] != "_at"]


def at_epoch(scored: xr.Dataset) -> xr.Dataset:
    """One evaluation's scores, as a point of their curves along `evaluated_epoch`."""
    names = {name: f"{name}_at" for name in metrics(scored)}
    names |= {f"{name}_se": f"{curve}_se" for name, curve in names.items()}
    own = scored[list(names)].rename(names).reset_coords(drop=True)
    return own.expand_dims(evaluated_epoch=[scored.sizes["epoch"]], axis=-1)


def _spread(values: xr.DataArray, dim: str) -> xr.DataArray:
    """The standard deviation of the finite values, or NaN if there are fewer than two."""
    count = values.count(dim)
    return (((values - values.mean(dim)) ** 2).sum(dim) / (count - 1).where(count > 1)) ** 0.5


def compare_runs(training: xr.Dataset) -> xr.Dataset:
    """Add the spreads over seeds and the paired differences, without the seeds that diverged."""
    variables = {f"{name}_sd": _spread(training[name], "seed") for name in metrics(training)}
    for name in PAIRED:
        points = training[f"point_{name}"].reset_coords(drop=True)
        pairs = [_pair(points - points.sel(run=run, drop=True)) for run in training["run"].values]
        joined = xr.concat(pairs, "baseline").transpose("backend", "run", "baseline")
        variables |= {f"{name}_difference{end}": joined[f"d{end}"] for end in _PAIR_ENDS}
        variables["paired_seeds"] = joined["seeds"]
    variables["selected"] = _selected(training)
    return training.assign(variables).assign_coords(baseline=training["run"].values)


def _pair(differences: xr.DataArray) -> xr.Dataset:
    """Runs with one seed share their start, batches and test noise, so those largely cancel."""
    by_seed, by_point = differences.mean("point", skipna=False), differences.mean("seed")
    mean, seeds = by_seed.mean("seed"), by_seed.count("seed")
    half = xr.apply_ufunc(stdtrit, seeds - 1, 0.975) * _spread(by_seed, "seed") / seeds**0.5
    error = _spread(by_point, "point") / differences.sizes["point"] ** 0.5
    return xr.Dataset(
        {"d": mean, "d_low": mean - half, "d_high": mean + half, "d_se": error, "seeds": seeds}
    )


def run_choices(training: xr.Dataset) -> list[tuple[str, int, int]]:
    """Each run's estimator, M and K. Runs that share them differ only in learning rate."""
    labels, Ms, Ks = (training[name].values.tolist() for name in ("estimator", "M", "K"))
    return [(labelled(str(label)).key, M, K) for label, M, K in zip(labels, Ms, Ks, strict=True)]


def _selected(training: xr.Dataset) -> xr.DataArray:
    """Of the runs that differ only in learning rate, the best on the validation points.

    A rate at which a seed diverged can't win. Without validation points none of several is chosen.
    """
    scores = training["validation_log_likelihood"].mean("seed", skipna=False)
    values, chosen = scores.transpose("backend", "run").values, []
    keys = run_choices(training)
    for run, key in enumerate(keys):
        rivals = np.flatnonzero([other == key for other in keys])
        best = rivals[np.nan_to_num(values[:, rivals], nan=-np.inf).argmax(1)]
        chosen.append((best == run) & (np.isfinite(values[:, run]) | (len(rivals) == 1)))
    return xr.DataArray(np.transpose(chosen), dims=("backend", "run"))
