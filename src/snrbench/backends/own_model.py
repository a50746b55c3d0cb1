"""A user's model: constructing it, and describing it as a `Model`."""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from snrbench.backends.checks.conditions import hard_only, jumps, moving_support
from snrbench.backends.checks.inspector import Inspector
from snrbench.backends.checks.mistakes import check_mistakes
from snrbench.backends.checks.traits import find_roles, find_traits, notes, of_parts
from snrbench.backends.protocol import Backend
from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.core.models import BINARY, ONE_HOT, ROLES, SHARED, Model, Own, Parameters
from snrbench.core.streams import stream_key
from snrbench.data import Data
from snrbench.plugins.calls import has_log_joint, users_code
from snrbench.plugins.data import seed_globals
from snrbench.plugins.pyro import as_pair

TRIAL_ROWS = 7  # how many rows of x a model is tried on
# Names that datasets use for other things, so that a parameter can't be stored under them.
_TAKEN = {*ROLES, "bound", "epoch", "parameter", "distance", "declined", "short_groups"}


def stored_name(name: str) -> str:
    name = name.replace("/", ".")
    return f"model.{name}" if name in _TAKEN else name


def users_name(stored: str) -> str:
    """The inverse of `stored_name`, for a name without a slash."""
    return short if (short := stored.removeprefix("model.")) in _TAKEN else stored


def role_value(model: Any, role: str, container: type | tuple[type, ...]) -> Any:
    """The model's `theta` or `phi`. A method is called, but a `container` such as a layer isn't."""
    value = getattr(model, role, None)
    return value() if callable(value) and not isinstance(value, container) else value


def method_names(model: Any) -> tuple[str, str]:
    """What gives log q, and what gives log p."""
    parts = not has_log_joint(model) and any(hasattr(model, name) for name in ("p_z", "p_x"))
    for method in ("q", "p_z", "p_x") if parts else ("q", "log_joint"):
        if not callable(getattr(model, method, None)):
            raise UserError(
                f"the model has no method {method}. It needs q(x) and log_joint(x, z), or p_z(x) "
                "and p_x(x, z) in place of log_joint"
            )
    return "q", "p_z or p_x" if parts else "log_joint"


def built_in(classes: Mapping[str, Callable[..., Any]], model: Model, **more: Any) -> Any:
    """An instance of a backend's class for that family, with the model's settings."""
    taken = inspect.signature(made := classes[model.family]).parameters
    return made(**{name: getattr(model, name) for name in taken if hasattr(model, name)}, **more)


def inspect_model(backend: Backend, model: Any, data: Data) -> Inspector:
    with users_code("the model", str(data.layout)):
        return backend.inspector(as_pair(model) or model, data)


def construct(
    backend: Backend,
    factory: Any,
    args: Mapping[str, Any],
    weights: str | None,
    data: Data,
    seed: int,
) -> Inspector:
    """Call the user's class. This seeds the global generators, so it is for jobs only."""
    if not callable(factory):
        raise UserError(
            f"the model's name must be that of a class, not of a {type(factory).__name__}"
        )
    taken = inspect.signature(factory).parameters
    offered = {"dtype": backend.tensor(np.zeros(())).dtype}
    offered |= {"features": data.layout.main.size} if data.layout.fields else {}
    seed_globals(stream_key(seed, "initial") % 2**32)
    backend.before_constructing()
    hint = "A list in the model's section is a sweep. Put an argument that is a list under args"
    with users_code("making the model", hint if args else ""):
        model = factory(**{k: v for k, v in offered.items() if k in taken} | dict(args))
    inspector = inspect_model(backend, model, data)
    if weights:
        with users_code(f"loading {Path(weights).name}"):
            inspector.load(Path(weights))
    return inspector


@contextmanager
def borrowed(
    backend: Backend, model: Any, data: Data, check: bool = True
) -> Iterator[tuple[Inspector, Own]]:
    """A caller's model, which is left as it was, as are the process's settings and generators."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with backend.preserved(model):
            inspector = inspect_model(backend, model, data)
            with backend.preserved(model):  # again, since lazy layers have only now taken shape
                if check:
                    check_mistakes(inspector, trains=False)
                yield inspector, _described(inspector)
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def check_size(own: Own) -> None:
    check_limit(
        "the model's number of parameters", own.parameter_count, limits.PARAMETERS, "Freeze some"
    )


def as_model(inspector: Inspector, start: Callable[[int], Parameters] | None = None) -> Own:
    """Without `start`, every seed starts from the values that the model has now."""
    check_size(own := _described(inspector, start))
    return own


def _described(inspector: Inspector, start: Callable[[int], Parameters] | None = None) -> Own:
    shapes = {name: value.shape for name, value in inspector.parameters().items()}
    with users_code("the model", str(inspector.layout)):
        roles, buffers = find_roles(inspector), inspector.buffers()
        values = inspector.parameters() | buffers
        own, evaluated = (
            Own(
                shapes=shapes,
                roles=roles,
                features=inspector.x.shape[1],
                start=start or (lambda _: values),
                buffers=tuple(buffers),
                points=inspector.points,
                adapter=one.adapter,
                traits=one.adapter.traits,
                noise_units=one.noise_units,
                units=one.units,
            )
            for mode in (inspector, inspector.evaluated())
            for one in [mode.knowing(find_traits(mode))]
        )
        traits = own.traits._replace(moving_support=moving_support(inspector.evaluated()))
        steady = not (evaluated.traits.random or evaluated.traits.whole_batch)
        if steady and not traits.no_path and jumps(inspector.evaluated()):
            traits = traits._replace(no_path=f"which misses a jump that {inspector.names[1]} has")
        if {BINARY, ONE_HOT} & {one.name for one in traits.kinds}:
            traits = traits._replace(hard_only=hard_only(inspector.evaluated(), traits.kinds))
        traits = traits._replace(**(parts := of_parts(inspector)))
        evaluated = replace(evaluated, traits=evaluated.traits._replace(**parts))
        own = replace(own, traits=traits, discrete=bool(traits.no_path))
    if SHARED in shapes and SHARED in roles.values():
        raise UserError(f"a parameter is called {SHARED}, and so is a role. Rename the parameter")
    return replace(
        own, evaluated=evaluated, constants=inspector.constants(), notes=notes(own, evaluated)
    )


def data_of(model: Model, data: Data) -> Data:
    """The points that it runs on. A model that holds its own data is scored on those too."""
    return data if (own := model.points) is None else Data(own, own, False, own)
