"""A training set that stays on the GPU, and is binarized there with NumPy's own random numbers."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from snrbench.backends.torch.pcg import uniforms
from snrbench.data import Data


class ResidentData:
    def __init__(self, data: Data, device: torch.device, dtype: torch.dtype):
        self.data, self._dtype = data, dtype
        # Unrounded, as NumPy compares it.
        self._train = torch.tensor(np.asarray(data.train), device=device)
        is_pixel = np.zeros(data.train.shape[1], bool)
        for field, columns in zip(data.layout.fields, data.layout.columns, strict=True):
            is_pixel[columns] = field.pixels
        self._is_pixel = torch.tensor(is_pixel, device=device)

    def batches(self, size: int, seed: int, epoch: int, skip: int, count: int) -> Iterator[Tensor]:
        train = self._train
        order, pixels = self.data.shuffled(seed, epoch, skip * size)
        if not len(order := order[skip * size :]):
            return
        rows = min(count * size, len(order))
        numbers = uniforms(pixels, rows * train.shape[1], train.device)
        for chosen in torch.tensor(order, device=train.device).split(rows):
            points = train[chosen]
            if self.data.binarize:
                on = next(numbers).view(rows, -1)[: len(points)] < points
                points = torch.where(self._is_pixel & ~points.isnan(), on, points)
            yield from points.to(self._dtype).split(size)
