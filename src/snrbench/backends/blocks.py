"""Cutting replicates × points × samples into blocks that fit a memory budget."""

from collections.abc import Iterator
from dataclasses import dataclass

from snrbench.architectures import Architecture, Own
from snrbench.backends import Footprint, Tensor
from snrbench.backends.noise import Noise

# A user's model pays autograd's overhead on each block, which outweighs staying in the cache.
OWN_BLOCK_BYTES = 2**27
SURROGATE_VALUES = 2**27  # activations of one point, which a surrogate objective holds whole


def spans(stop: int, size: int, start: int = 0) -> Iterator[slice]:
    return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


@dataclass(frozen=True)
class Blocks:
    """The largest blocks that fit.

    A block has several replicates only if it has all the points, and several points only if it has
    all the samples, so its noise is one stretch of the sequence.
    """

    noise: Noise
    points: int
    samples: int
    model: Architecture
    footprint: Footprint

    @property
    def shape(self) -> tuple[int, int, int]:
        """The replicates, points and samples of a full block."""
        budget, cost = self.noise.backend.block_bytes, self.footprint
        if isinstance(self.model, Own):
            budget = max(budget, OWN_BLOCK_BYTES)
        point = self.samples * cost.sample + cost.point
        return (
            max(1, budget // (self.points * point + cost.replicate)),
            max(1, min(self.points, budget // point)),
            max(1, min(self.samples, budget // cost.sample)),
        )

    def replicate_spans(self, start: int, stop: int) -> Iterator[slice]:
        return spans(stop, self.shape[0], start)

    def over_points(self, replicates: slice) -> Iterator["Block"]:
        return (Block(self, replicates, points) for points in spans(self.points, self.shape[1]))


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
            yield piece, whole.noise.read((first + piece.start) * units, shape)
