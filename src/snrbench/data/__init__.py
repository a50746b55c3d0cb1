"""Data sets as arrays, and the batches drawn from them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from snrbench.architectures import Array
from snrbench.streams import stream


@dataclass(frozen=True)
class Data:
    """Each split is [points, features]. `test` is used as it is.

    If `binarize`, `train` holds intensities in [0, 1], from which each batch draws its own pixels.
    """

    train: Array
    test: Array
    binarize: bool

    def batches(self, size: int, seed: int, epoch: int) -> Iterator[Array]:
        """One pass over the training set, in a new order. The last batch may be short."""
        order = stream(seed, "batch order", epoch).permutation(len(self.train))
        pixels = stream(seed, "binarization", epoch)
        for start in range(0, len(order), size):
            x = self.train[order[start : start + size]]
            yield draw_pixels(x, pixels) if self.binarize else x

    def fixed_batch(self, size: int | None, seed: int) -> Array:
        """The batch that an SNR job holds fixed: `size` training points, or all of them."""
        x = self.train
        if size is not None:
            x = x[stream(seed, "fixed batch").permutation(len(x))[:size]]
        return draw_pixels(x, stream(seed, "fixed binarization")) if self.binarize else x


def draw_pixels(intensities: Array, random: np.random.Generator) -> Array:
    return (random.random(intensities.shape) < intensities).astype(np.float32)
