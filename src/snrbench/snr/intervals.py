"""95% intervals for any smooth function of a cell's means and standard deviations.

An estimate travels as an array of draws: row 0 is the estimate, and each further row is the
estimate plus one simulated error. The errors are random combinations of the groups' deviations
(a multiplier bootstrap), so they have the correlations between coordinates and between estimators.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from snrbench.architectures import Array
from snrbench.snr.moments import GROUPS
from snrbench.streams import stream

FEWEST_REPLICATES = 20  # with fewer, there is no interval
_PAIRS = 64

# Noise inflates a norm or an absolute value. Adding the simulated errors inflates it again: by as
# much where the signal is strong, but by only √2 − 1 times as much where there is none.
_INFLATION = 1 / (math.sqrt(2) - 1)
# And there, taking the inflation off makes the estimate noisier. Both are at their worst case.
_EXTRA_SPREAD = 1.5
# A value counts as above zero from this many half intervals, about four standard errors. At one,
# many that pass would be the lucky ones of those near zero, and their intervals would miss.
_RESOLVED = 2


class Interval(NamedTuple):
    value: Array
    low: Array
    high: Array


def critical_value(replicates: int, groups: int = GROUPS) -> float:
    """The half width of an interval in standard errors, where those come from `groups`."""
    if replicates < FEWEST_REPLICATES:
        return math.nan
    return float(stdtrit(min(replicates, groups) - 1, 0.975))


@cache
def _multipliers() -> Array:
    """Orthogonal columns, in both signs, so that a linear function's spread is exact."""
    half = np.linalg.qr(stream(0, "multipliers").standard_normal((_PAIRS, _PAIRS)))[0]
    return np.concatenate([np.zeros((1, _PAIRS)), half, -half]) * math.sqrt(_PAIRS)


def errors(deviations: Array, independent: bool = False) -> Array:
    """Simulated errors [draws, C] from `deviations` [G, C].

    `independent` is for a second measurement, of at most 24 groups, on noise of its own.
    """
    first = GROUPS if independent else 0
    return np.asarray(_multipliers()[:, first : first + len(deviations)] @ deviations)


def lower_end(value: Array, half: Array) -> Array:
    """Of the interval of something that can't be negative: zero, unless it is well above zero."""
    return np.where(value <= _RESOLVED * half, 0, value - half)


def interval(draws: Array, t: float, most: float = math.inf) -> Interval:
    """From the value, between 0 and `most`, of a function on each of the draws [draws, ...]."""
    value, moved = draws[0], draws[1:]
    inflation, half = moved.mean(0) - value, t * moved.std(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = np.nan_to_num(np.abs(inflation / np.minimum(value, most - value)), posinf=1)
    allowance = _INFLATION * np.abs(inflation) + _EXTRA_SPREAD * share.clip(max=1) * half
    low = lower_end(value - np.where(inflation > 0, allowance, 0), half)
    high = value + half + np.where(inflation < 0, allowance, 0)
    return Interval(value, low, high.clip(max=most))


def stack(intervals: list[Interval]) -> Interval:
    return Interval(*(np.stack(field) for field in zip(*intervals, strict=True)))
