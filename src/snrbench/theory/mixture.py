"""The Gaussian mixture's exact gradient moments, by enumeration.

An estimator treats its K samples alike, so it depends only on how many fell in each component.
Those counts are multinomial.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import gammaln, log_softmax, logsumexp

from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Gmm, Parameters
from snrbench.theory.moments import GradientMoments, Theory, Unsolved, solution_of

MOST_COUNTS, MOST_TERMS = 10**6, 10**8  # ways to deal out K samples, and that times the points
_NEGLIGIBLE = -50  # the log chance of counts that are left out
_WIDEST = 600  # the range of log w that float64 can exponentiate


class MixtureTheory(Theory):
    def __init__(self, model: Gmm, parameters: Parameters, x: Array):
        self.x, self.prior = x, np.exp(log_softmax(parameters["logits"]))
        self.residual = x[:, None] - parameters["means"]  # [N, C, 2]
        log_likelihood = -(self.residual**2).sum(-1) / 2 - math.log(2 * math.pi)
        self.log_joint = log_softmax(parameters["logits"]) + log_likelihood
        self.log_q = log_softmax(x @ parameters["A"].T + parameters["b"], -1)

    @property
    def log_likelihood(self) -> float:
        """log p(x), averaged over the batch."""
        return float(logsumexp(self.log_joint, -1).mean())

    @property
    def true_gradient(self) -> Parameters:
        """∇ log p(x), averaged over the batch."""
        posterior = np.exp(log_softmax(self.log_joint, -1))
        zeros = np.zeros_like(posterior)
        return self._batch(np.stack([posterior, zeros]), np.stack([zeros, zeros])).mean

    def exact(self, estimator: Estimator, M: int, K: int) -> GradientMoments:
        solution, (N, C) = solution_of(estimator, SOLUTIONS), self.log_q.shape
        ways = math.comb(K + C - 1, K)
        if ways > MOST_COUNTS or N * ways > MOST_TERMS:
            raise Unsolved(f"at K = {K:,}, the samples fall in too many ways to enumerate")
        log_w = self.log_joint - self.log_q
        if not np.ptp(log_w, axis=1).max() < _WIDEST:
            raise Unsolved("the log weights range too widely")
        counts = _deal(K, C)
        log_ways = gammaln(K + 1) - gammaln(counts + 1).sum(1)
        mean, variance = np.empty((2, 2, N, C))
        for i, log_q in enumerate(self.log_q):
            log_chance = log_ways + counts @ log_q
            likely = log_chance > _NEGLIGIBLE
            n, chance = counts[likely], np.exp(log_chance[likely])
            with np.errstate(all="ignore"):  # a component with no sample has no coefficients
                each = solution(_Group(n, log_w[i]), **estimator.options)
                a, s = (np.where(n > 0, n * c, 0) for c in each)
            # Each component's share of θ's weight, and the gradient at q's logits.
            values = np.stack([a, s - s.sum(1, keepdims=True) * np.exp(log_q)])
            mean[:, i] = chance @ values / chance.sum()
            variance[:, i] = chance @ (values - mean[:, i, None]) ** 2 / chance.sum()
        if estimator.learns:  # φ's noise depends on what it has learned
            variance[1] = np.nan
        return self._batch(mean, variance / M)

    def _batch(self, mean: Array, variance: Array) -> GradientMoments:
        """The batch's moments, from those [2, N, C] of the shares and of q's logits' gradient."""

        def total(values: Array, power: int) -> Parameters:
            shares, logits = values
            return {
                "logits": shares.sum(0),
                "means": (shares[..., None] * self.residual**power).sum(0),
                "A": logits.T @ self.x**power,
                "b": logits.sum(0),
            }

        N = len(self.x)
        means = {name: value / N for name, value in total(mean, 1).items()}
        means["logits"] -= self.prior
        return GradientMoments(means, {k: np.sqrt(v) / N for k, v in total(variance, 2).items()})


def _deal(K: int, C: int) -> Array:
    """Every way [ways, C] to deal K samples to C components."""
    counts = np.zeros((1, 0), np.intp)
    for _ in range(C - 1):
        choices = K + 1 - counts.sum(1)
        each = np.arange(choices.sum()) - np.repeat(np.cumsum(choices) - choices, choices)
        counts = np.column_stack([np.repeat(counts, choices, 0), each])
    return np.column_stack([counts, K - counts.sum(1)]).astype(float)


class _Group:
    """Weights w [C] and shares v [ways, C] of a sample in each component, from the counts n."""

    def __init__(self, n: Array, log_w: Array):
        self.n, self.log_w, self.K, self.top = n, log_w, n[0].sum(), log_w.max()
        self.w = w = np.exp(log_w - self.top)
        self.total = (n @ w)[:, None]
        self.v = w / self.total
        self.others = n @ (w[:, None] * (1 - np.eye(len(w)))) + (n - 1) * w  # their sum of weights


def _vimco(g: _Group) -> Any:
    geometric = np.exp(((g.n @ np.log(g.w))[:, None] - np.log(g.w)) / (g.K - 1))
    return g.v, np.log(g.total / (g.others + geometric)) - g.v


def _ovis(g: _Group, gamma: float) -> Any:
    return g.v, gamma * math.log1p(-1 / g.K) + np.log1p(g.w / g.others) - (1 - gamma) * g.v


def _reinforce(g: _Group) -> Any:
    return g.v, np.log(g.total / g.K) + g.top - g.v


def _vargrad(g: _Group) -> Any:
    return 1 / g.K, (g.log_w - (g.n @ g.log_w)[:, None] / g.K) / (g.K - 1)


def _vr_vimco(g: _Group, alpha: float) -> Any:
    if alpha == 1:
        return _vargrad(g)
    t = _Group(g.n, (1 - alpha) * g.log_w)
    swapped = t.others + alpha * t.others / (g.K - 1)
    return t.v, np.log(t.total / swapped) / (1 - alpha) - t.v


def _tvo(g: _Group, beta: float) -> Any:
    a = s = 0.0
    for start, width in ((0, beta), (beta, 1 - beta)):
        u = _Group(g.n, start * g.log_w).v
        c = (g.log_w - ((g.n * u) @ g.log_w)[:, None]) * g.K / (g.K - 1)
        a, s = a + width * u * (1 + start * c), s + width * u * ((1 - start) * c - 1)
    return a, s


# The coefficients a and s. An estimator that isn't here has no exact values.
SOLUTIONS: dict[str, Callable[..., tuple[Array, Array]]] = {
    "rws": lambda g: (g.v, g.v),
    "reinforce": _reinforce,
    "vimco": _vimco,
    "ovis": _ovis,
    "vargrad": _vargrad,
    "vr_vimco": _vr_vimco,
    "tvo": _tvo,
    "nvil": _reinforce,  # a baseline leaves the mean as it is
}
