"""An estimator's SNR: its twin's mean, where that is quieter, over its own standard deviation."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from snrbench.core.models import Array
from snrbench.stats.intervals import Interval, errors, interval, lower_end

QUANTILES = (0.1, 0.5, 0.9)
_FAR = 5  # standard errors


class Series(NamedTuple):
    """One estimator's mean and std [C], and each fold's share in their errors [G, C]."""

    mean: Array
    std: Array
    mean_deviations: Array
    log_std_deviations: Array


def differ(first: Series, second: Series, coordinates: Array) -> bool:
    """Whether two means from the same noise are far apart, at any correlation of coordinates."""
    error = np.linalg.norm(first.mean_deviations - second.mean_deviations, axis=0)[coordinates]
    gaps = (first.mean - second.mean)[coordinates][error > 0] / error[error > 0]
    return bool(gaps.size and np.mean(gaps**2) > _FAR**2)


class Signal:
    def __init__(self, own: Series, twin: Series, is_phi: Array, t: float):
        self.own, self.t = own, t
        self.from_twin = is_phi & (twin.std < own.std)
        self.mean = np.where(self.from_twin, twin.mean, own.mean)
        self.mean_std = np.where(self.from_twin, twin.std, own.std)
        self._deviations = np.where(self.from_twin, twin.mean_deviations, own.mean_deviations)
        # A weight on a blank pixel has neither signal nor noise.
        self.alive = own.std > 0

    @cached_property
    def mean_resamples(self) -> Array:
        return np.asarray(self.mean + errors(self._deviations))

    @cached_property
    def std_resamples(self) -> Array:
        deviations = np.where(self.alive, self.own.log_std_deviations, 0)
        return np.asarray(self.own.std * np.exp(errors(deviations)))

    def snr(self) -> Interval:
        """Each coordinate's SNR. The interval is made for mean / std, and then takes its size."""
        std = np.where(self.alive, self.own.std, np.nan)
        ratio = self.mean / std
        deviations = self._deviations / std - ratio * self.own.log_std_deviations
        half = self.t * np.linalg.norm(deviations, axis=0)
        return Interval(abs(ratio), lower_end(abs(ratio), half), abs(ratio) + half)

    def summaries(self, part: Array) -> dict[str, Interval]:
        """The means and quantiles over those coordinates in `part` that have noise."""
        part = part[self.alive[part]]
        mean, std = abs(self.mean_resamples.take(part, 1)), self.std_resamples.take(part, 1)
        if not len(part):
            mean = std = np.full((len(mean), 1), np.nan)
        snr = mean / std
        resamples = {
            "snr_mean": snr.mean(1),
            # np.quantile is faster on sorted values, by more than the sort costs.
            "snr_quantile": np.quantile(np.sort(snr), QUANTILES, axis=1).T,
            "signal": mean.mean(1),
            "noise": std.mean(1),
        }
        return {name: interval(values, self.t) for name, values in resamples.items()}
