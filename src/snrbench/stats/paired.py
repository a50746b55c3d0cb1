"""Comparing scores over seeds: the paired interval, the rule for a tie, and picking the best.

Runs with one seed share their start, batches and scoring noise. So the seed's luck largely cancels
in their difference. The seeds lie along the last axis of every array here.
"""

from typing import NamedTuple

import numpy as np

from snrbench.core.models import Array

NEGLIGIBLE = 0.01  # nats a point: a smaller lead is a tie, however sure it is


class Lead(NamedTuple):
    mean: Array
    half: Array  # the half width of its interval. NaN with fewer than two seeds
    seeds: Array  # how many it is over

    def named(self, name: str) -> dict[str, Array]:
        """The mean and the ends of its interval, by their names in a dataset."""
        with np.errstate(invalid="ignore"):
            low, high = self.mean - self.half, self.mean + self.half
        return {name: self.mean, f"{name}_low": low, f"{name}_high": high}


def lead(first: Array, second: Array | float = 0, level: float = 0.95) -> Lead:
    """How far `first` is above `second`, with a paired t interval. A seed with NaN is left out."""
    from scipy.special import stdtrit  # slow to import, and planning imports this module

    with np.errstate(invalid="ignore", divide="ignore"):
        gaps = np.subtract(first, second)
        seeds = (~np.isnan(gaps)).sum(-1)
        mean = np.nansum(gaps, -1) / seeds
        variance = np.nansum((gaps - np.expand_dims(mean, -1)) ** 2, -1) / (seeds - 1)
        return Lead(mean, stdtrit(seeds - 1, (1 + level) / 2) * np.sqrt(variance / seeds), seeds)


def beats(first: Array, second: Array, level: float = 0.95) -> bool:
    """Whether a lead is clear of the seeds' noise and large enough to matter. If neither of two
    beats the other, they tie.
    """
    found = lead(first, second, level)
    return bool(found.mean > found.half and found.mean > NEGLIGIBLE)


def best(scores: Array) -> Array:
    """Marks the option with the highest mean, from scores [..., options, seeds].

    An option at which some seed has no finite score can't win, so there may be no mark.
    """
    means = np.where(np.isfinite(scores), scores, -np.inf).mean(-1)
    highest = np.arange(means.shape[-1]) == means.argmax(-1, keepdims=True)
    return np.asarray(highest & np.isfinite(means))


def places(scores: Array) -> Array:
    """Each row's place, from its scores [rows, seeds], or 0 if it has a NaN.

    In order of their means, rows share a place until one of them beats the next row, which starts
    another. So no row shares a place with one that beats it, or passes one by being noisy.
    """
    found, means, sharing = np.zeros(len(scores), int), scores.mean(1), list[int]()
    for count, row in enumerate(np.argsort(-means, kind="stable")[: np.isfinite(means).sum()], 1):
        if any(beats(scores[other], scores[row]) for other in sharing):
            sharing = []
        found[row] = count - len(sharing)
        sharing.append(row)
    return found
