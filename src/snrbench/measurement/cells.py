"""Measuring cells into datasets. The jobs, the command and the Python call all come here."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from snrbench.backends.estimator_checks import declined, elbo_only
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend
from snrbench.core.estimators import Estimator, unbiased_estimator
from snrbench.core.models import diverged
from snrbench.core.streams import stream_key
from snrbench.measurement.problem import Cell, Problem
from snrbench.measurement.reference import Reference, elbo_reference, reference_dataset
from snrbench.measurement.sampling import Measurement
from snrbench.measurement.variables import cell_variables, total_variables
from snrbench.stats.bias import TARGETS
from snrbench.stats.intervals import FEWEST_REPLICATES
from snrbench.stats.laws import laws
from snrbench.stats.missing import with_reasons
from snrbench.stats.shapes import chance_dsnr
from snrbench.stats.signal import QUANTILES
from snrbench.store.collect import collect
from snrbench.store.layout import MISSING, describe
from snrbench.store.provenance import model_notes, provenance


def measure_cells(
    backend: Backend,
    problem: Problem,
    estimators: Sequence[Estimator],
    cells: Iterable[Cell],
    config: str,
    reference_K: int | None = None,
    stored: xr.Dataset | None = None,
) -> Iterator[xr.Dataset]:
    """A dataset for each cell, with `config` in its attributes.

    Their reference is estimated at `reference_K`, unless a job has `stored` it already.
    """
    shared = reference_dataset(backend, problem, reference_K) if stored is None else stored
    reference = Reference._make(shared[name].values for name in Reference._fields)
    attributes = {key: shared.attrs[key] for key in shared.attrs.keys() & {"reference_K"}}
    attributes |= provenance(config, problem.seed, backend) | model_notes(problem.model)
    attributes |= {"kl_weight": weight} if (weight := estimators[0].kl_weight) != 1 else {}
    for cell in cells:
        found = measure_cell(backend, problem, estimators, cell, reference)
        found = found.assign(log_p=shared["log_p"], pareto_k=shared["pareto_k"])
        if problem.origin:
            trained_on, recipe, epoch, _ = problem.origin
            found = found.expand_dims(
                train_backend=[trained_on], run=[recipe.label], seed=[recipe.seed], epoch=[epoch]
            ).assign_coords(recipe.coordinates("train_"))
        yield with_reasons(describe(found).assign_attrs(attributes))


def measure_cell(
    backend: Backend, problem: Problem, asked: Sequence[Estimator], cell: Cell, reference: Reference
) -> xr.Dataset:
    """A coordinate's variables have the dimensions (backend, estimator, M, K, coordinate)."""
    model, M, K = problem.model, cell.M, cell.K
    reasons = {one: declined(backend, model, problem.parameters, one, M, K) for one in asked}
    # Where every estimator declines, the bound and the weights are still measured.
    plainest = unbiased_estimator(model.discrete, K, asked[0].kl_weight)
    running = [one for one in asked if not reasons[one]] or [plainest]
    noise = Noise(backend, stream_key(problem.seed, "snr noise", M, K))
    if unbounded := elbo_only(model, K):  # not even the bound is measured, since it would be wrong
        problem = replace(
            problem, parameters={k: v * np.nan for k, v in problem.parameters.items()}
        )
    lost = diverged(problem.parameters)
    with np.errstate(all="ignore"):  # what has no spread, or diverged, is NaN
        # Two replicates of a diverged model give the cell its layout, at little cost.
        measured = Measurement(problem, noise, running, Cell(M, K, 2) if lost else cell)
        wanted = K == 1 or any(one.record.theta_on_elbo for one in running)
        sharp = backend, problem, plainest.kl_weight, FEWEST_REPLICATES
        variables = cell_variables(measured, reference, elbo_reference(*sharp) if wanted else None)
        if problem.fresh:
            noise = Noise(backend, stream_key(problem.seed, "total snr noise", M, K))
            variables |= total_variables(measured.on_fresh_batches(noise))
    if lost:
        why = (
            "declined" if unbounded or (problem.origin and problem.origin.declined) else "diverged"
        )
        variables |= {"replicates": ((), 0), "stopped_by": ((), why)}
    else:
        # A built-in estimator isn't declined for this, since the cross-check must still see it.
        reasons |= {one: _not_finite(measured, one) for one in running if one.own}
    found = xr.Dataset(
        variables,
        coords={
            "estimator": [estimator.label for estimator in running],
            "parameter": ("coordinate", problem.names),
            "index": ("coordinate", np.concatenate(list(problem.kept.values()))),
            "role": ("coordinate", problem.roles),
            "part": list(problem.parts),
            "quantile": list(QUANTILES),
            "target": list(TARGETS),
        },
        attrs={"batch_size": len(problem.x)},
    )
    empty = {name: MISSING[values.dtype.kind] for name, values in found.items()}
    found = found.drop_sel(estimator=[one.label for one in running if reasons.get(one)])
    found = found.reindex(estimator=[one.label for one in asked], fill_value=empty)
    found["declined"] = "estimator", [reasons[one] for one in asked]
    found = found.expand_dims(backend=[backend.name], M=[M], K=[K])
    found["dsnr_chance"] = "part", [chance_dsnr(len(part)) for part in problem.parts.values()]
    return found.transpose("backend", "estimator", "M", "K", ...)


def _not_finite(measured: Measurement, own: Estimator) -> str:
    """Why a user's estimator is declined after it has run, or "" if its gradients are usable."""
    count = measured.not_finite(own)
    if not count or measured.not_finite(measured.unbiased):  # then the model is at fault
        return ""
    return (
        f"its gradient is not finite in {count:,} of {measured.count:,} replicates, as when "
        "weights underflow. Keep them as logarithms, with logsumexp or softmax"
    )


def join_cells(
    cells: Iterable[xr.Dataset], axes: Mapping[str, Sequence[Any]], config: str, seed: int
) -> xr.Dataset:
    """snr.nc: the cells in one dataset, with their fitted laws."""
    joined = collect(cells, axes, config, seed)
    return with_reasons(describe(joined.assign(laws(joined, "K")).assign(laws(joined, "M"))))


def with_cost(snr: xr.Dataset, cost: xr.Dataset) -> xr.Dataset:
    """Both in one dataset. `cost` lacks any M or K whose every cell is skipped."""
    return with_reasons(snr.assign(cost.reindex_like(snr, fill_value={"seconds_reason": ""})))
