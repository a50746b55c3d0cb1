"""The first four moments of a stream, in float64 and constant memory."""

from typing import NamedTuple

import numpy as np

from snrbench.architectures import Array


class Summary(NamedTuple):
    mean: Array
    std: Array  # with Bessel's correction
    skewness: Array
    kurtosis: Array  # 3 for a normal distribution


class Moments:
    """Power sums about the first value, so that a mean far above the spread costs no digits."""

    def __init__(self, shape: tuple[int, ...]):
        self.count = 0
        self._origin = np.zeros(shape)
        self._sums = np.zeros((4, *shape))

    def add(self, values: Array) -> None:
        """Take in values [r, *shape]."""
        if self.count == 0:
            self._origin[...] = values[0]
        self.count += len(values)
        with np.errstate(invalid="ignore", over="ignore"):
            d = values - self._origin
            d2 = d * d
            self._sums[0] += d.sum(0)
            self._sums[1] += d2.sum(0)
            self._sums[2] += np.einsum("r...,r...->...", d2, d)
            self._sums[3] += np.einsum("r...,r...->...", d2, d2)

    def summary(self) -> Summary:
        """A statistic that needs more values, or a spread that isn't there, is NaN."""
        n = self.count
        with np.errstate(all="ignore"):
            s1, s2, s3, s4 = self._sums / n
            m2 = np.maximum(s2 - s1**2, 0)
            m3 = s3 - 3 * s1 * s2 + 2 * s1**3
            m4 = s4 - 4 * s1 * s3 + 6 * s1**2 * s2 - 3 * s1**4
            return Summary(
                mean=self._origin + s1,
                std=np.sqrt(m2 * n / (n - 1)),
                skewness=np.where(n >= 3, m3 / m2**1.5, np.nan),
                kurtosis=np.where(n >= 4, m4 / m2**2, np.nan),
            )
