"""A user's model: constructing it, and describing it as a `Model`."""

import inspect
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from snrbench.backends.protocol import Backend, Wrapped
from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.core.models import ROLES, Array, Own, Parameters
from snrbench.core.streams import stream_key
from snrbench.plugins.calls import users_code

TRIAL_ROWS = 7  # how many rows of x a model is tried on
MOST_NOISE_UNITS = 10**6  # the standard normals that one sample may take
METHODS_NEEDED = ("q", "log_joint")
# Names that datasets use for other things, so that a parameter can't be stored under them.
_TAKEN = {*ROLES, "bound", "epoch", "parameter", "distance", "declined", "short_groups"}


def stored_name(name: str) -> str:
    name = name.replace("/", ".")
    return f"model.{name}" if name in _TAKEN else name


def role_value(model: Any, role: str, container: type | tuple[type, ...]) -> Any:
    """The model's `theta` or `phi`. A method is called, but a `container` such as a layer isn't."""
    if not hasattr(model, role):
        raise UserError(
            f"the model has no {role}. Add the methods theta() and phi(), which return the "
            "parameters of log_joint and of q"
        )
    value = getattr(model, role)
    return value() if callable(value) and not isinstance(value, container) else value


def wrap_model(
    backend: Backend, model: Any, shape: tuple[int, ...], x: Array, kind: Any = None
) -> Wrapped:
    for method in METHODS_NEEDED:
        if not callable(getattr(model, method, None)):
            raise UserError(f"the model has no method {method}. It needs q(x) and log_joint(x, z)")
    with users_code("the model", data_hint(x)):
        return backend.wrap(model, shape, trial_rows(x), kind)


def construct(
    backend: Backend,
    factory: Any,
    args: Mapping[str, Any],
    weights: str | None,
    x: Array,
    seed: int,
) -> Wrapped:
    """Call the user's class. This seeds the global generators, so it is for jobs only."""
    if not callable(factory):
        raise UserError(
            f"the model's name must be that of a class, not of a {type(factory).__name__}"
        )
    taken = inspect.signature(factory).parameters
    offered = {"features": x.shape[1], "dtype": backend.tensor(np.zeros(())).dtype}
    key = stream_key(seed, "initial") % 2**32
    random.seed(key)
    np.random.seed(key)  # noqa: NPY002
    backend.before_constructing(key)
    hint = "A list in the model's section is a sweep. Put an argument that is a list under args"
    with users_code("making the model", hint if args else ""):
        model = factory(**{k: v for k, v in offered.items() if k in taken} | dict(args))
    wrapped = wrap_model(backend, model, x.shape[1:], x)
    if weights:
        with users_code(f"loading {Path(weights).name}"):
            wrapped.load(Path(weights))
    return wrapped


def as_model(wrapped: Wrapped, x: Array, start: Callable[[int], Parameters]) -> Own:
    shapes = {name: value.shape for name, value in wrapped.parameters().items()}
    with users_code("the model", data_hint(x)):
        theta, facts = wrapped.members("theta"), wrapped.facts(trial_rows(x))
    roles = {name: "theta" if name in theta else "phi" for name in shapes}
    own = Own(wrapped.runner, shapes, roles, x.shape[1], start=start, **facts._asdict())
    check_limit(
        "the model's number of parameters", own.parameter_count, limits.PARAMETERS, "Freeze some"
    )
    return own


def trial_rows(x: Array) -> Array:
    return x[np.arange(TRIAL_ROWS) % len(x)]


def data_hint(x: Array) -> str:
    return f"Each point of the data has {x.shape[1]} values."
