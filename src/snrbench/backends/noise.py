"""Latent noise that is addressed by position, so that block sizes can't change it."""

import math
from dataclasses import dataclass, field

import numpy as np

from snrbench.backends.protocol import CHUNK, Backend, Tensor


@dataclass
class Noise:
    """An endless sequence of standard normals, read in (replicate, point, sample, unit) order.

    With `shared`, NumPy draws them, and so every backend and device gets the same ones.
    """

    backend: Backend
    key: int
    shared: bool = False
    # The chunks that were drawn last, end to end.
    _held: tuple[range, Tensor] = field(default=(range(0), None), init=False)

    def read(self, start: int, shape: tuple[int, ...]) -> Tensor:
        size = CHUNK if self.shared else self.backend.noise_chunk
        wanted = range(start // size, (start + math.prod(shape) - 1) // size + 1)
        held, values = self._held
        if wanted[0] not in held or wanted[-1] not in held:
            if self.shared:
                draws = [np.random.default_rng(self._seed(i)).standard_normal(size) for i in wanted]
                values = self.backend.tensor(np.concatenate(draws))
            else:
                # The last read may have ended inside this one's first chunk, which is then reused.
                head = [values[-size:]] if wanted[0] in held[-1:] else []
                values = self.backend.normals(head, [*map(self._seed, wanted[len(head) :])])
            held, _ = self._held = wanted, values
        return self.backend.cut(values, start - held[0] * size, shape)

    def _seed(self, index: int) -> int:
        # PyTorch's CPU generator keeps 32 bits of a seed, so hashed seeds would collide in a long
        # job. With an odd stride, they don't repeat within 2³² chunks.
        stride = (self.key >> 64) | 1
        return (self.key + index * stride) % 2**63
