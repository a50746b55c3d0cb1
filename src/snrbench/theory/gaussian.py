"""The gradient's exact and asymptotic moments, for a whole batch."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from snrbench.architectures import Array, Gaussian, Parameters
from snrbench.estimators import Estimator
from snrbench.theory.lattice import lattice_size
from snrbench.theory.moments import GradientMoments, Unsolved
from snrbench.theory.point import PointMoments, Sums, point_moments

LARGEST_DISTANCE = 100
LARGEST_LATTICE = 10**6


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

    def exact(self, estimator: Estimator, M: int, K: int) -> GradientMoments:
        name, options = estimator.name, estimator.options
        if name == "jvi":
            this, fewer = (self.exact(Estimator("iwae"), M, k).mean for k in (K, K - 1))
            mean = {key: K * this[key] - (K - 1) * fewer[key] for key in this}
            return GradientMoments(mean, {key: value * np.nan for key, value in mean.items()})
        alpha, beta = options.get("alpha", 0), options.get("beta", 0)
        if name == "vae":
            M, K = M * K, 1
        linear, square = {"stl": (1, 0), "rws_dreg": (1, -1)}.get(name, (alpha, 1 - alpha))
        at = self._at(K, Sums(1 - alpha, beta, linear, square))
        # The mean of Σ a (P − h) is its twin's, which has no cancellation to lose digits to.
        pull = 2 * beta + (1 - beta) * (alpha * at.stl_pull + (1 - alpha) * at.dreg_pull)
        theta = self._theta(at, pull, M)
        if name == "piwae":
            pooled = self._at(M * K, Sums())
            theta = self._theta(pooled, pooled.dreg_pull, 1)

        if name in ("rws", "rws_dreg"):
            pull = at.stl_pull - at.dreg_pull
        elif name in ("stl", "ovis"):
            share = options.get("gamma", 1)
            pull = share * at.stl_pull + (1 - share) * at.dreg_pull
        if name in ("dreg", "stl", "rws_dreg", "vr_dreg"):
            c2 = (1 - 2 * self.variance) ** 2 / self.variance
            variance = self._by_coordinate(at.q_along, c2 * at.q_across)
        else:
            # P − h is −2σε plus a constant, and h is ε/σ. A logarithm of S is out of reach.
            scales = dict.fromkeys(("reinforce", "vimco", "ovis"), math.nan)
            scale = (scales | {"rws": 1 / self.variance}).get(name, 4 * self.variance)
            variance = scale * self._by_coordinate(at.t_along, at.t_across)
        return self._batch(theta, _PerPoint(-pull[:, None] * self.delta, variance / M))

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

    def _point_moments(self, K: int, sums: Sums) -> PointMoments:
        farthest, dim = float(self.distance.max()), len(self.mu)
        if K > 1 and not farthest <= LARGEST_DISTANCE:
            raise Unsolved(
                f"q's mean is ‖δ‖ = {farthest:.3g} from the posterior's, past the limit of "
                f"{LARGEST_DISTANCE}"
            )
        if K > 1 and lattice_size(farthest, dim, self.variance) > LARGEST_LATTICE:
            raise Unsolved(f"at a variance of {self.variance:g}, the log weights range too widely")
        return point_moments(self.distance, dim, self.variance, K, sums)

    def _theta(self, at: PointMoments, pull: Array, M: int) -> _PerPoint:
        """Σ a G is (x − μ)/2 less half of Σ a (P − h), whose mean is −pull · δ."""
        mean = (self.x - self.mu + pull[:, None] * self.delta) / 2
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
