"""The gradient's exact and asymptotic moments, for a whole batch."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from snrbench.architectures import Array, Gaussian, Parameters
from snrbench.theory.lattice import lattice_size
from snrbench.theory.point import PointMoments, point_moments

SOLVED = ("vae", "iwae", "piwae", "dreg", "stl")
LARGEST_DISTANCE = 100
LARGEST_LATTICE = 10**6


class Unsolved(Exception):
    """Why there is no exact value."""


class GradientMoments(NamedTuple):
    mean: Parameters
    std: Parameters


class _PerPoint(NamedTuple):
    """Of the gradient at each point [N, D], for μ or for q's mean."""

    mean: Array
    variance: Array


class GaussianTheory:
    def __init__(self, model: Gaussian, parameters: Parameters, x: Array):
        self.x, self.variance, self.mu = x, model.variance, parameters["mu"]
        # From the posterior's mean to that of q.
        self.delta = x @ parameters["A"].T + parameters["b"] - (x + self.mu) / 2
        self.distance = np.linalg.norm(self.delta, axis=1)
        self._at = cache(self._point_moments)

    @property
    def log_likelihood(self) -> float:
        """log p(x), averaged over the batch."""
        return float((-((self.x - self.mu) ** 2) / 4 - math.log(4 * math.pi) / 2).sum(1).mean())

    @property
    def true_gradient(self) -> Parameters:
        """∇ log p(x), averaged over the batch. It doesn't depend on φ."""
        dim = len(self.mu)
        return {"mu": (self.x - self.mu).mean(0) / 2, "A": np.zeros((dim, dim)), "b": np.zeros(dim)}

    def exact(self, estimator: str, M: int, K: int) -> GradientMoments:
        if estimator not in SOLVED:
            raise Unsolved(f"there is no exact solution for {estimator}")
        if estimator == "vae":
            M, K = M * K, 1
        theta = self._theta(1, M * K) if estimator == "piwae" else self._theta(M, K)
        at, c2 = self._at(K), (1 - 2 * self.variance) ** 2 / self.variance
        if estimator == "dreg":
            pull, along, across = at.dreg_pull, at.q_along, c2 * at.q_across
        elif estimator == "stl":
            pull, along, across = at.stl_pull, c2 * at.t_along, c2 * at.t_across
        else:
            # Its mean is dreg's, which has no cancellation to lose digits to at large K.
            scale = 4 * self.variance
            pull, along, across = at.dreg_pull, scale * at.t_along, scale * at.t_across
        phi = _PerPoint(-pull[:, None] * self.delta, self._by_coordinate(along, across) / M)
        return self._batch(theta, phi)

    def leading(self, M: int, K: int) -> GradientMoments:
        """The first terms in 1/K for iwae, from Rainforth et al.'s theorem."""
        if self.variance <= 3 / 8:
            raise Unsolved("the theorem needs a variance of q above 3/8")
        # Weighted by w², z less the posterior's mean is N(−δ/spread, variance/spread).
        spread = 4 * self.variance - 1
        log_chi = len(self.mu) * math.log(2 * self.variance / math.sqrt(spread))
        log_chi = log_chi + 2 * self.distance[:, None] ** 2 / spread
        if log_chi.max() > 300:
            raise Unsolved("the weights' variance is beyond any K")
        chi = np.exp(log_chi)  # E w² / Z²
        variance = chi * ((self.delta / spread) ** 2 + self.variance / spread) / (M * K)
        theta = _PerPoint((self.x - self.mu) / 2, variance)
        return self._batch(theta, _PerPoint(-2 * self.delta * chi / (spread * K), 4 * variance))

    def _point_moments(self, K: int) -> PointMoments:
        farthest, dim = float(self.distance.max()), len(self.mu)
        if K > 1 and not farthest <= LARGEST_DISTANCE:
            raise Unsolved(
                f"q's mean is ‖δ‖ = {farthest:.3g} from the posterior's, past the limit of "
                f"{LARGEST_DISTANCE}"
            )
        if K > 1 and lattice_size(farthest, dim, self.variance) > LARGEST_LATTICE:
            raise Unsolved(f"at a variance of {self.variance:g}, the log weights range too widely")
        return point_moments(self.distance, dim, self.variance, K)

    def _theta(self, M: int, K: int) -> _PerPoint:
        """Σ v G is (x − μ)/2 less half of iwae's gradient for b."""
        at = self._at(K)
        mean = (self.x - self.mu + at.dreg_pull[:, None] * self.delta) / 2
        return _PerPoint(mean, self.variance * self._by_coordinate(at.t_along, at.t_across) / M)

    def _by_coordinate(self, along: Array, across: Array) -> Array:
        squared = self.distance[:, None] ** 2
        even = np.full_like(self.delta, 1 / len(self.mu))
        share = np.divide(self.delta**2, squared, out=even, where=squared > 0)
        return np.asarray(share * along[:, None] + (1 - share) * across[:, None])

    def _batch(self, theta: _PerPoint, phi: _PerPoint) -> GradientMoments:
        """Points are independent, and the gradient for A is that for b times xᵀ."""
        N = len(self.x)
        mean = {"mu": theta.mean.mean(0), "A": phi.mean.T @ self.x / N, "b": phi.mean.mean(0)}
        sums = {
            "mu": theta.variance.sum(0),
            "A": phi.variance.T @ self.x**2,
            "b": phi.variance.sum(0),
        }
        return GradientMoments(mean, {name: np.sqrt(total) / N for name, total in sums.items()})
