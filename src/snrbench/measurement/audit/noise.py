"""Reading the random numbers that a loss drew as our own noise.

On one noise, two gradients differ far less than each on its own, and not at all if they are the
same estimator. A wrong reading costs only that gain: what it gives is still standard normal.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtr, ndtri

from snrbench.backends.auditing import Drawn
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Tensor
from snrbench.core.models import BINARY, Array, Kind

_MOST_ALONE = 4  # of more draws than this, none is tried alone


class Reading(NamedTuple):
    """Which draws are the noise, and how they are laid out. With none `chosen`, it is unknown."""

    samples: int
    chosen: tuple[int, ...] = ()
    by_latent: bool = False  # each draw is of one latent, and not of some samples of them all
    inner: int = 1  # how many of the samples lie on axes after the rows'
    gumbels: int = 0  # ±1 if the draws are for Gumbel-softmax, with the order of the classes

    def normals(self, drawn: list[Drawn], rows: int, units: int) -> Array | None:
        """As [rows, samples, units], if these draws fit."""
        some = [one for i, one in enumerate(drawn) if i in self.chosen]
        if self.gumbels or sum(one.values.size for one in some) != rows * self.samples * units:
            return None
        flat = [ndtri(v.clip(1e-15, 1 - 1e-15)).ravel() if u else v.ravel() for v, u in some]
        shape = self.samples // self.inner, rows, self.inner, -1
        arrays = [one.reshape(shape) for one in (flat if self.by_latent else [np.hstack(flat)])]
        return np.concatenate(arrays, -1).swapaxes(0, 1).reshape(rows, self.samples, units)


def gumbel_readings(drawn: list[Drawn], rows: int, kind: Kind) -> Iterator[Reading]:
    """A binary unit may have a number for each class, or a logistic one for their difference."""
    for width in (kind.classes, 1)[: 1 + (kind.name == BINARY)]:
        for one in readings(drawn, rows, kind.units * width):
            yield from (
                one._replace(gumbels=order) for order in (1, -1)[: 1 + (kind.name == BINARY)]
            )


def gumbels_of(reading: Reading, drawn: list[Drawn], rows: int, kind: Kind) -> Array:
    """As in `Relaxed`."""
    size = sum(drawn[i].values.size for i in reading.chosen) // (rows * reading.samples)
    normals = reading._replace(gumbels=0).normals(drawn, rows, size)
    assert normals is not None
    u = ndtr(normals.swapaxes(0, 1).reshape(reading.samples, rows, kind.units, -1))
    found = -np.log(-np.log(u)) if u.shape[-1] > 1 else np.concatenate([logit(u), 0 * u], -1)
    return found[..., :: reading.gumbels].copy()


def readings(drawn: list[Drawn], rows: int, units: int) -> Iterator[Reading]:
    """All that fit the sizes of the draws."""
    kinds = (tuple(i for i, one in enumerate(drawn) if one.uniform == u) for u in (False, True))
    alone = [(i,) for i in range(len(drawn))] if len(drawn) <= _MOST_ALONE else []
    for chosen in filter(None, dict.fromkeys([*kinds, tuple(range(len(drawn))), *alone])):
        sizes = [drawn[i].values.size for i in chosen]
        S, rest = divmod(sum(sizes), rows * units)
        if rest or not S:
            continue
        apart = len(chosen) > 1 and not any(size % (rows * S) for size in sizes)
        ends = accumulate(drawn[chosen[0]].values.shape[::-1], mul)
        inner = [size // (rows * units) for size in ends if size % (rows * units) == 0]
        for by_latent in {False, apart}:
            for size in dict.fromkeys([1, S, *(one for one in inner if one and S % one == 0)]):
                yield Reading(S, chosen, by_latent, size)


class Grouping(NamedTuple):
    M: int
    K: int
    strided: bool = False  # a group's samples lie M apart

    def grouped(self, values: Array) -> Array:
        """From [n, S, ...] to [n, M, K, ...]."""
        n, _, *rest = values.shape
        if self.strided:
            return values.reshape(n, self.K, self.M, *rest).swapaxes(1, 2)
        return values.reshape(n, self.M, self.K, *rest)


@cache
def groupings(S: int) -> list[Grouping]:
    between = (K for K in range(2, S) if S % K == 0)
    found = [Grouping(S // K, K, strided) for K in between for strided in (True, False)]
    return [*dict.fromkeys([Grouping(1, S), Grouping(S, 1), *found])]


@dataclass
class TheirNoise(Noise):
    """Each replicate's noise is that of one call of the loss."""

    of_call: Callable[[int], Array] | None = None
    size: int = 0

    def read(self, start: int, shape: tuple[int, ...]) -> Tensor:
        assert self.of_call
        calls = range(start // self.size, (start + math.prod(shape) - 1) // self.size + 1)
        flat = np.concatenate([self.of_call(call).ravel() for call in calls])[start % self.size :]
        return self.backend.tensor(flat[: math.prod(shape)].reshape(shape))
