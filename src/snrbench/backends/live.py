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
    _learning: dict[Hashable, Estimator] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.facts = replace(
            self.facts, runner=None, start=_no_values, evaluated=None, constants={}
        )
        self.estimator = lru_cache(64, typed=True)(partial(runnable, self.backend, self.facts))

    def learning(self, estimator: Estimator, M: int, K: int, features: int) -> Estimator:
        """An estimator that learns, with what it has learned in the earlier calls."""
        if (key := (estimator, M, K, features)) not in self._learning:
            _require(self.backend, self.facts, estimator, M, K, features)
            self._learning[key] = self.backend.with_learner(estimator, features, shared=True)
        return self._learning[key]


def _no_values(seed: int) -> dict[str, Any]:
    return {}


def runnable(
    backend: Backend, model: Own, given: Given, M: int, K: int, features: int = 0
) -> Estimator:
    """The estimator, unless it can't run on this model with M groups of K samples.

    A user's estimator that learns can be tried only once the batch's `features` are known.
    """
    (estimator,) = given_estimators(backend, [given])
    _require(backend, model, estimator, M, K, features)
    return estimator


def _require(
    backend: Backend, model: Own, estimator: Estimator, M: int, K: int, features: int
) -> None:
    if estimator.surrogate:  # it isn't tried first, since its own error says most
        reason = elbo_only(model, K) or twinless(model)
    elif estimator.own and estimator.learns and not features:
        reason = elbo_only(model, K)
    else:
        reason = declined(backend, replace(model, features=features), {}, estimator, M, K)
    if reason:
        raise UserError(f"{estimator.label} can't run on this model at M = {M}, K = {K}: {reason}")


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
