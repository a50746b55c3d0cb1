"""Filling a caller's model with trained values."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from snrbench.backends import backend_beside
from snrbench.backends.own_model import stored_name
from snrbench.core.errors import UserError, listed
from snrbench.store.weights import Weights, find_weights

T = TypeVar("T")


def load_weights(
    model: T,
    path: str | PathLike[str],
    x: Any = None,
    *,
    experiment: str | None = None,
    run: str | None = None,
    seed: int | None = None,
) -> T:
    """Fill `model` in place, and return it. If anything doesn't fit, nothing is changed.

    `path` is a checkpoint, a file from `snrbench export`, or a study's folder. Of a study it takes
    the run with the best validation score, or without one the best test score, among those with
    the given `run` and `seed`. A Keras or Pyro model that has never run needs a batch `x`.
    """
    backend = backend_beside(model, x)
    live = backend.live_state(model, x)

    def misfit(weights: Weights) -> str:
        stored = {stored_name(name): value.shape for name, value in weights.values.items()}
        trains = {name for name, one in live.items() if backend.trains(one)}
        if lacking := stored.keys() - live.keys():
            hint = "" if x is not None else ". If it makes them on its first call, pass a batch x"
            return f"the model has no {listed(lacking)}{hint}"
        if lacking := trains - stored.keys():
            return f"it has no {listed(lacking)}"
        shapes = ((name, list(shape), list(live[name].shape)) for name, shape in stored.items())
        return next((f"{k} is {a} in it, and {b} in the model" for k, a, b in shapes if a != b), "")

    found = find_weights(
        Path(path).expanduser(), experiment, run, seed, lambda one: not misfit(one)
    )
    if reason := misfit(found):
        raise UserError(f"{found.path} doesn't fit the model: {reason}")
    for name, value in found.values.items():
        backend.assign(live.pop(stored_name(name)), value)
    if live:
        warnings.warn(f"{found.path} has no {listed(live)}, which the model keeps", stacklevel=2)
    return model
