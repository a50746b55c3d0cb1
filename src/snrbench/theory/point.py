"""Exact moments of the weighted sums over one group of K samples, at one data point.

With S = Σ_k w_k, S^−n = ∫ t^(n−1) e^(−tS) dt / Γ(n), and e^(−tS) factorises over the samples. Let
ℓ = E e^(−tw) and f_n[g] = E[(tw)^n e^(−tw) g]. Integrating over log t, the sum Σ_k v_k^n g_k has

    mean           K/Γ(n) ∫ f_n[g] ℓ^(K−1)
    second moment  K/Γ(2n) ∫ f_2n[g²] ℓ^(K−1) + (K−1) f_n[g]² ℓ^(K−2)

A point enters only through ‖δ‖, so many points are served by interpolating in it.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from snrbench.architectures import Array
from snrbench.theory.lattice import STEP, masses

_LOG_TW = np.arange(-60, 4.5, STEP)  # outside, (tw)^n e^(−tw) is nothing even beside 1/K
_SMALLEST_DISTANCE = 1e-6  # every moment is even in ‖δ‖, so flat below this
_INTERPOLATION_ERROR = 1e-7


class PointMoments(NamedTuple):
    """For T = Σ v ε and for Q = Σ v² P, where P = −2δ + cε and c = 1/σ − 2σ. All are positive."""

    stl_pull: Array  # E Σ v P = −stl_pull · δ
    t_along: Array  # Var T along δ
    t_across: Array  # Var T in any direction across δ
    dreg_pull: Array  # E Q = −dreg_pull · δ
    q_along: Array
    q_across: Array  # over c²


def point_moments(distances: Array, dim: int, variance: float, K: int) -> PointMoments:
    """Each field has a value for each of `distances`."""
    distinct, place = np.unique(np.maximum(distances, _SMALLEST_DISTANCE), return_inverse=True)

    def logs(at: Array) -> Array:
        values = np.array([_moments(float(distance), dim, variance, K) for distance in at])
        return np.asarray(np.log(np.maximum(values, np.finfo(float).tiny)))

    # Chebyshev's extreme points nest, so doubling the degree reuses every value.
    centre, half = (distinct[-1] + distinct[0]) / 2, (distinct[-1] - distinct[0]) / 2
    degree, values, previous = 4, np.empty(0), np.inf
    while 4 * degree < len(distinct):
        nodes = np.cos(np.pi * np.arange(degree + 1) / degree)
        if values.size:
            values = np.insert(values, range(1, len(values)), logs(centre + half * nodes[1::2]), 0)
        else:
            values = logs(centre + half * nodes)
        fitted = chebyshev.chebval(
            (distinct - centre) / half, chebyshev.chebfit(nodes, values, degree)
        )
        if np.abs(fitted - previous).max() < _INTERPOLATION_ERROR:
            return PointMoments(*np.exp(fitted)[:, place])
        degree, previous = 2 * degree, fitted
    return PointMoments(*np.exp(logs(distinct)).T[:, place])


def _moments(distance: float, dim: int, variance: float, K: int) -> tuple[float, ...]:
    c = (1 - 2 * variance) / math.sqrt(variance)
    if K == 1:
        return 2, 1, 1, 2, c**2, 1
    mass = masses(distance, dim, variance)
    tw = np.exp(_LOG_TW)

    def over_t(values: Array, kernel: Array) -> Array:
        """The sum of `values` against `kernel`, at each log t from the largest down."""
        return np.convolve(values, kernel[::-1])

    def f(n: int, values: Array) -> Array:
        return over_t(values, tw**n * np.exp(-tw))

    # ℓ^K needs 1 − ℓ to full precision. Past the kernel's end, 1 − e^(−tw) is 1.
    lost = over_t(mass.one, -np.expm1(-tw))
    lost[: len(mass.one) - 1] += np.cumsum(mass.one[::-1])[-2::-1]
    log_ell = np.log1p(-np.clip(lost, 0, 1 - 2**-53))
    but_one, but_two = np.exp((K - 1) * log_ell), np.exp((K - 2) * log_ell)

    def second(n: int, squares: Array) -> float:
        return float(STEP * K / math.gamma(2 * n) * (f(2 * n, squares) @ but_one))

    def mean_and_variance(n: int, g: Array, squares: Array) -> tuple[float, float]:
        first = f(n, g)
        mean = STEP * K / math.gamma(n) * (first @ but_one)
        pairs = STEP * K * (K - 1) / math.gamma(2 * n) * (first**2 @ but_two)
        return mean, second(n, squares) + (pairs - mean**2)

    t_mean, t_along = mean_and_variance(1, mass.e, mass.e2)
    path = -2 * distance * mass.one + c * mass.e
    path2 = 4 * distance**2 * mass.one - 4 * distance * c * mass.e + c**2 * mass.e2
    q_mean, q_along = mean_and_variance(2, path, path2)
    return (
        2 - c * t_mean / distance,
        t_along,
        second(1, mass.rest2),
        -q_mean / distance,
        q_along,
        second(2, mass.rest2),
    )
