"""Measuring from Python, with no workflow and no files."""

import json
from collections.abc import Iterable
from typing import Any

import xarray as xr

from snrbench.backends import backend_class, framework
from snrbench.backends.estimator_checks import elbo_only
from snrbench.backends.given import Given, batch_data, given_estimators, given_labels
from snrbench.backends.own_model import borrowed, check_size, data_of
from snrbench.config.fields import Device, Dtype, Section, Seed
from snrbench.config.schema import REFERENCE_K, Snr
from snrbench.config.validation import validate
from snrbench.core.errors import UserError
from snrbench.measurement.cells import join_cells, measure_cells, with_cost
from snrbench.measurement.cost import cost_dataset
from snrbench.measurement.problem import Problem


class _Options(Section):
    seed: Seed
    device: Device
    dtype: Dtype


def measure(
    model: Any,
    x: Any = None,
    estimators: Given | Iterable[Given] = "iwae",
    M: int | Iterable[int] = 1,
    K: int | Iterable[int] = (1, 10, 100),
    *,
    replicates: int | str = 1000,
    max_samples: int | None = None,
    batch_size: int | None = None,
    reference_K: int | None = REFERENCE_K,
    cost: bool = False,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "float32",
) -> xr.Dataset:
    """The gradient's statistics for each estimator, M and K, laid out as the pipeline's snr.nc.

    `model` has `q` and `log_joint`, in PyTorch or TFP, or is from `from_pyro`. It is measured in
    the mode that it is in. It is left as it was, and so is the global random state. `x` is the
    batch: an array, a tuple or dict of arrays with a point in each row, or None. With `batch_size`,
    batches are drawn from it, and the total SNR is measured too. An estimator is a name or a
    function.

    `reference_K=None` skips the estimate of log p(x), which can take longer than the rest. `cost`
    adds the seconds of a training step. The other arguments are the config's keys.
    """
    options = validate(_Options, {"seed": seed, "device": device, "dtype": dtype})
    sizes = {"M": _listed(M), "K": _listed(K), "max_samples": max_samples, "batch_size": batch_size}
    snr = validate(Snr, sizes | {"replicates": replicates, "reference_K": reference_K})
    backend = backend_class(framework(model))(options.device, options.dtype)
    chosen = given_estimators(backend, _listed(estimators))
    data = batch_data(x)

    labels = [one.label for one in chosen]
    settings = snr.model_dump(exclude_none=True) | {"estimators": labels}
    config = json.dumps(options.model_dump() | {"model": type(model).__name__, "snr": settings})
    with borrowed(backend, model, data) as (_, own):
        check_size(own)
        data = data_of(own, data)
        if (snr.batch_size or 0) > (count := len(data.train)):
            holder = "x" if own.points is None else "this model takes its data whole, and"
            raise UserError(f"batch_size is {snr.batch_size}, but {holder} has {count} points")
        if reason := elbo_only(own, min(snr.K)):
            raise UserError(f"measure this model at K = 1, or don't subsample: {reason}")
        problem = Problem.on(own, own.initial(data.train, 0), data, snr.batch_size, options.seed)
        cells = [snr.cell(M, K) for M, K in snr.cells]
        found = measure_cells(backend, problem, chosen, cells, config, snr.reference_K)
        axes = {"backend": [backend.name], "estimator": labels, "M": snr.M, "K": snr.K}
        result = join_cells(found, axes, config, options.seed)
        if cost:
            result = with_cost(result, cost_dataset(backend, problem, chosen, snr.cells))
    return result.assign_coords(estimator=result["estimator"].copy(data=given_labels(chosen)))


def _listed(value: Any) -> list[Any]:
    values = value.tolist() if hasattr(value, "tolist") else value
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )
