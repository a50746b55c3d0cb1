"""Keeping a device busy: batches go to it, and bounds come back, many steps at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from snrbench.backends.protocol import Backend, Resident, Tensor
from snrbench.data import Data
from snrbench.training.checkpoints import Checkpoint

STEPS_AT_ONCE = 64
_VALUES_AT_ONCE = 2**22  # of the batches that are sent together


def device_batches(
    backend: Backend,
    data: Data,
    resident: Resident | None,
    size: int,
    seed: int,
    epoch: int,
    skip: int,
) -> Iterator[Tensor]:
    """`data.batches`, as tensors. They are the same on every device."""
    count = max(1, min(STEPS_AT_ONCE, _VALUES_AT_ONCE // (size * data.train.shape[1])))
    # A resumed run must send the same batches together: a matrix product's rounding can depend on
    # where in memory a batch lies.
    first, unwanted = skip - skip % count, skip % count
    if resident is not None:
        yield from islice(resident.batches(size, seed, epoch, first, count), unwanted, None)
        return
    batches = data.batches(size, seed, epoch, first)
    while together := list(islice(batches, count)):
        yield from backend.split(np.concatenate(together), list(map(len, together)))[unwanted:]
        unwanted = 0


class Tally:
    """Sums each run's results, up to the first step at which its bound is no longer finite."""

    def __init__(self, backend: Backend, runs: Sequence[Checkpoint]):
        self.backend, self.steps = backend, [one.state.step for one in runs]
        self.bounds = [one.bound_sum for one in runs]
        self.short = [one.short_groups for one in runs]
        self._unread: list[Tensor] = []

    def add(self, results: tuple[Tensor, Tensor]) -> None:
        self._unread += results

    @property
    def due(self) -> bool:
        return len(self._unread) >= 2 * STEPS_AT_ONCE

    def finite(self) -> list[int]:
        """The runs whose bounds are all finite so far. It waits for the device."""
        unread, self._unread, runs = self._unread, [], range(len(self.steps))
        for bounds, short in (
            self.backend.read(unread).reshape(-1, 2, len(runs)).tolist() if unread else ()
        ):
            for i in runs:
                if math.isfinite(self.bounds[i]):
                    self.steps[i] += 1
                    self.bounds[i] += bounds[i]
                    # An overflow is NaN on one processor, and on another −∞, which makes a group
                    # short. So the step at which a run diverges doesn't count.
                    self.short[i] += int(short[i]) * math.isfinite(bounds[i])
        return [i for i in runs if math.isfinite(self.bounds[i])]
