"""Whether two gradients have one mean, from their folds' means [G, C].

A difference is found by flipping the folds' signs, which needs no assumption on how coordinates
are correlated. It is ruled out by an upper bound on its length.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from snrbench.core.models import Array
from snrbench.core.streams import stream
from snrbench.stats.intervals import critical_value

FALSE_ALARMS = 0.005  # of one test, over all of its parts together
_FLIPS = 4000
# Rounding, as a share of the part's own mean gradient and of a typical entry of any gradient.
_OF_PART, _OF_ANY = 1e-3, 1e-5


class Gap(NamedTuple):
    """The length of a difference, as a share of the target's length, with its 95% interval."""

    value: float
    low: float
    high: float
    found: bool  # it is too large to be chance or rounding


@cache
def _signs(folds: int) -> Array:
    """Row 0 flips nothing."""
    signs = stream(0, "sign flips").choice([-1.0, 1.0], (_FLIPS, folds))
    signs[0] = 1
    return signs


def _products(first: Array, second: Array) -> Array:
    """Those of different folds, whose noises are independent."""
    products = first @ second.T
    np.fill_diagonal(products, 0)
    return np.asarray(products)


def mean_product(first: Array, second: Array) -> float:
    """An unbiased estimate of the product of two means."""
    return float(_products(first, second).sum()) / (len(first) * (len(first) - 1))


def _flipped(differences: Array) -> Array:
    """The standardised statistic under each flip. Every coordinate counts alike."""
    size = np.sqrt(np.mean(differences**2, 0))
    scaled = np.divide(differences, size, np.zeros_like(differences), where=size > 0)
    products, signs = _products(scaled, scaled), _signs(len(differences))
    return np.asarray(np.vecdot(signs @ products, signs) / (np.linalg.norm(products) or 1))


def _length(folds: Array, clear: bool) -> tuple[float, float, float]:
    """|mean|, with its ends. Unless it is `clear` of zero, it may lie along the noisiest axis."""
    G, centred = len(folds), folds - folds.mean(0)
    square, t = mean_product(folds, folds), critical_value(G)
    # The estimate's variance is 4·bᵀΣb + 2·tr Σ², for the mean b and its covariance Σ.
    rest = 2 * np.sum(_products(centred, centred) ** 2) / (G * (G - 1) * G**2)
    if clear and square > 0:
        along = float(np.var(centred @ folds.mean(0), ddof=1)) / G / square
    else:
        along = float(np.linalg.eigvalsh(centred @ centred.T)[-1]) / (G * (G - 1))
    middle = max(square, 0) + 2 * t**2 * along
    half = math.sqrt(max(middle**2 - max(square, 0) ** 2, 0) + t**2 * rest)
    low, value, high = (math.sqrt(max(one, 0)) for one in (middle - half, square, middle + half))
    return value, low, high


def gaps(
    differences: Array, target: Array, typical: float, parts: Mapping[str, Array]
) -> dict[str, Gap]:
    """For each part that has coordinates. `typical` is the size of one entry of one gradient."""
    parts = {name: part for name, part in parts.items() if len(part)}
    flipped = np.stack([_flipped(differences[:, part]) for part in parts.values()])
    threshold, found = np.quantile(flipped.max(0), 1 - FALSE_ALARMS), {}
    for (name, part), statistic in zip(parts.items(), flipped[:, 0], strict=True):
        size, least, most = _length(target[:, part], clear=True)
        rounding = _OF_PART * size + _OF_ANY * typical * math.sqrt(len(part))
        value, low, high = _length(differences[:, part], clear := bool(statistic > threshold))
        if high <= rounding:
            found[name] = Gap(0.0, 0.0, rounding / size if size > rounding else 0.0, False)
        else:
            clear &= value > rounding
            shares = _share(value, size), _share(low * clear, most), _share(high, least)
            found[name] = Gap(*shares, clear)
    return found


def _share(length: float, whole: float) -> float:
    return length / whole if whole > 0 else math.inf if length else 0.0
