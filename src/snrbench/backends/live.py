"""What `snrbench.loss` remembers of a caller's model, so that it checks the model only once."""

import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

from snrbench.backends.estimator_checks import declined, elbo_only, twinless
from snrbench.backends.given import Given, check_samples, given_estimators
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Own


@dataclass
class Known:
    """A model in one mode. It holds no reference to the model, which would keep that alive."""

    backend: Backend
    facts: Own
    more: Any = None  # what its backend needs besides
    estimator: Callable[[Given, int, int], Estimator] = field(init=False)

    def __post_init__(self) -> None:
        self.facts = replace(
            self.facts, runner=None, start=_no_values, evaluated=None, constants={}
        )
        self.estimator = lru_cache(64, typed=True)(partial(runnable, self.backend, self.facts))


def _no_values(seed: int) -> dict[str, Any]:
    return {}


def runnable(backend: Backend, model: Own, given: Given, M: int, K: int) -> Estimator:
    """The estimator, unless it can't run on this model with M groups of K samples."""
    (estimator,) = given_estimators(backend, [given])
    if estimator.surrogate:  # it isn't tried first, since its own error says most
        reason = elbo_only(model, K) or twinless(model)
    else:
        reason = declined(backend, model, {}, estimator, M, K)
    if reason:
        raise UserError(f"{estimator.label} can't run on this model at M = {M}, K = {K}: {reason}")
    return estimator


def check_choice(estimator: Any, M: int, K: int) -> None:
    check_samples(M, K)
    if not isinstance(estimator, str) and not callable(estimator):
        raise UserError(f"estimator must be one name or function, not {estimator!r:.60}")


_by_identity: dict[int, dict[Hashable, Known]] = {}
_kept_alive: list[Any] = []


def modes_of(model: Any) -> dict[Hashable, Known]:
    """What is known of the model in each mode that it was seen in. Empty until it is checked."""
    if id(model) not in _by_identity:
        try:
            weakref.finalize(model, _by_identity.pop, id(model))
        except TypeError:  # it has no weak references, and no other object may get its id
            _kept_alive.append(model)
    return _by_identity.setdefault(id(model), {})
