"""A guess at what a loss is, and the gradient and the value that it predicts for a call."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from snrbench.backends.auditing import Call, Loss, Parts, Relaxed, Rescaled
from snrbench.backends.blocks import spans
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError, listed
from snrbench.core.estimators import IWAE, Estimator
from snrbench.core.models import Array
from snrbench.core.streams import stream, stream_key
from snrbench.measurement.audit.noise import Grouping, Reading, TheirNoise, gumbels_of
from snrbench.measurement.audit.slips import SLIPS, Slip
from snrbench.measurement.problem import Problem
from snrbench.measurement.replicates import Replicates

PILOTS = 8  # the calls on which hypotheses are tested
DEAD = (
    "log p(x, z) is −∞ at some samples of q. So L_K is −∞, and has no gradient to compare the loss "
    "with. Keep q within the model's support"
)
_ACTIVATIONS = 2**23  # of a pass that needs no gradient


@dataclass(frozen=True)
class Hypothesis:
    """The loss is minus `scale` times the mean over the rows of this objective."""

    reading: Reading
    grouping: Grouping
    estimator: Estimator
    closed: bool = False  # the KL is in closed form
    slip: Slip | None = None
    rescaled: Rescaled | None = None
    scale: float = 1
    value_only: bool = False
    misfit: float = np.inf  # as a share of the loss's gradient
    exact: bool = False  # it gives every gradient that it was tested on, but for rounding

    @property
    def K(self) -> int:
        """Of the bound that it follows."""
        return 1 if self.estimator.record.theta_on_elbo else self.grouping.K

    @property
    def relaxed(self) -> bool:
        """Whether it is Gumbel-softmax on the loss's own Gumbel noise."""
        return bool(self.reading.gumbels) and self.estimator.name.startswith("gumbel")

    @property
    def slips(self) -> list[Slip]:
        shown = (one for one in SLIPS.values() if one.shown_by and one.shown_by(self))
        return [*filter(None, [self.slip]), *shown] if self.exact else []

    def having(self, **settings: Any) -> "Hypothesis":
        """With those settings of its estimator."""
        return replace(self, estimator=replace(self.estimator, **settings))


class Subject:
    """A loss under audit, on its problem. Calls are numbered, and each has its own noise."""

    def __init__(self, backend: Backend, problem: Problem, loss: Loss):
        self.backend, self.problem, self.loss = backend, problem, loss
        self._scorer, self._x = backend.scorer(problem.model), backend.tensor(problem.x)
        self._scorer.load(problem.parameters)
        self._key, self._calls = stream_key(problem.seed, "audit"), dict[int, Call]()
        graphs = PILOTS if len(problem.x) * problem.model.units < 2**14 else 3
        self._passes = {
            False: lru_cache(2 * PILOTS)(self._pass),
            True: lru_cache(graphs)(self._pass),
        }
        self.gradient = lru_cache(4096)(self.gradient)  # type: ignore[method-assign]
        self.value_only = self.fresh(-1).gradient is None  # a first call may set something up
        parts = self._pass(0, Reading(1), None, None, False)[0]
        if np.isneginf(parts.likelihood + parts.prior).any():
            raise UserError(DEAD)
        self.size = float(abs(parts.likelihood).max())  # which sets the rounding in log w
        self.checked(self.call(0))

    def call(self, number: int) -> Call:
        """It is remembered, unless it is a later one that drew many numbers."""
        if number not in self._calls:
            self._calls = {k: one for k, one in self._calls.items() if k < PILOTS or _small(one)}
            self._calls[number] = self.fresh(number)
        return self._calls[number]

    def fresh(self, number: int) -> Call:
        # Consecutive seeds can't collide in the 32 bits that PyTorch keeps.
        return self.loss.call((self._key + number) % 2**63, self.problem.kept)

    def checked(self, call: Call) -> Call:
        if call.gradient is None and not np.isfinite(call.value):
            raise UserError("the loss is NaN or infinite")
        if (
            call.gradient is not None
            and (lost := self.problem.names[~np.isfinite(call.gradient)]).size
        ):
            raise UserError(f"the loss's gradient of {listed(set(lost))} is NaN or infinite")
        return call

    def normals(self, reading: Reading, call: Call, number: int) -> Array:
        n, units = len(self.problem.x), self.problem.model.noise_units
        if (theirs := reading.normals(call.drawn, n, units)) is not None:
            return theirs
        return stream(self._key, "noise", number).standard_normal((n, reading.samples, units))

    def _pass(
        self, number: int, reading: Reading, noise: Any, change: Any, graph: bool
    ) -> list[Parts]:
        eps = self.normals(reading, self.call(number), number)
        eps, (n, S, _) = noise(eps) if noise else eps, eps.shape
        size = S if graph else max(1, _ACTIVATIONS // (n * self.problem.model.units))
        kept = self.problem.kept if graph else {}
        if isinstance(change, Estimator):
            gumbels = gumbels_of(reading, self.call(number).drawn, n, self.problem.model.kinds[0])
            change = Relaxed(gumbels, change.options["tau"], change.name == "gumbel_st")
        pieces = (self.backend.tensor(eps[:, some]) for some in spans(S, size))
        return [self._scorer.parts(self._x, one, kept, change) for one in pieces]

    def _weighed(self, h: Hypothesis, number: int, graph: bool) -> tuple[Parts, Array]:
        # A value is held to the objective's at hard samples.
        change = replace(h.estimator, kl_weight=1) if h.relaxed and graph else h.rescaled
        pieces = self._passes[graph](number, h.reading, h.slip and h.slip.noise, change, graph)
        weight = h.estimator.kl_weight
        each = [p.likelihood - weight * (p.kl if h.closed else p.log_q - p.prior) for p in pieces]
        return pieces[0], h.grouping.grouped(np.hstack(each))

    def value(self, h: Hypothesis, number: int) -> float:
        """Of the objective, as a mean over the rows."""
        parts, log_w = self._weighed(h, number, False)
        if h.estimator.surrogate:
            return float(log_w.mean())
        if h.slip and h.slip.bound:
            return float(np.mean(h.slip.bound(log_w)))
        return float(parts.coefficients(h.estimator, log_w)[1].mean())

    def gradient(self, h: Hypothesis, number: int) -> Array:
        if h.estimator.surrogate and not h.relaxed:
            eps = self.normals(h.reading, self.call(number), number)
            noise = TheirNoise(self.backend, 0, of_call=lambda _: eps, size=eps.size)
            return self.mean_gradient(h, noise, 1)
        (parts, log_w), weight = self._weighed(h, number, True), h.estimator.kl_weight
        n, M, K = log_w.shape
        if h.slip and h.slip.coefficients:
            a, p, s = h.slip.coefficients(log_w)
            found = np.stack([a, p, weight * (p + s)]).reshape(3, n, -1) / M
        else:
            found = parts.coefficients(IWAE if h.relaxed else h.estimator, log_w)[0]
        order = h.grouping.grouped(np.arange(M * K)[None]).ravel().argsort()
        return parts.gradient(np.nan_to_num(found[..., order]), weight, h.closed) / n

    def mean_gradient(self, h: Hypothesis, noise: Noise, replicates: int, times: int = 1) -> Array:
        """Of a built-in estimator, with so many `times` its groups."""
        drawn = Replicates(self.problem, noise, [h.estimator], times * h.grouping.M, h.grouping.K)
        return np.concatenate([one.gradients[:, 0] for one in drawn.blocks(0, replicates)]).mean(0)


def _small(call: Call) -> bool:
    return sum(one.values.size for one in call.drawn) <= 2**16
