"""What the audit asks of a backend: to call a user's loss, and to take its model's pass apart."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from snrbench.core.estimators import Estimator
from snrbench.core.models import Array


class Drawn(NamedTuple):
    """An array of random numbers that a loss drew."""

    values: Array
    uniform: bool = False  # on (0, 1). Otherwise they are standard normal


class Call(NamedTuple):
    """One call of a loss."""

    value: float
    gradient: Array | None  # its kept entries, if it has one
    drawn: list[Drawn]
    rows: dict[str, int]  # how many rows each layer's weight was applied to


class Loss(Protocol):
    def call(self, seed: int, kept: dict[str, Array]) -> Call: ...

    def steady(self) -> AbstractContextManager[Any]:
        """Within this, dropout is off, and the loss shows all that it draws."""


class Rescaled(NamedTuple):
    """Another scale for a normal q."""

    scale: Callable[[Any, Callable[[Any], Any]], Any]  # from q's own, and the framework's log
    everywhere: bool = False  # q's density and KL have it too, and not only its samples


class Relaxed(NamedTuple):
    """Gumbel-softmax, on the noise that a loss drew for it."""

    gumbels: Array  # [S, n, choices, classes]
    tau: float
    straight: bool


class Parts(Protocol):
    """One pass of the model. Each array is [n, S], and `kl` is the closed form [n, 1]."""

    likelihood: Array
    prior: Array
    log_q: Array
    kl: Array

    def coefficients(self, estimator: Estimator, log_w: Array) -> tuple[Array, Array]:
        """For log w [n, M, K]: a, p and the coefficient of the score, over M. And the bound [n]."""

    def gradient(self, coefficients: Array, kl_weight: float, closed: bool) -> Array:
        """The kept entries, summed over the points. `closed` takes the KL in closed form."""


class Amended:
    """A user's model with other methods. The model itself is not changed."""

    def __init__(self, model: Any, **methods: Callable[..., Any]):
        vars(self).update(methods, _model=model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)
