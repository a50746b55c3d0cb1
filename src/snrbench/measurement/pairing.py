"""Running the built-in estimators on the very noise that a user's loss drew.

Two gradients on one noise differ far less than two on their own, and not at all if they are the
same estimator. A wrong guess at the noise costs only that gain: it is still standard normal.
"""

import math
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np

from snrbench.backends.checks.inspector import Loss
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend, Tensor
from snrbench.core.estimators import IWAE
from snrbench.core.streams import stream_key
from snrbench.measurement.problem import Problem
from snrbench.measurement.replicates import Replicates

_PILOTS = 12
_LEAST_CORRELATION = 0.3


def seed_of(key: int, replicate: int) -> int:
    """The seed of one call of the loss. Consecutive ones can't collide in 32 bits."""
    return (key + replicate) % 2**63


@dataclass
class _TheirNoise(Noise):
    """The normals of each call of the loss, in our order of axes."""

    drawn: Any = None
    sizes: tuple[int, ...] = ()  # the points, groups, samples and units
    order: tuple[int, ...] = ()  # of those axes in the loss's array

    def read(self, start: int, shape: tuple[int, ...]) -> Tensor:
        size, back = math.prod(self.sizes), np.argsort(self.order).tolist()
        theirs = [self.sizes[axis] for axis in self.order]
        calls = range(start // size, (start + math.prod(shape) - 1) // size + 1)
        arrays = (self.drawn(seed_of(self.key, call)).reshape(theirs) for call in calls)
        flat = self.backend.join([one.permute(back).reshape(-1) for one in arrays], 0)
        return self.backend.cut(flat, start % size, shape)


def paired_noise(
    backend: Backend, problem: Problem, loss: Loss, key: int, K: int
) -> tuple[Noise, int] | None:
    """The noise of the calls whose seeds `key` gives, and its M. None if it isn't found."""
    n, units = len(problem.x), problem.model.noise_units
    if problem.model.discrete or not (guesses := loss.same_normals(n * units, K)):
        return None
    pilot = stream_key(key, "pilot")
    theirs = [-loss.differentiate(seed_of(pilot, i), problem.kept)[1] for i in range(_PILOTS)]

    def correlation(noise: _TheirNoise) -> float:
        blocks = Replicates(problem, noise, [IWAE], noise.sizes[1], K).blocks(0, _PILOTS)
        pair = np.array([theirs, np.concatenate([one.gradients[:, 0] for one in blocks])])
        with np.errstate(all="ignore"):
            pair = (pair - pair.mean(1, keepdims=True)) / pair.std(1, keepdims=True)
        each = np.nan_to_num(pair.prod(0).mean(0))
        return max(float(each[problem.roles == role].mean()) for role in set(problem.roles))

    noises = [
        _TheirNoise(backend, pilot, drawn=drawn, sizes=(n, M, K, units), order=(*order, 3))
        for drawn in guesses
        for M in [len(drawn(0)) // (n * K * units)]
        for order in permutations(range(3))
    ]
    found = [*map(correlation, noises)]
    best = noises[int(np.argmax(found))]
    return (replace(best, key=key), best.sizes[1]) if max(found) >= _LEAST_CORRELATION else None
