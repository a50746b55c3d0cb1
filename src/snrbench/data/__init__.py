"""Data sets as arrays, and the batches drawn from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from snrbench.core.models import Array
from snrbench.core.streams import stream


@dataclass(frozen=True)
class Data:
    """Each split is [points, features]. `test` and `validation` are used as they are.

    If `binarize`, `train` holds intensities in [0, 1], from which each batch draws its own pixels.
    """

    train: Array
    test: Array
    binarize: bool
    validation: Array = field(default_factory=lambda: np.empty((0, 0)))

    def batches(self, size: int, seed: int, epoch: int, skip: int = 0) -> Iterator[Array]:
        """One pass in a new order, less its first `skip` batches. The last may be short."""
        order = stream(seed, "batch order", epoch).permutation(len(self.train))
        pixels = stream(seed, "binarization", epoch, skip=skip * size * self.train.shape[1])
        for start in range(skip * size, len(order), size):
            yield self._points(order[start : start + size], pixels)

    def fixed_batch(self, size: int | None, seed: int) -> Array:
        """The batch that an SNR job holds fixed: `size` training points, or all of them."""
        count = len(self.train)
        chosen = stream(seed, "fixed batch").permutation(count)[:size] if size else np.arange(count)
        return self._points(chosen, stream(seed, "fixed binarization"))

    def fresh_batches(self, size: int, seed: int, replicates: slice) -> Array:
        """An independent batch for each replicate, as [r, size, features]."""
        streams = (stream(seed, "fresh batch", r) for r in range(replicates.start, replicates.stop))
        return np.stack(
            [self._points(own.choice(len(self.train), size, replace=False), own) for own in streams]
        )

    def _points(self, chosen: Array, pixels: np.random.Generator) -> Array:
        return draw_pixels(self.train[chosen], pixels) if self.binarize else self.train[chosen]


def draw_pixels(intensities: Array, random: np.random.Generator) -> Array:
    return (random.random(intensities.shape) < intensities).astype(np.float32)
