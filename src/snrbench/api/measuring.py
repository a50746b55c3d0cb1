"""Measuring from Python, with no workflow and no files."""

import json
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from snrbench.backends import load_backend
from snrbench.backends.estimator_checks import check_coefficients
from snrbench.backends.model_checks import check_wrapped
from snrbench.backends.own_model import as_model, wrap_model
from snrbench.backends.protocol import Backend
from snrbench.config.fields import Device, Dtype, Section, Seed
from snrbench.config.schema import REFERENCE_K, Snr
from snrbench.config.validation import validate
from snrbench.core.errors import UserError, check_limit
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import Estimator
from snrbench.core.limits import ESTIMATORS
from snrbench.data import Data
from snrbench.measurement.cells import join_cells, measure_cells
from snrbench.measurement.cost import cost_dataset
from snrbench.measurement.problem import Problem
from snrbench.plugins.code import locate_code
from snrbench.plugins.estimators import load_estimators, own_name, with_function

Given: TypeAlias = str | Callable[..., Any]


class _Options(Section):
    seed: Seed
    device: Device
    dtype: Dtype


def measure(
    model: Any,
    x: Any,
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

    `model` has `q`, `log_joint`, `theta` and `phi`, in PyTorch or TFP. It is left as it was, and so
    is the global random state. `x` is the batch, with a point in each row. With `batch_size`,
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
    points, kind = backend.as_array(x)
    if not points.ndim or not points.size or not np.isfinite(points).all():
        raise UserError("x must hold at least one point, and only finite numbers")
    if (snr.batch_size or 0) > len(points):
        raise UserError(f"batch_size is {snr.batch_size}, but x has {len(points)} points")
    flat = points.reshape(len(points), -1)

    labels = [one.label for one in chosen]
    settings = snr.model_dump(exclude_none=True) | {"estimators": labels}
    config = json.dumps(options.model_dump() | {"model": type(model).__name__, "snr": settings})
    with backend.preserved(model):
        wrapped = wrap_model(backend, model, points.shape[1:], flat, kind)
        check_wrapped(wrapped, flat)
        own = as_model(wrapped, flat, lambda _: wrapped.parameters())
        data = Data(flat, flat[:0], binarize=False)
        problem = Problem.on(own, wrapped.parameters(), data, snr.batch_size, options.seed)
        cells = [snr.cell(M, K) for M, K in snr.cells]
        found = measure_cells(backend, problem, chosen, cells, config, snr.reference_K)
        axes = {"backend": [backend.name], "estimator": labels, "M": snr.M, "K": snr.K}
        result = join_cells(found, axes, config, options.seed)
        return result.assign(cost_dataset(backend, problem, chosen, snr.cells)) if cost else result


def _listed(value: Any) -> list[Any]:
    values = value.tolist() if hasattr(value, "tolist") else value
    return (
        list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    )


def _framework(model: Any) -> str:
    torch = sys.modules.get("torch")
    if torch and isinstance(model, torch.nn.Module):
        return "torch"
    if "tensorflow" in sys.modules and not isinstance(model, type | str):
        return "tfp"
    raise UserError(f"model must be a torch.nn.Module or a TFP model, not {model!r:.60}")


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
