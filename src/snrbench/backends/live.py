"""What `snrbench.loss` remembers of a caller's model, so that most calls skip the costly check."""

import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

from snrbench.backends.devices import is_out_of_memory
from snrbench.backends.estimator_checks import declined, elbo_only, twinless, unweighable
from snrbench.backends.given import Given, check_samples, given_estimators
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator, is_weighted
from snrbench.core.models import Model, Own, Traits

T = TypeVar("T")

# A Python call changes settings and generators of the whole process, and then puts them back. So
# calls from several threads take turns.
TURN = threading.RLock()
_SUGGESTED = ("dreg", "iwae", "vimco", "reinforce")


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
        self._last: dict[Hashable, tuple[Backend, Own]] = {}  # by structure and mode
        self._by_form: dict[Hashable, tuple[Backend, Own]] = {}  # by those, and by q's form
        self._checked: set[Hashable] = set()
        self._learners: dict[Hashable, Estimator] = {}
        self._sparsities: dict[Hashable, Any] = {}
        self._runnable: Callable[..., Estimator] = lru_cache(64, typed=True)(runnable)

    def call(
        self,
        work: Callable[[Backend, Own], T],
        examine: Callable[[bool], tuple[Backend, Own]],
        structure: Hashable,
        mode: Hashable,
    ) -> T:
        """`work` on what is known. If that fails, the model may have changed, so it's examined.

        `examine` is told whether to check it too, as a new `structure` needs and a `mode` doesn't.
        """
        key, form, check = (structure, mode), None, structure not in self._checked
        if key in self._last:
            try:
                return work(*self._last[key])
            except Exception as error:
                if is_out_of_memory(self._last[key][0], error):
                    raise
                form, check = error.form if isinstance(error, OtherForm) else None, True
        backend, own = self._by_form.get((key, form)) or _released(*examine(check))
        self._last[key] = self._by_form[key, own.traits.form] = backend, own
        self._checked.add(structure)
        return work(backend, own)

    def sparsity(self, kind: Callable[[int], T], estimator: Estimator, M: int, K: int) -> T:
        """A backend's memory of such steps."""
        if (key := (estimator.name, M, K)) not in self._sparsities:
            self._sparsities[key] = kind(M * K)
        return cast(T, self._sparsities[key])

    def estimator(
        self, backend: Backend, model: Own, given: Given, M: int, K: int, width: Callable[[], int]
    ) -> Estimator:
        """One that learns is shown rows of that `width`, and keeps what earlier calls taught it."""
        if not (estimator := self._runnable(backend, model, given, M, K, 0)).learns:
            return estimator
        estimator = self._runnable(backend, model, given, M, K, features := width())
        if (key := (estimator, features, backend.device)) not in self._learners:
            self._learners[key] = backend.with_learner(estimator, features, shared=True)
        return self._learners[key]


def _released(backend: Backend, own: Own) -> tuple[Backend, Own]:
    """With no reference to the caller's model, which would keep that alive, or to its values."""
    adapter = own.adapter.released()
    return backend, replace(own, adapter=adapter, start=lambda _: {}, evaluated=None, constants={})


def runnable(
    backend: Backend, model: Own, given: Given, M: int, K: int, features: int
) -> Estimator:
    """The estimator, unless it can't run on this model with M groups of K samples.

    A user's estimator that learns can be tried only once the batch's `features` are known, not 0.
    """
    (estimator,) = given_estimators(backend, [given])
    reason_of = partial(declined, backend, replace(model, features=features), {})
    if estimator.own and estimator.surrogate:  # it isn't tried first, since its own error says most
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


def weighted(model: Model, estimator: Estimator, kl_weight: Any) -> Estimator:
    """The estimator with that weight, unless it can't have it."""
    if not (is_weighted(kl_weight) or is_weighted(estimator.kl_weight)):
        return estimator
    if reason := unweighable(model, estimator := replace(estimator, kl_weight=kl_weight)):
        raise UserError(f"{estimator.label} can't run with kl_weight = {kl_weight}: {reason}")
    return estimator


def check_choice(estimator: Any, M: int, K: int, sparse: Any = False) -> None:
    check_samples(M, K)
    if sparse not in (True, False):
        raise UserError(f"sparse must be True or False, not {sparse!r:.60}")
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
