"""Filling a caller's model with trained values."""

import warnings
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from snrbench.backends import backend_beside
from snrbench.backends.own_model import stored_name
from snrbench.core.errors import UserError, listed
from snrbench.pipeline.commands.finished import find_weights
from snrbench.store.weights import Weights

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
    """Load a trained run's parameters and buffers into your model.

    From a study, it takes the run with the best validation score. If the study has no validation
    points, `run` and `seed` must leave only one. A study that was changed and has not finished
    since is refused. If anything doesn't fit the model, nothing is changed.

    Args:
        model: The instance to fill, in place.
        path: A study's folder, a checkpoint, or a file from `snrbench export`.
        x: A batch. Only a Keras or Pyro model that has never run needs it, to make its parameters.
        experiment: Looks only in this experiment of the study.
        run: Looks only at the run with this label, such as `"dreg-M1-K8-lr0.001"`.
        seed: Looks only at the runs with this seed.

    Returns:
        The same model.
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
