"""Naming a Pyro model and its guide. Nothing here imports Pyro."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from snrbench.core.errors import UserError
from snrbench.core.extras import require_pyro


@dataclass(frozen=True)
class PyroPair:
    model: Callable[..., Any]
    guide: Callable[..., Any]


def from_pyro(model: Callable[..., Any], guide: Callable[..., Any]) -> PyroPair:
    """A Pyro model and its guide, as a model for snrbench's calls.

    They are called with `x`, `*x`, `**x` or nothing. Parameters keep their names in Pyro's store,
    and a gradient is that of the unconstrained value, which Pyro's optimisers move.
    """
    for name, function in {"model": model, "guide": guide}.items():
        if not callable(function) or isinstance(function, type):
            raise UserError(f"the {name} must be a function or an instance, not {function!r:.60}")
    require_pyro()
    return PyroPair(model, guide)


def as_pair(model: Any) -> PyroPair | None:
    """Pyro's users often make the model and guide two methods of one object."""
    if isinstance(model, PyroPair):
        return model
    own = hasattr(model, "log_joint") or (hasattr(model, "q") and hasattr(model, "p_x"))
    if own or not (hasattr(model, "model") and hasattr(model, "guide")):
        return None
    return from_pyro(model.model, model.guide)
