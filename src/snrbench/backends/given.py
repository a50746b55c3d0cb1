"""What a Python call is given: its batch, its estimators and its counts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from snrbench.backends.estimator_checks import check_coefficients
from snrbench.backends.protocol import Backend
from snrbench.core.batches import as_arrays, is_text, map_arrays, named_arrays, pack
from snrbench.core.errors import UserError, check_limit
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import Estimator
from snrbench.core.limits import ESTIMATORS, SAMPLES
from snrbench.data import Data
from snrbench.data.sparse import as_points
from snrbench.plugins.code import locate_code
from snrbench.plugins.estimators import load_estimators, own_name, with_function

Given: TypeAlias = str | Callable[..., Any]


def check_counts(least: int = 1, /, **counts: Any) -> None:
    for name, value in counts.items():
        if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
            raise UserError(f"{name} must be a whole number from {least} up, not {value!r:.60}")


def check_samples(M: int, K: int) -> None:
    check_counts(M=M, K=K)
    check_limit("M·K", M * K, SAMPLES, "Lower M or K")


def given_weight(kl_weight: Any) -> float:
    """A number, or a tensor that holds one."""
    value = as_arrays(kl_weight)
    number = isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "iuf"
    if not (number and 0 <= value < np.inf):
        raise UserError(f"kl_weight must be a number from 0 up, not {kl_weight!r:.60}")
    return float(value)


def batch_data(x: Any) -> Data:
    """A list that holds a tensor is a DataLoader's list of fields, whatever their shapes."""
    if hasattr(x, "tocsr"):
        return Data(points := as_points(x), points[:0], binarize=False)
    if isinstance(x, list) and any(hasattr(one, "numpy") for one in x):
        x = tuple(x)
    arrays = named_arrays(batch := as_arrays(x))
    texts = {name: one for name, one in arrays.items() if one.ndim and is_text(one)}
    if len(texts) < len(arrays):  # text alone is a mistake, which `pack` names
        batch = map_arrays(lambda k, one: np.arange(len(one)) if k in texts else one, batch)
    layout, (points,) = pack(batch)
    if np.isinf(points).any():
        raise UserError("x must hold only finite numbers, or NaN for a missing value")
    return Data(points, points[:0], binarize=False, fields=replace(layout, texts=texts))


def given_estimators(backend: Backend, given: list[Given]) -> list[Estimator]:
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
