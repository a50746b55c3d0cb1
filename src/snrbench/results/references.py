"""A model's reference as a dataset, and the cells that are measured against it."""

from collections.abc import Sequence

import xarray as xr

from snrbench.backends import Backend
from snrbench.estimators import Estimator
from snrbench.results.cells import measure_cell
from snrbench.results.layout import describe
from snrbench.snr.measure import Sampling
from snrbench.snr.reference import Reference, pareto_k, reference
from snrbench.snr.sampling import Problem


def reference_dataset(backend: Backend, problem: Problem, K: int | None, seed: int) -> xr.Dataset:
    found = reference(backend, problem, K, seed)
    variables = {
        "log_p": found.log_p,
        "log_p_se": float(found.log_p_se),
        "log_p_gradient": ("coordinate", found.log_p_gradient),
        "log_p_deviations": (("group", "coordinate"), found.log_p_deviations),
        "pareto_k": pareto_k(backend, problem, seed),
    }
    return describe(xr.Dataset(variables, attrs={"reference_K": K} if K else {}))


def referenced_cell(
    backend: Backend,
    problem: Problem,
    estimators: Sequence[Estimator],
    M: int,
    K: int,
    sampling: Sampling,
    seed: int,
    shared: xr.Dataset,
) -> xr.Dataset:
    """A cell, with what `reference_dataset` found."""
    found = Reference._make(shared[name].values for name in Reference._fields)
    cell = measure_cell(backend, problem, estimators, M, K, sampling, seed, found)
    stated = {key: shared.attrs[key] for key in shared.attrs.keys() & {"reference_K"}}
    return cell.assign(log_p=shared["log_p"], pareto_k=shared["pareto_k"]).assign_attrs(stated)
