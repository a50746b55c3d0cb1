"""Measuring from Python, with no workflow and no files."""

import json
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from snrbench.backends import load_backend
from snrbench.backends.estimator_checks import check_coefficients, elbo_only
from snrbench.backends.model_checks import check_wrapped
from snrbench.backends.own_model import as_model, data_of, wrap_model
from snrbench.backends.protocol import Backend
from snrbench.config.fields import Device, Dtype, Section, Seed
from snrbench.config.schema import REFERENCE_K, Snr
from snrbench.config.validation import validate
from snrbench.core.batches import as_arrays, pack
from snrbench.core.errors import UserError, check_limit
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import Estimator
from snrbench.core.limits import ESTIMATORS
from snrbench.data import Data
from snrbench.measurement.cells import join_cells, measure_cells, with_cost
from snrbench.measurement.cost import cost_dataset
from snrbench.measurement.problem import Problem
from snrbench.plugins.code import locate_code
from snrbench.plugins.estimators import load_estimators, own_name, with_function
from snrbench.plugins.pyro import PyroPair, as_pair

Given: TypeAlias = str | Callable[..., Any]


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
    backend = load_backend(_framework(model), options.device, options.dtype)
    chosen = _estimators(backend, _listed(estimators))
    data = batch_data(x)

    labels = [one.label for one in chosen]
    settings = snr.model_dump(exclude_none=True) | {"estimators": labels}
    config = json.dumps(options.model_dump() | {"model": type(model).__name__, "snr": settings})
    with backend.preserved(model):
        wrapped = wrap_model(backend, model, data)
    with backend.preserved(model):  # again, since Keras has only now made its variables
        check_wrapped(wrapped)
        own = as_model(wrapped)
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
            return with_cost(result, cost_dataset(backend, problem, chosen, snr.cells))
        return result


def batch_data(x: Any) -> Data:
    layout, (points,) = pack(as_arrays(x))
    if np.isinf(points).any():
        raise UserError("x must hold only finite numbers, or NaN for a missing value")
    return Data(points, points[:0], binarize=False, fields=layout)


def _listed(value: Any) -> list[Any]:
    values = value.tolist() if hasattr(value, "tolist") else value
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _framework(model: Any) -> str:
    torch = sys.modules.get("torch")
    if torch and (isinstance(model, torch.nn.Module | PyroPair) or as_pair(model)):
        return "torch"
    if "tensorflow" in sys.modules and not isinstance(model, type | str):
        return "tfp"
    raise UserError(
        f"model must be a torch.nn.Module, a TFP model or from from_pyro, not {model!r:.60}"
    )


def _estimators(backend: Backend, given: list[Given]) -> list[Estimator]:
    found: dict[str, Estimator] = {}
    for typed in dict.fromkeys(given):
        one = _named(backend, typed) if isinstance(typed, str) else _function(backend, typed)
        if found.setdefault(one.label, one) != one:
            raise UserError(f"two estimators are called {one.label}. Rename one")
        if one.own and not one.surrogate:
            check_coefficients(backend, one)
    if not found:
        raise UserError("estimators is empty. Give at least one")
    check_limit("the number of estimators", len(found), ESTIMATORS, "List fewer")
    return list(found.values())


def _named(backend: Backend, text: str) -> Estimator:
    named = own_name(text)
    if named is None:
        return Estimator.parse(text)
    found = locate_code(named)
    if found.backend != backend.name:
        raise UserError(f"{named} is written for {found.backend}, and the model for {backend.name}")
    return load_estimators([text], {str(named): found}, backend.name)[0]


def _function(backend: Backend, function: Any) -> Estimator:
    """An estimator named after the function. The keywords of a `partial` become its options."""
    options = {}
    by_keyword = isinstance(function, partial) and not function.args
    if by_keyword and all(type(value) in (int, float) for value in function.keywords.values()):
        function, options = function.func, function.keywords
    name = getattr(function, "__name__", type(function).__name__)
    name = f"own_{name}" if name.removesuffix("_twin") in BUILT_IN else name
    named = Estimator(name, tuple(sorted(options.items())))
    return with_function(named, function, backend.name)
