"""Power laws through measured SNRs."""

import math
from typing import NamedTuple

import numpy as np

from snrbench.architectures import Array

FLOOR_MARGIN = 2  # nearer to the floor than this factor, a value is mostly noise
FITTED_POINTS = 3


class Slope(NamedTuple):
    exponent: float
    low: int
    high: int


def noise_floor(replicates: int) -> float:
    """What |mean| / sd reads on average when the true mean is zero."""
    return math.sqrt(2 / (math.pi * replicates))


def fit_slope(sizes: Array, snr: Array, floor: float) -> Slope | None:
    """Least squares on log axes, through the largest sizes whose SNR is clear of the floor.

    The laws are asymptotic, so the small sizes are the ones to drop.
    """
    clear = np.flatnonzero(np.isfinite(snr) & (snr > FLOOR_MARGIN * floor))[-FITTED_POINTS:]
    if len(clear) < 2:
        return None
    exponent = np.polyfit(np.log(sizes[clear]), np.log(snr[clear]), 1)[0]
    return Slope(float(exponent), int(sizes[clear[0]]), int(sizes[clear[-1]]))
