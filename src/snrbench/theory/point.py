"""Exact moments of the weighted sums over one group of K samples, at one data point.

With S = Σ_k w_k, S^−n = ∫ t^(n−1) e^(−tS) dt / Γ(n), and e^(−tS) factorises over the samples. Let
ℓ = E e^(−tw) and f_n[g] = E[(tw)^n e^(−tw) g]. Integrating over log t, the sum Σ_k v_k^n g_k has

    mean           K/Γ(n) ∫ f_n[g] ℓ^(K−1)
    second moment  K/Γ(2n) ∫ f_2n[g²] ℓ^(K−1) + (K−1) f_n[g]² ℓ^(K−2)

The product of two such sums, with the powers m and n, has Γ(m+n), f_(m+n)[g²] and f_m[g] f_n[g] in
their places. A point enters only through ‖δ‖, so many points are served by interpolating in it.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from snrbench.architectures import Array
from snrbench.theory.lattice import STEP, masses

_LOG_TW = np.arange(-60, 4.5, STEP)  # outside, (tw)^n e^(−tw) is nothing even beside 1/K
_SMALLEST_DISTANCE = 1e-6  # every moment is even in ‖δ‖, so flat below this
_INTERPOLATION_ERROR = 1e-7


class Sums(NamedTuple):
    """T = Σ (even/K + (1 − even)·v) ε and Q = Σ (linear·v + square·v²) P, with v ∝ w^power."""

    power: float = 1
    even: float = 0
    linear: float = 0
    square: float = 1


class PointMoments(NamedTuple):
    """With P = −2δ + cε and c = 1/σ − 2σ. All are positive."""

    stl_pull: Array  # E Σ v P = −stl_pull · δ
    t_along: Array  # Var T along δ
    t_across: Array  # Var T in any direction across δ
    dreg_pull: Array  # E Σ v² P = −dreg_pull · δ
    q_along: Array  # Var Q along δ
    q_across: Array  # over c²


def point_moments(distances: Array, dim: int, variance: float, K: int, sums: Sums) -> PointMoments:
    """Each field has a value for each of `distances`."""
    distinct, place = np.unique(np.maximum(distances, _SMALLEST_DISTANCE), return_inverse=True)

    def logs(at: Array) -> Array:
        values = np.array([_moments(float(distance), dim, variance, K, sums) for distance in at])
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


def _moments(distance: float, dim: int, variance: float, K: int, sums: Sums) -> tuple[float, ...]:
    c = (1 - 2 * variance) / math.sqrt(variance)
    if K == 1 or sums.power == 0:  # every v is 1/K
        spread = (sums.linear + sums.square / K) ** 2 / K
        return 2, 1 / K, 1 / K, 2 / K, c**2 * spread, spread
    mass = masses(distance, dim, variance, sums.power)
    tw = np.exp(_LOG_TW)

    def over_t(values: Array, kernel: Array) -> Array:
        """The sum of `values` against `kernel`, at each log t from the largest down."""
        return np.convolve(values, kernel[::-1])

    def lost(values: Array) -> Array:
        """E[(1 − e^(−tw)) g], to full precision. Past the kernel's end, the factor is 1."""
        total = over_t(values, -np.expm1(-tw))
        total[: len(values) - 1] += np.cumsum(values[::-1])[-2::-1]
        return total

    def f(n: int, values: Array) -> Array:
        """With n = 0, only for a g whose mean is zero."""
        return over_t(values, tw**n * np.exp(-tw)) if n else -lost(values)

    log_ell = np.log1p(-np.clip(lost(mass.one), 0, 1 - 2**-53))
    but_one, but_two = np.exp((K - 1) * log_ell), np.exp((K - 2) * log_ell)

    def mean(n: int, g: Array) -> float:
        return float(STEP * K / math.gamma(n) * (f(n, g) @ but_one)) if n else 0

    def variance_of(terms: dict[int, float], g: Array | None, squares: Array) -> float:
        """Of Σ_k Σ_n terms[n] v_kⁿ g_k. Across δ, g is None: it has no mean at any weight."""
        terms = {n: share for n, share in terms.items() if share}
        firsts = {} if g is None else {n: (f(n, g), mean(n, g)) for n in terms}
        total = 0.0
        for m, n in product(terms, repeat=2):
            covariance = mean(m + n, squares) if m + n else K
            if firsts and m + n:
                pairs = (
                    STEP * K * (K - 1) / math.gamma(m + n) * (firsts[m][0] * firsts[n][0] @ but_two)
                )
                covariance += pairs - firsts[m][1] * firsts[n][1]
            total += terms[m] * terms[n] * covariance
        return total

    path = -2 * distance * mass.one + c * mass.e
    path2 = 4 * distance**2 * mass.one - 4 * distance * c * mass.e + c**2 * mass.e2
    T, Q = {0: sums.even / K, 1: 1 - sums.even}, {1: sums.linear, 2: sums.square}
    return (
        2 - c * mean(1, mass.e) / distance,
        variance_of(T, mass.e, mass.e2),
        variance_of(T, None, mass.rest2),
        -mean(2, path) / distance,
        variance_of(Q, path, path2),
        variance_of(Q, None, mass.rest2),
    )
