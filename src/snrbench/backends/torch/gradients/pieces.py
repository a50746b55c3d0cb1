"""Running a caller's model on its samples a piece at a time, for speed or to fix the memory."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from snrbench.backends.sparse import BUDGET, DEVICE_BUDGET, PIECE
from snrbench.backends.torch.device import is_on_host
from snrbench.backends.torch.models.adapter import Adapter
from snrbench.backends.torch.models.state import values_kept
from snrbench.core.memory import release_freed
from snrbench.core.models import Model

T = TypeVar("T")


class Pieces:
    """However often it runs the model, buffers such as running means move once."""

    def __init__(self, model: Model, adapter: Adapter):
        modules = adapter.modules.values() if model.buffers else ()
        self._model, self._buffers = model, [b for one in modules for b in one.buffers(False)]
        self._start, self._ran = [one.clone() for one in self._buffers], False

    def map(self, work: Callable[[Tensor], T], eps: Tensor) -> list[T]:
        """On pieces of eps [n, S, L].

        Past the budget, a piece keeps no activations. The backward pass finds them again, with the
        same dropout.
        """
        (n, S, _), host = eps.shape, is_on_host(eps)
        each, budget = n * self._model.units, BUDGET if host else DEVICE_BUDGET
        most = max(1, (PIECE if host else budget) // each)
        # A piece of a few samples would spend too much of its time on the encoder.
        most = max(most, min(16, budget // each))
        pieces = eps.tensor_split(-(-S // most), 1)

        def run(piece: Tensor) -> T:
            again, self._ran = self._ran, True
            with values_kept(self._buffers if again else ()):
                for buffer, value in zip(self._buffers * again, self._start, strict=False):
                    buffer.data.copy_(value)
                return work(piece)

        if not pieces[1:] or S * each <= budget:
            return [*map(run, pieces)]
        found, graph = [], torch.is_grad_enabled()
        for piece in pieces:
            found.append(checkpoint(run, piece, use_reentrant=False) if graph else run(piece))
            if len(found) % 4 == 0:
                release_freed()
        return found
