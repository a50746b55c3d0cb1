"""Which twin an estimator has in a cell, and the test that a user's must pass."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from snrbench.backends.estimator_checks import check_coefficients, declined, twinless
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend, Choice
from snrbench.core.estimators import Estimator, unbiased_estimator
from snrbench.core.models import Gaussian
from snrbench.core.streams import stream_key
from snrbench.measurement.problem import Problem, kept_coordinates
from snrbench.measurement.replicates import Replicates
from snrbench.training.fitting import fitted

# Deriving a twin takes K backward passes, so N·M·K² operations in a replicate.
DERIVATION_LIMIT = 10**8

# A twin is tested on one latent unit with q off the posterior, where both means are sharp. K = 32
# is there for an estimator that keeps, say, the top 10 weights, which does nothing at a small K.
_TEST_MODEL = Gaussian(1, variance=1.0)
_TEST_PARAMETERS = {"mu": np.zeros(1), "A": np.zeros((1, 1)), "b": np.full(1, 0.7)}
_TEST_REPLICATES = {2: 50_000, 3: 50_000, 5: 50_000, 8: 50_000, 32: 10_000}
# Deriving a twin takes K passes over a function's arrays. Those above K × K get fewer replicates.
_TEST_OPERATIONS, _FEWEST_TEST_REPLICATES = 2**27, 200
_STANDARD_ERRORS = 5
_ROUNDING = 1e-5

# A test takes seconds, and its verdict holds in every cell. Each job or call has its own backend.
_verdicts: WeakKeyDictionary[Backend, dict[Estimator, str]] = WeakKeyDictionary()


class Twin(NamedTuple):
    estimator: Estimator | None
    reason: str = ""  # why there is none


def find_twin(backend: Backend, problem: Problem, estimator: Estimator, M: int, K: int) -> Twin:
    twin, own = estimator.twin, estimator.own
    if reason := twinless(problem.model):
        return Twin(None, f"a twin can't run: {reason}")
    if own is None:
        if not problem.model.discrete or estimator.surrogate:
            return Twin(twin)
        if estimator.record.unbiased:
            quietest = unbiased_estimator(True, K, estimator.kl_weight)
            return Twin(estimator if estimator.key == quietest.key else quietest)
        return Twin(None, "with no path through z, only the unbiased estimators have one")
    if twin == estimator:
        return Twin(None, f"{_kind(estimator)} has one only if it declares it")
    if own.twin is None:
        if problem.model.discrete:
            return Twin(None, "with no path through z, it has one only if it declares it")
        if len(problem.x) * M * K**2 > DERIVATION_LIMIT:
            return Twin(None, "deriving it would take too long at this K. Declare it")
    if reason := declined(backend, problem.model, problem.parameters, twin, M, K):
        return Twin(None, f"its twin is declined: {reason}")
    reason = refusal(backend, estimator)
    return Twin(None, reason) if reason else Twin(twin)


def _kind(own: Estimator) -> str:
    """Of one whose twin can't be derived."""
    return "a surrogate objective" if own.surrogate else "an estimator with parameters"


def refusal(backend: Backend, estimator: Estimator) -> str:
    """Why a user's estimator and its twin differ in their mean for φ, or "" if they don't."""
    known = verdicts(backend)
    if estimator not in known:
        known[estimator] = _test_twin(backend, estimator)
    return known[estimator]


def verdicts(backend: Backend) -> dict[Estimator, str]:
    """Each `refusal` that is known so far. A job adds those that the check jobs found."""
    return _verdicts.setdefault(backend, {})


def _test_replicates(backend: Backend, estimator: Estimator, K: int) -> int:
    assert estimator.own is not None
    if estimator.surrogate or estimator.own.twin:
        return _TEST_REPLICATES[K]
    largest = backend.need(estimator, 2, K).largest
    if largest <= 2 * (K + 1) ** 2:
        return _TEST_REPLICATES[K]
    affordable = int(_TEST_OPERATIONS / (K * largest))
    return min(_TEST_REPLICATES[K], max(affordable, _FEWEST_TEST_REPLICATES))


def _test_twin(backend: Backend, estimator: Estimator) -> str:
    problem = Problem(
        _TEST_MODEL, _TEST_PARAMETERS, np.zeros((1, 1)), kept_coordinates(_TEST_MODEL, 0)
    )
    pair, (b,), tested = [estimator, estimator.twin], problem.parts["b"], False
    for K in _TEST_REPLICATES:
        if any(declined(backend, _TEST_MODEL, _TEST_PARAMETERS, one, 2, K) for one in pair):
            continue
        R = _test_replicates(backend, estimator, K)
        replicates = Replicates(problem, Noise(backend, stream_key(0, "twin test", K)), pair, 2, K)
        with backend.uncompiled():
            own, twin = np.concatenate([d.gradients[..., b] for d in replicates.blocks(0, R)]).T
        gap, error = abs((own - twin).mean()), (own - twin).std() / math.sqrt(R)
        if not gap <= _STANDARD_ERRORS * error + _ROUNDING * abs(own).mean():
            assert estimator.own is not None
            declared = estimator.own.twin
            cause = "It is not the twin" if declared else "A jump in s, or a detach, does that"
            return (
                f"its twin is refused: at K = {K}, their means are {own.mean():.3g} and "
                f"{twin.mean():.3g}, with an error of {error:.1g}. {cause}"
            )
        tested = True
    return "" if tested else "its twin can't be tested, since it runs at no K up to 32"


def check_own_estimator(backend: Backend, own: Estimator) -> str:
    """Raises on a mistake in a user's estimator. Otherwise says what becomes of its twin.

    A surrogate objective may suit only some models, so each cell tries it on its own.
    """
    if not own.surrogate:
        check_coefficients(backend, own)
    if own.learns and not declined(backend, _TEST_MODEL, _TEST_PARAMETERS, own, 2, 8):
        noise, x = Noise(backend, 0), np.zeros((2, 1))  # one step shows a mistake in its loss
        fitted(noise, _TEST_MODEL, _TEST_PARAMETERS, Choice(own, 2, 8), lambda _: x, steps=1)
    if own.twin == own:
        return f"{own.label} is {_kind(own)}, and declares no twin"
    assert own.own is not None
    passed = f"its {'declared' if own.own.twin else 'derived'} twin has the same mean"
    return f"{own.label} runs on {backend.name}, and {refusal(backend, own) or passed}"
