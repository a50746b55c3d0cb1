"""Replaying a training step as a CUDA graph: one launch in place of a hundred.

It has never run on a GPU, so it is off unless SNRBENCH_CUDA_GRAPH=1.
"""

import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

Step: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


def graphs_wanted() -> bool:
    return os.environ.get("SNRBENCH_CUDA_GRAPH") == "1"


class Graphed:
    """Replays `step`, which updates `state` in place and may use no tensor that moves."""

    def __init__(self, step: Step, state: Sequence[Tensor]):
        self.step, self.state = step, state
        self._by_shape: dict[torch.Size, Step] = {}  # an epoch's last batch may be short

    def __call__(self, x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        if x.shape not in self._by_shape:
            self._by_shape[x.shape] = self._capture(x.clone(), eps.clone())
        return self._by_shape[x.shape](x, eps)

    def _capture(self, x: Tensor, eps: Tensor) -> Step:
        # The libraries must set themselves up first, on a side stream. That step is then undone.
        before, side = [value.clone() for value in self.state], torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            self.step(x, eps)
        torch.cuda.current_stream().wait_stream(side)
        for value, old in zip(self.state, before, strict=True):
            value.copy_(old)
        graph = torch.cuda.CUDAGraph()
        # Capturing registers the generator's state, which must stay writable outside this mode.
        with torch.inference_mode(False), torch.cuda.graph(graph), torch.inference_mode():
            bound, short = self.step(x, eps)

        def replay(points: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
            x.copy_(points)
            eps.copy_(noise)
            graph.replay()
            return bound.clone(), short.clone()

        return replay
