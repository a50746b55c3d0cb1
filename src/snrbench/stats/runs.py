"""Comparing trained runs: over seeds, in pairs, and across learning rates."""

import numpy as np
import xarray as xr

from snrbench.core.estimators import labelled
from snrbench.stats.paired import best, lead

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
    """The interval is over the seeds, and the standard error over the points."""
    by_seed = differences.mean("point", skipna=False).transpose(..., "seed")
    found = lead(by_seed.values)
    over_seeds = found.named("d") | {"seeds": found.seeds}
    error = _spread(differences.mean("seed"), "point") / differences.sizes["point"] ** 0.5
    return xr.Dataset({k: (by_seed.dims[:-1], v) for k, v in over_seeds.items()}).assign(d_se=error)


def run_choices(training: xr.Dataset) -> list[tuple[str, int, int]]:
    """Each run's estimator, M and K. Runs that share them differ only in learning rate."""
    labels, Ms, Ks = (training[name].values.tolist() for name in ("estimator", "M", "K"))
    return [(labelled(str(label)).key, M, K) for label, M, K in zip(labels, Ms, Ks, strict=True)]


def _selected(training: xr.Dataset) -> xr.DataArray:
    """Of the runs that differ only in learning rate, the best on the validation points.

    A rate at which a seed diverged can't win. Without validation points none of several is chosen.
    """
    scores = training["validation_log_likelihood"].transpose("backend", "run", "seed").values
    keys, chosen = run_choices(training), np.ones(scores.shape[:2], bool)
    for key in set(keys):
        if len(rivals := np.flatnonzero([other == key for other in keys])) > 1:
            chosen[:, rivals] = best(scores[:, rivals])
    return xr.DataArray(chosen, dims=("backend", "run"))
