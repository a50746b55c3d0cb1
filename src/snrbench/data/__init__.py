"""Data sets as arrays, and the batches drawn from them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from snrbench.core.batches import Layout
from snrbench.core.models import Array
from snrbench.core.streams import stream
from snrbench.data.sparse import stored


@dataclass(frozen=True)
class Data:
    """Each split is [points, features]. `test` and `validation` are used as they are.

    A split may be `SparseRows`, so code that computes takes some rows and calls `np.asarray`.
    If `binarize`, `train` holds intensities in [0, 1], from which each batch draws its own pixels.
    """

    train: Array
    test: Array
    binarize: bool
    validation: Array = field(default_factory=lambda: np.empty((0, 0)))
    fields: Layout | None = None  # how a point is packed, unless it is one flat array of reals
    as_read: str = ""  # their size, and what a reader should check, in a sentence or two
    presumed: str = ""  # if binarized only by default: the data section that would turn that off

    @property
    def layout(self) -> Layout:
        return self.fields or Layout.flat(self.train.shape[1], self.binarize)

    @property
    def is_whole(self) -> bool:
        """Whether `train` is all of the data, just as the user has it."""
        return not self.binarize and all(
            len(held) == len(self.train) and np.array_equal(held, self.train, equal_nan=True)
            for held in (self.test, self.validation)
            if len(held) and held is not self.train
        )

    def batches(self, size: int, seed: int, epoch: int, skip: int = 0) -> Iterator[Array]:
        """One pass in a new order, less its first `skip` batches. The last may be short."""
        order, pixels = self.shuffled(seed, epoch, skip * size)
        for start in range(skip * size, len(order), size):
            yield self._points(order[start : start + size], pixels)

    def shuffled(self, seed: int, epoch: int, done: int) -> tuple[Array, np.random.Generator]:
        """An epoch's order, and the generator of its pixels once `done` points are drawn."""
        order = stream(seed, "batch order", epoch).permutation(len(self.train))
        return order, stream(seed, "binarization", epoch, skip=done * self.train.shape[1])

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

    def trial_rows(self, count: int) -> Array:
        """The points that a user's model is tried on. If any has a missing value, the last does."""
        rows = self.fixed_batch(count, 0)
        rows = rows[np.arange(count) % len(rows)]
        if len(gaps := np.flatnonzero(np.isnan(self.train.sum(1)))):
            rows[-1:] = self._points(gaps[:1], stream(0, "fixed binarization"))
        return rows

    def _points(self, chosen: Array, pixels: np.random.Generator) -> Array:
        points = np.asarray(self.train[chosen])
        return draw_pixels(points, self.layout, pixels) if self.binarize else points


def is_grey(layout: Layout, points: Array) -> bool:
    """Whether `draw_pixels` would change them."""
    pairs = zip(layout.fields, layout.columns, strict=True)
    whole = len(layout.fields) == 1
    pixels = (stored(points) if whole else points[:, own] for one, own in pairs if one.pixels)
    return any(((values > 0) & (values < 1)).any() for values in pixels)


def draw_pixels(points: Array, layout: Layout, random: np.random.Generator) -> Array:
    """`points` with binary pixels in place of intensities. A missing one stays missing."""
    drawn, rows = np.asarray(points).copy(), 1 + 2**20 // points.shape[1]
    for part in np.split(drawn, range(rows, len(drawn), rows)):  # the float64 draws are large
        on = random.random(part.shape) < part
        for one, columns in zip(layout.fields, layout.columns, strict=True):
            if one.pixels:
                np.copyto(part[:, columns], on[:, columns], where=~np.isnan(part[:, columns]))
    return drawn
