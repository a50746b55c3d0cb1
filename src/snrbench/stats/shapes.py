"""What moments don't show: the directional SNR, and histograms.

Both need something fixed before a replicate is seen: a direction, or the bins. Earlier replicates
give it, and only later ones are counted, since a direction fitted to the same ones is biased.
"""

import math
from collections.abc import Sequence

import numpy as np

from snrbench.core.models import Array
from snrbench.stats.intervals import Interval, critical_value
from snrbench.stats.moments import Moments
from snrbench.stats.signal import Signal

BINS = 36
_HISTOGRAM_REACH = 4.5  # standard deviations
_FEWEST_COORDINATES = 4  # with fewer, 1/‖Δ⊥‖ has no variance


def chance_dsnr(coordinates: int) -> float:
    """The DSNR of isotropic normal noise with no signal."""
    if coordinates < _FEWEST_COORDINATES:
        return math.nan
    ratio = math.lgamma((coordinates - 2) / 2) - math.lgamma((coordinates - 1) / 2)
    return math.exp(ratio) / math.sqrt(math.pi)


class Shapes:
    """For E estimators and P parts. `pilots`, from `count` earlier replicates, fix the bins."""

    def __init__(self, pilots: Sequence[Signal], count: int, parts: Sequence[Array]):
        mean = np.stack([pilot.mean for pilot in pilots])
        self._membership = np.zeros((mean.shape[1], len(parts)))
        for p, part in enumerate(parts):
            self._membership[part, p] = 1
        self._mean, self._length2 = mean, mean**2 @ self._membership
        error2 = np.stack([pilot.mean_std**2 for pilot in pilots]) @ self._membership / count
        with np.errstate(invalid="ignore", divide="ignore"):
            # The expected cosine between the pilot's direction and the true one.
            self._cosine = np.sqrt(np.maximum(1 - error2 / self._length2, 0))
        self._ratios = Moments(self._length2.shape)

        self._shown = [part[0] if len(part) else 0 for part in parts]
        std = np.stack([pilot.own.std for pilot in pilots])[:, self._shown]
        std = std * self._membership.any(0)  # a role may have no coordinates
        self._width = np.where(std > 0, 2 * _HISTOGRAM_REACH * std / BINS, np.nan)
        self._left = mean[:, self._shown] - self._width * BINS / 2
        self._counts = np.zeros((*std.shape, BINS))

    def add(self, gradients: Array, missing: Array) -> None:
        """Take in gradients [r, E, C], except those that are `missing` [r, E]."""
        shape = (len(gradients), *self._length2.shape)

        def part_sums(values: Array) -> Array:
            return np.asarray(values.reshape(-1, values.shape[-1]) @ self._membership).reshape(
                shape
            )

        with np.errstate(all="ignore"):
            # Subtract the pilot's mean, so that a small ‖Δ⊥‖ isn't a difference of large numbers.
            rest = gradients - self._mean
            along = part_sums(rest * self._mean) / np.sqrt(self._length2)
            across2 = part_sums(rest * rest) - along**2
            ratios = abs(along + np.sqrt(self._length2)) / np.sqrt(across2)
            self._ratios.add(np.where(missing[..., None], 0, ratios), missing)
            bins = np.floor((gradients[..., self._shown] - self._left) / self._width)
        inside = (bins >= 0) & (bins < BINS) & ~missing[..., None]
        first = BINS * np.arange(self._left.size).reshape(self._left.shape)
        places = (first + bins)[inside].astype(np.intp)
        self._counts += np.bincount(places, minlength=self._counts.size).reshape(self._counts.shape)

    def dsnr(self) -> Interval:
        """E‖Δ∥‖/‖Δ⊥‖ [E, P]. The upper end allows for an error in the direction."""
        ratios, n = self._ratios.summary(), self._ratios.count
        value = np.where(self._membership.sum(0) >= _FEWEST_COORDINATES, ratios.mean, np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):
            half = critical_value(n, folds=n) * ratios.std / np.sqrt(self._ratios.counts)[:, None]
            return Interval(value, np.maximum(value - half, 0), (value + half) / self._cosine)

    def histograms(self) -> tuple[Array, Array]:
        """The bins' centres and the densities [E, P, BINS] of each part's first coordinate."""
        width = self._width[..., None]
        centres = self._left[..., None] + width * (np.arange(BINS) + 0.5)
        return centres, self._counts / (self._ratios.counts[:, None, None] * width)
