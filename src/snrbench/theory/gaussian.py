"""The gradient's exact and asymptotic moments, for a whole batch."""

import math
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from snrbench.core.estimators import IWAE, Estimator
from snrbench.core.models import Array, Gaussian, Parameters
from snrbench.theory.lattice import lattice_size
from snrbench.theory.moments import GradientMoments, Theory, Unsolved, solution_of
from snrbench.theory.point import PointMoments, Sums, point_moments

LARGEST_DISTANCE = 100
LARGEST_LATTICE = 10**6


class _PerPoint(NamedTuple):
    """The moments [N, D] of the gradient at each point, for μ or for q's mean."""

    mean: Array
    variance: Array


class _Solution(NamedTuple):
    """An estimator in terms of the sums of point.py, whose symbols these are.

    θ's gradient is made of T. The mean for φ is −δ times a mix of the pulls of stl and of dreg.
    """

    sums: Sums = Sums()
    pulls: tuple[float, float] | None = None  # the shares in that mix. By default, those of θ
    # φ's noise is that of Σ a (P − h), of Σ v h, or of Q. With a logarithm in s, it is unsolved.
    noise: Literal["total", "score", "path", "unsolved"] = "total"
    jackknife: bool = False  # the mean is K times this one's at K, less K − 1 times that at K − 1


# Each takes the estimator's options. An estimator that isn't here has no exact values.
SOLUTIONS: dict[str, Callable[..., _Solution]] = {
    "vae": _Solution,
    "iwae": _Solution,
    "ciwae": lambda beta: _Solution(Sums(even=beta)),
    "piwae": _Solution,
    "dreg": lambda: _Solution(noise="path"),
    "stl": lambda: _Solution(Sums(linear=1, square=0), (1, 0), "path"),
    "rws": lambda: _Solution(pulls=(1, -1), noise="score"),
    "rws_dreg": lambda: _Solution(Sums(linear=1, square=-1), (1, -1), "path"),
    "vr_iwae": lambda alpha: _Solution(Sums(1 - alpha, 0, alpha, 1 - alpha)),
    "vr_dreg": lambda alpha: _Solution(Sums(1 - alpha, 0, alpha, 1 - alpha), noise="path"),
    "jvi": lambda: _Solution(jackknife=True),
    "reinforce": lambda: _Solution(noise="unsolved"),
    "vimco": lambda: _Solution(noise="unsolved"),
    "ovis": lambda gamma: _Solution(pulls=(gamma, 1 - gamma), noise="unsolved"),
    "vargrad": lambda: _Solution(Sums(even=1), noise="unsolved"),
    "u_iwae": _Solution,
    "u_dreg": lambda: _Solution(noise="path"),
    "vr_vimco": lambda alpha: _Solution(Sums(1 - alpha, 0, alpha, 1 - alpha), noise="unsolved"),
    "nvil": lambda: _Solution(noise="unsolved"),
}


class GaussianTheory(Theory):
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
        solution = solution_of(estimator, SOLUTIONS)(**estimator.options)
        if solution.jackknife:
            this, fewer = (self.exact(IWAE, M, k).mean for k in (K, K - 1))
            mean = {key: K * this[key] - (K - 1) * fewer[key] for key in this}
            return GradientMoments(mean, {key: value * np.nan for key, value in mean.items()})
        _, M, K = estimator.gradient_key(M, K)
        at, (power, even, *_) = self._at(K, solution.sums), solution.sums
        # The mean of Σ a (P − h) is taken from its twin, where no digits are lost to cancellation.
        pull = 2 * even + (1 - even) * ((1 - power) * at.stl_pull + power * at.dreg_pull)
        theta = self._theta(at, pull, M)
        if estimator.record.pools_groups:
            pooled = self._at(M * K, Sums())
            theta = self._theta(pooled, pooled.dreg_pull, 1)

        if solution.pulls:
            pull = solution.pulls[0] * at.stl_pull + solution.pulls[1] * at.dreg_pull
        if solution.noise == "path":
            c2 = (1 - 2 * self.variance) ** 2 / self.variance
            variance = self._by_coordinate(at.q_along, c2 * at.q_across)
        else:
            # P − h is −2σε plus a constant, and h is ε/σ.
            scales = {"total": 4 * self.variance, "score": 1 / self.variance, "unsolved": math.nan}
            variance = scales[solution.noise] * self._by_coordinate(at.t_along, at.t_across)
        if estimator.record.regroups and 1 not in (M, K):  # its groups overlap
            theta, variance = theta._replace(variance=theta.variance * np.nan), variance * np.nan
        return self._batch(theta, _PerPoint(-pull[:, None] * self.delta, variance / M))

    def leading(self, estimator: Estimator, M: int, K: int) -> GradientMoments:
        """From Rainforth et al.'s theorem, which is about iwae."""
        if estimator != IWAE:
            raise Unsolved(f"the theorem is not about {estimator.label}")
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
