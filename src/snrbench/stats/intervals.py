"""95% intervals for any smooth function of a cell's means and standard deviations.

An estimate is passed around as an array of resamples: row 0 is the estimate, and each further row
adds one simulated error. The errors are random combinations of the folds' deviations (a multiplier
bootstrap), so they keep the correlations between coordinates and between estimators.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from snrbench.core.models import Array
from snrbench.core.streams import stream
from snrbench.stats.moments import FOLDS

FEWEST_REPLICATES = 20  # with fewer, there is no interval
_PAIRS = 64

# Noise inflates a norm or an absolute value. Adding the simulated errors inflates it again: by as
# much where the signal is strong, but by only √2 − 1 times as much where there is none.
_INFLATION = 1 / (math.sqrt(2) - 1)
# With no signal, subtracting the inflation also adds noise. Both constants are the worst case.
_EXTRA_SPREAD = 1.5
# A value counts as above zero from this many half intervals, about four standard errors. With
# one half interval, many values near zero would pass by chance, and their intervals would miss.
_RESOLVED = 2


class Interval(NamedTuple):
    value: Array
    low: Array
    high: Array


def critical_value(replicates: int, folds: int = FOLDS) -> float:
    """The half width of an interval in standard errors, where those come from `folds`."""
    if replicates < FEWEST_REPLICATES:
        return math.nan
    return float(stdtrit(min(replicates, folds) - 1, 0.975))


@cache
def _multipliers() -> Array:
    """Orthogonal columns, in both signs, so that a linear function's spread is exact."""
    half = np.linalg.qr(stream(0, "multipliers").standard_normal((_PAIRS, _PAIRS)))[0]
    return np.concatenate([np.zeros((1, _PAIRS)), half, -half]) * math.sqrt(_PAIRS)


def errors(deviations: Array, independent: bool = False) -> Array:
    """Simulated errors [resamples, C] from `deviations` [G, C].

    `independent` is for a second measurement, of at most 24 folds, on noise of its own.
    """
    first = FOLDS if independent else 0
    return np.asarray(_multipliers()[:, first : first + len(deviations)] @ deviations)


def lower_end(value: Array, half: Array) -> Array:
    """The lower end for a value that can't be negative: zero, unless the value is resolved."""
    return np.where(value <= _RESOLVED * half, 0, value - half)


def interval(resamples: Array, t: float, most: float = math.inf) -> Interval:
    """The interval of a statistic between 0 and `most`, from its resamples [resamples, ...]."""
    value, moved = resamples[0], resamples[1:]
    inflation, half = moved.mean(0) - value, t * moved.std(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = np.nan_to_num(np.abs(inflation / np.minimum(value, most - value)), posinf=1)
    allowance = _INFLATION * np.abs(inflation) + _EXTRA_SPREAD * share.clip(max=1) * half
    low = lower_end(value - np.where(inflation > 0, allowance, 0), half)
    high = value + half + np.where(inflation < 0, allowance, 0)
    return Interval(value, low, high.clip(max=most))


def stack(intervals: list[Interval]) -> Interval:
    return Interval(*(np.stack(field) for field in zip(*intervals, strict=True)))
