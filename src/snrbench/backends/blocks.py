"""Cutting replicates × points × samples into blocks that fit a memory budget."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from snrbench.backends.devices import is_out_of_memory
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Footprint, Tensor
from snrbench.core.errors import UserError
from snrbench.core.models import Model

T = TypeVar("T")


def spans(stop: int, size: int, start: int = 0) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


@dataclass
class Blocks:
    """The largest blocks that fit. They halve whenever the device runs out of memory.

    A block has several replicates only if it has all the points, and several points only if it has
    all the samples, unless the model's traits keep them together.
    """

    noise: Noise
    points: int
    samples: int
    model: Model
    footprint: Footprint
    _halvings: int = field(default=0, init=False)

    @property
    def shape(self) -> tuple[int, int, int]:
        """The replicates, points and samples of a full block."""
        budget = max(self.noise.backend.block_bytes, self.model.least_block_bytes) >> self._halvings
        cost, (_, points, samples) = self.footprint, self._least
        sample = cost.sample * max(1, self.model.traits.least_points // self.points)
        point = self.samples * sample + cost.point
        return (
            max(1, budget // (self.points * point + cost.replicate)),
            max(points, min(self.points, budget // point)),
            max(samples, min(self.samples, budget // (points * sample))),
        )

    @property
    def _least(self) -> tuple[int, int, int]:
        traits = self.model.traits
        points = self.points if traits.whole_batch else min(self.points, traits.least_points)
        return 1, points, self.samples if traits.whole_point else 1

    def map_replicates(self, work: Callable[[slice], T], start: int, stop: int) -> Iterator[T]:
        """`work` on each block's replicates. It is called again if memory runs out."""
        return self._map(work, 0, start, stop)

    def map_points(self, work: Callable[["Block"], T], replicate: int = 0) -> Iterator[T]:
        """`work` on each block of one replicate. It is called again if memory runs out."""
        only = slice(replicate, replicate + 1)
        return self._map(lambda points: work(Block(self, only, points)), 1, 0, self.points)

    def over_points(self, replicates: slice) -> Iterator["Block"]:
        return (Block(self, replicates, points) for points in spans(self.points, self.shape[1]))

    def _map(self, work: Callable[[slice], T], axis: int, start: int, stop: int) -> Iterator[T]:
        while start < stop:
            end = min(start + self.shape[axis], stop)
            try:
                found = work(slice(start, end))
            except Exception as error:
                if not is_out_of_memory(self.noise.backend, error):
                    raise
                self._halve(axis, end - start)
            else:
                yield found
                start = end

    def _halve(self, axis: int, failed: int) -> None:
        """Halve the budget until a block is smaller than the failed one, which may be short."""
        inner = self.shape[axis + 1 :]
        if all(map(operator.le, (failed, *inner), self._least[axis:])):
            raise UserError(
                f"{self.noise.backend.device} runs out of memory even on one sample at a time. "
                "Free some of its memory, or lower M·K"
            )
        while self.shape[axis] >= failed and self.shape[axis + 1 :] == inner:
            self._halvings += 1


@dataclass(frozen=True)
class Block:
    """Some points of some replicates. Iterating gives its noise in pieces along the samples."""

    blocks: Blocks
    replicates: slice
    points: slice

    @property
    def shape(self) -> tuple[int, int]:
        return self.replicates.stop - self.replicates.start, self.points.stop - self.points.start

    def __len__(self) -> int:
        return -(-self.blocks.samples // self.blocks.shape[2])

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        whole, units = self.blocks, self.blocks.model.noise_units
        first = (self.replicates.start * whole.points + self.points.start) * whole.samples
        for piece in spans(whole.samples, whole.shape[2]):
            shape = (*self.shape, piece.stop - piece.start, units)
            start, points = (first + piece.start) * units, self.shape[1]
            if len(self) == 1 or points == 1:
                yield piece, whole.noise.read(start, shape)
            else:  # each point's piece lies elsewhere in the sequence
                starts = (start + i * whole.samples * units for i in range(points))
                parts = [whole.noise.read(one, (1, 1, *shape[2:])) for one in starts]
                yield piece, whole.noise.backend.join(parts, 1)
