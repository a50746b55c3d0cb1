"""The first four moments of a stream, in float64 and constant memory."""

from typing import NamedTuple

import numpy as np

from snrbench.core.models import Array

# Replicates are dealt in turn to this many folds, whose spread gives every interval.
FOLDS = 40
_CACHED_VALUES = 2**15  # values taken in at a time, so that they stay in the processor's cache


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
        self._by_fold = np.zeros((2, FOLDS, *shape))  # first and second powers
        self._higher = np.zeros((2, *shape))  # third and fourth
        self._missing = np.zeros((FOLDS, *shape[:1]))

    def add(self, values: Array, missing: Array | None = None) -> None:
        """Take in values [r, *shape], except the rows marked in `missing` [r, shape[0]]."""
        rows = max(1, _CACHED_VALUES // self._origin.size)
        for start in range(0, len(values), rows):
            some = slice(start, start + rows)
            self._add(values[some], None if missing is None else missing[some])

    def _add(self, values: Array, missing: Array | None) -> None:
        if self.count == 0:
            self._origin[...] = values[0]
        with np.errstate(invalid="ignore", over="ignore"):
            d = values - self._origin
            if missing is not None and missing.any():
                d[missing] = 0
                _deal(missing.astype(float), self._missing, self.count % FOLDS)
            d2 = d * d
            _deal(d, self._by_fold[0], self.count % FOLDS)
            _deal(d2, self._by_fold[1], self.count % FOLDS)
            self._higher[0] += np.einsum("r...,r...->...", d2, d)
            self._higher[1] += np.einsum("r...,r...->...", d2, d2)
        self.count += len(values)

    @property
    def counts(self) -> Array:
        """How many values each row has taken in."""
        return np.asarray(self.count - self._missing.sum(0))

    def deviations(self, row: int) -> tuple[Array, Array]:
        """Each fold's share [G, C] in the error of a row's mean, and in that of its log std.

        Their products, summed over the folds, estimate the covariances of those errors.
        """
        n, G = self.count, min(self.count, FOLDS)
        first, second = self._by_fold[:, :G, row]
        sizes = (n // G + (np.arange(G) < n % G) - self._missing[:G, row])[:, None]
        n = sizes.sum()
        with np.errstate(all="ignore"):
            mean = first.sum(0) / n
            squares = second - 2 * mean * first + sizes * mean**2
            scale = np.sqrt(np.divide(G, G - 1)) / n
            of_log_std = scale * (squares * n / squares.sum(0) - sizes) / 2
            return scale * (first - sizes * mean), of_log_std

    def summary(self) -> Summary:
        """A statistic that needs more values, or a spread that isn't there, is NaN."""
        n = self.counts.reshape(self.counts.shape + (1,) * (self._origin.ndim - 1))
        with np.errstate(all="ignore"):
            s1, s2, s3, s4 = np.concatenate([self._by_fold.sum(1), self._higher]) / n
            m2 = np.maximum(s2 - s1**2, 0)
            m3 = s3 - 3 * s1 * s2 + 2 * s1**3
            m4 = s4 - 4 * s1 * s3 + 6 * s1**2 * s2 - 3 * s1**4
            return Summary(
                mean=self._origin + s1,
                std=np.sqrt(m2 * n / (n - 1)),
                skewness=np.where(n >= 3, m3 / m2**1.5, np.nan),
                kurtosis=np.where(n >= 4, m4 / m2**2, np.nan),
            )


def _deal(values: Array, folds: Array, first: int) -> None:
    """Add values[i] to folds[(first + i) % FOLDS]."""
    head = min(len(values), -first % FOLDS)
    folds[first : first + head] += values[:head]
    rounds, tail = divmod(len(values) - head, FOLDS)
    if rounds:
        folds += values[head : len(values) - tail].reshape(rounds, *folds.shape).sum(0)
    folds[:tail] += values[len(values) - tail :]
