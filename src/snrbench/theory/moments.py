"""What an exact solution gives, and how it says that it has none."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol, TypeVar

from snrbench.core.estimators import Estimator
from snrbench.core.models import Parameters

T = TypeVar("T")


class Unsolved(Exception):
    """Why there is no exact value."""


class GradientMoments(NamedTuple):
    mean: Parameters
    std: Parameters  # NaN where only the mean is known


class Theory(Protocol):
    """A model's solution at fixed parameters. Each value is averaged over the batch."""

    @property
    def log_likelihood(self) -> float: ...

    @property
    def true_gradient(self) -> Parameters: ...

    def exact(self, estimator: Estimator, M: int, K: int) -> GradientMoments:
        """Raises `Unsolved`, as it must for an estimator that it doesn't know."""

    def leading(self, estimator: Estimator, M: int, K: int) -> GradientMoments:
        """The first terms in 1/K."""
        raise Unsolved("no leading terms are known")


def solution_of(estimator: Estimator, solutions: Mapping[str, T]) -> T:
    if estimator.own or estimator.name not in solutions:
        raise Unsolved(f"there is no exact solution for {estimator.label}")
    return solutions[estimator.name]
