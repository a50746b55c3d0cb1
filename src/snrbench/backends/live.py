"""What `snrbench.loss` remembers of a caller's model, so that most calls skip the costly check."""

import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from snrbench.backends.devices import is_out_of_memory
from snrbench.backends.estimator_checks import declined, elbo_only, twinless
from snrbench.backends.given import Given, check_samples, given_estimators
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Own, Traits

T = TypeVar("T")

# A Python call changes settings and generators of the whole process, and then puts them back. So
# calls from several threads take turns.
TURN = threading.RLock()
_SUGGESTED = ("dreg", "iwae", "vimco", "reinforce")


@dataclass
class Known:
    """A model in one mode. It holds no reference to the model, which would keep that alive."""

    backend: Backend
    facts: Own
    more: Any = None  # what its backend needs besides
    estimator: Callable[[Given, int, int, int], Estimator] = field(init=False)

    def __post_init__(self) -> None:
        self.facts = replace(
            self.facts, runner=None, start=_no_values, evaluated=None, constants={}
        )
        self.estimator = lru_cache(64, typed=True)(partial(runnable, self.backend, self.facts))


def _no_values(seed: int) -> dict[str, Any]:
    return {}


class OtherForm(UserError):
    def __init__(self, form: tuple[str, ...]):
        super().__init__("q must give the same kinds of distribution when it is called again")
        self.form = form


def require_form(traits: Traits, form: tuple[str, ...]) -> None:
    if form != traits.form:
        raise OtherForm(form)


class Memory:
    """What the checks of one model found, and what its estimators have learned."""

    def __init__(self) -> None:
        self._last: dict[Hashable, Known] = {}  # by structure and mode
        self._by_form: dict[Hashable, Known] = {}  # by those, and by q's form
        self._checked: set[Hashable] = set()
        self._learners: dict[Hashable, Any] = {}

    def call(
        self,
        work: Callable[[Known], T],
        examine: Callable[[bool], Known],
        structure: Hashable,
        mode: Hashable,
    ) -> T:
        """`work` on what is known. If that fails, the model may have changed, so it's examined.

        `examine` is told whether to check it too, as a new `structure` needs and a `mode` doesn't.
        """
        key, form, check = (structure, mode), None, structure not in self._checked
        if known := self._last.get(key):
            try:
                return work(known)
            except Exception as error:
                if is_out_of_memory(known.backend, error):
                    raise
                form, check = error.form if isinstance(error, OtherForm) else None, True
        known = self._last[key] = self._by_form.get((key, form)) or examine(check)
        self._by_form[key, known.facts.traits.form] = known
        self._checked.add(structure)
        return work(known)

    def learning(self, known: Known, given: Given, M: int, K: int, features: int) -> Estimator:
        """An estimator that learns, with what it has learned in any earlier call."""
        backend, estimator = known.backend, known.estimator(given, M, K, features)
        if (key := (estimator, features, backend.device)) not in self._learners:
            self._learners[key] = backend.with_learner(estimator, features, shared=True)
        found: Estimator = self._learners[key]
        return found


def runnable(
    backend: Backend, model: Own, given: Given, M: int, K: int, features: int
) -> Estimator:
    """The estimator, unless it can't run on this model with M groups of K samples.

    A user's estimator that learns can be tried only once the batch's `features` are known, not 0.
    """
    (estimator,) = given_estimators(backend, [given])
    reason_of = partial(declined, backend, replace(model, features=features), {})
    if estimator.surrogate:  # it isn't tried first, since its own error says most
        reason = elbo_only(model, K) or twinless(model)
    elif estimator.own and estimator.learns and not features:
        reason = elbo_only(model, K)
    else:
        reason = reason_of(estimator, M, K)
    if reason:
        others = (f". Use {name}" for name in _SUGGESTED if not reason_of(Estimator(name), M, K))
        raise UserError(
            f"{estimator.label} can't run on this model at M = {M}, K = {K}: {reason}"
            + next(others, "")
        )
    return estimator


def check_choice(estimator: Any, M: int, K: int) -> None:
    check_samples(M, K)
    if not isinstance(estimator, str) and not callable(estimator):
        raise UserError(f"estimator must be one name or function, not {estimator!r:.60}")


_by_identity: dict[int, Memory] = {}
_kept_alive: list[Any] = []


def memory_of(model: Any) -> Memory:
    if id(model) not in _by_identity:
        try:
            weakref.finalize(model, _by_identity.pop, id(model))
        except TypeError:  # it has no weak references, and no other object may get its id
            _kept_alive.append(model)
        _by_identity[id(model)] = Memory()
    return _by_identity[id(model)]
