"""The distribution of one log weight, as masses on an evenly spaced lattice.

With e the noise along δ and r ~ χ²_{D−1} the squared rest,

    log w = const − 2σ‖δ‖e − (σ² − ½)e² − (σ² − ½)r

Each of the two terms is integrated by the trapezoid rule, and each node's mass is shared among the
nearest lattice points with the weights of Lagrange interpolation. The sum of the terms is then a
convolution, so the cost is about linear in the range of log w, where a grid in (e, r, t) is cubic.
"""

import math
from typing import NamedTuple

import numpy as np

from snrbench.core.models import Array

STEP = 0.125
_STENCIL = 16
_REACH = 12.0  # standard deviations. The mass beyond is 10⁻³³, and no sample's share exceeds 1
_NODE_STEP = 0.25  # the most that the noise, or the log weight, moves between two nodes
_DIRECT_PRODUCTS = 10**8


class Masses(NamedTuple):
    """E[f; log w = j·STEP + const] for each j, for f = 1, e, e² and r / (D − 1)."""

    one: Array
    e: Array
    e2: Array
    rest2: Array


def lattice_size(distance: float, dim: int, variance: float) -> float:
    """About how many points the lattice has."""
    low, high = _radii(dim)
    along = 4 * math.sqrt(variance) * distance * _REACH
    return (along + abs(variance - 0.5) * (_REACH**2 + high**2 - low**2)) / STEP


def masses(distance: float, dim: int, variance: float, power: float = 1) -> Masses:
    """The distribution of log w, where the weight is raised to `power`."""
    slope, curvature = power * 2 * math.sqrt(variance) * distance, power * (variance - 0.5)
    step = _NODE_STEP / max(1, slope + 2 * abs(curvature) * _REACH)
    e = np.linspace(-_REACH, _REACH, 2 * math.ceil(_REACH / step) + 1)
    density = np.exp(-(e**2) / 2)
    density /= density.sum()
    along = _spread(-slope * e - curvature * e**2, [density, density * e, density * e**2])
    if dim == 1:
        return Masses(along[0], along[1], along[2], rest2=along[2])

    r, density = _chi_square_nodes(dim, curvature)
    rest, squares = _spread(-curvature * r, [density, density * r / (dim - 1)])
    one, first, second = (_convolve(part, rest) for part in along)
    return Masses(one, first, second, _convolve(along[0], squares))


def _radii(dim: int) -> tuple[float, float]:
    centre = math.sqrt(dim - 1)
    return (max(0, centre - _REACH), centre + _REACH) if dim > 1 else (0, 0)


def _chi_square_nodes(dim: int, curvature: float) -> tuple[Array, Array]:
    """Nodes and their masses. The radii are evenly spaced, but crowd at the kink at zero."""
    low, high = _radii(dim)
    step = _NODE_STEP / max(1, 2 * abs(curvature) * high)
    bend = 3 * step
    x = np.arange(low / bend if low > 0 else -75, high / bend, step / bend)
    radius = bend * np.logaddexp(0, x)
    log_density = (dim - 2) * np.log(radius) - radius**2 / 2 - np.logaddexp(0, -x)
    density = np.exp(log_density - log_density.max())
    return radius**2, density / density.sum()


def _spread(positions: Array, weights: list[Array]) -> list[Array]:
    """Masses on the lattice that give any smooth function the same sum as `weights` do."""
    scaled = (positions - positions.min()) / STEP
    first = scaled.astype(np.intp)
    offset = scaled - first + (_STENCIL // 2 - 1)
    spread = [np.zeros(first.max() + _STENCIL) for _ in weights]
    for j in range(_STENCIL):
        share = np.ones_like(offset)
        for i in range(_STENCIL):
            if i != j:
                share *= (offset - i) / (j - i)
        for total, weight in zip(spread, weights, strict=True):
            total += np.bincount(first + j, share * weight, len(total))
    return spread


def _convolve(first: Array, second: Array) -> Array:
    # The direct sum keeps the digits of thin tails. Those matter only where the weights are nearly
    # even, and then the lattices are short.
    if len(first) * len(second) <= _DIRECT_PRODUCTS:
        return np.convolve(first, second)
    size = len(first) + len(second) - 1
    padded = 1 << size.bit_length()
    return np.fft.irfft(np.fft.rfft(first, padded) * np.fft.rfft(second, padded), padded)[:size]
