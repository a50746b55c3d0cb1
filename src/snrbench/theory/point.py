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

from snrbench.core.models import Array
from snrbench.theory.lattice import STEP, masses

_LOG_TW = np.arange(-60, 4.5, STEP)  # outside it, (tw)^n e^(−tw) is far below even 1/K
_SMALLEST_DISTANCE = 1e-6  # every moment is even in ‖δ‖, so flat below this
_INTERPOLATION_ERROR = 1e-7


class Sums(NamedTuple):
    """T = Σ (even/K + (1 − even)·v) ε and Q = Σ (linear·v + square·v²) P, with v ∝ w^power."""

    power: float = 1
    even: float = 0
    linear: float = 0
    square: float = 1


class PointMoments(NamedTuple):
    """The moments of T and Q, where P = −2δ + cε and c = 1/σ − 2σ. All are positive."""

    stl_pull: Array  # E Σ v P = −stl_pull · δ
    t_along: Array  # Var T along δ
    t_across: Array  # Var T in any direction across δ
    dreg_pull: Array  # E Σ v² P = −dreg_pull · δ
    q_along: Array  # Var Q along δ
    q_across: Array  # Var Q across δ, divided by c²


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
        """f_n[g], from g's masses. n = 0 is allowed only for a g whose mean is zero."""
        return over_t(values, tw**n * np.exp(-tw)) if n else -lost(values)

    log_ell = np.log1p(-np.clip(lost(mass.one), 0, 1 - 2**-53))
    but_one, but_two = np.exp((K - 1) * log_ell), np.exp((K - 2) * log_ell)

    def mean(n: int, g: Array) -> float:
        return float(STEP * K / math.gamma(n) * (f(n, g) @ but_one)) if n else 0

    def along(terms: dict[int, tuple[float, float]]) -> float:
        """The variance of Σ_n Σ_k v_kⁿ (a + b·e_k), where terms[n] is (a, b)."""
        linear = {n: a * mass.one + b * mass.e for n, (a, b) in terms.items() if a or b}
        firsts = {n: (f(n, g), mean(n, g)) for n, g in linear.items()}
        total = 0.0
        for m, n in product(firsts, repeat=2):
            (a, b), (a2, b2) = terms[m], terms[n]
            if m + n == 0:
                total += K * b * b2
                continue
            both = a * a2 * mass.one + (a * b2 + a2 * b) * mass.e + b * b2 * mass.e2
            pairs = STEP * K * (K - 1) / math.gamma(m + n) * (firsts[m][0] * firsts[n][0] @ but_two)
            total += mean(m + n, both) + (pairs - firsts[m][1] * firsts[n][1])
        return total

    def across(shares: dict[int, float]) -> float:
        """That variance across δ, where the noise has a mean of zero at every weight."""
        used = [n for n, share in shares.items() if share]
        return sum(
            shares[m] * shares[n] * (mean(m + n, mass.rest2) if m + n else K)
            for m, n in product(used, repeat=2)
        )

    T = {0: sums.even / K, 1: 1 - sums.even}
    # Σ v is 1, so P's constant adds no noise there, and leaving it out saves a cancellation.
    Q = {1: (0.0, sums.linear * c), 2: (-2 * distance * sums.square, sums.square * c)}
    return (
        2 - c * mean(1, mass.e) / distance,
        along({n: (0, share) for n, share in T.items()}),
        across(T),
        -mean(2, -2 * distance * mass.one + c * mass.e) / distance,
        along(Q),
        across({1: sums.linear, 2: sums.square}),
    )
