"""The loss that a user wrote, run on the user's own model for an audit."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from snrbench.backends.auditing import Call, Drawn
from snrbench.backends.torch.models.state import (
    Tensors,
    attributes_kept,
    values_kept,
    without_hooks,
    without_recomputing,
)
from snrbench.backends.torch.seeds import generators_kept, seed_generators
from snrbench.core.models import Array
from snrbench.core.streams import stream
from snrbench.plugins.calls import one_number


class _NoDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0] if "dropout" in func.__name__ else func(*args, **kwargs or {})


class _Watching(TorchFunctionMode):
    """Notes what a loss draws. A discrete draw is noted as a uniform number that would give it."""

    def __init__(self, seed: int):
        super().__init__()
        self.drawn, self.rows = list[Drawn](), Counter[int]()
        self._within = stream(seed, "within a class").random

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := func.__name__) == "gumbel_softmax":  # what it draws can't be seen within it
            with generators_kept(args[0]):
                waits = args[0].new_empty(args[0].shape).exponential_()
            self.drawn.append(Drawn(np.exp(-_array(waits)), True))
        found = func(*args, **kwargs or {})
        if name.startswith(("linear", "conv")) and len(args) > 1:
            self.rows[id(args[1])] += found.shape[: -1 if name == "linear" else 1].numel()
        elif name in ("randn", "randn_like", "rand", "rand_like"):
            self.drawn.append(Drawn(_array(found), not name.startswith("randn")))
        elif name in ("normal", "normal_", "uniform_"):
            given = [one for one in args if one is not found][:2]
            start, end = map(_array, given + [0, 1][len(given) :])
            width = end - start if name == "uniform_" else end
            self.drawn.append(Drawn((_array(found) - start) / width, name == "uniform_"))
        elif name == "exponential_":
            self.drawn.append(Drawn(np.exp(-_array(found)), True))
        elif name == "bernoulli" and len(args) == 1:
            chance, share = _array(args[0]), self._within(found.shape)
            values = np.where(_array(found), chance * share, 1 - (1 - chance) * share)
            self.drawn.append(Drawn(values, True))
        elif name == "multinomial":
            chances, index = _array(args[0] / args[0].sum(-1, True)), found.cpu().numpy()
            edge, width = (np.take_along_axis(v, index, -1) for v in (chances.cumsum(-1), chances))
            self.drawn.append(Drawn((edge - width * self._within(index.shape)).T, True))
        return found


def _array(values: Any) -> Array:
    return np.array(values.detach().double().cpu().numpy() if torch.is_tensor(values) else values)


@dataclass(frozen=True)
class TheirLoss:
    loss: Callable[[], Tensor]
    originals: Tensors
    start: Tensors  # the values from which each call starts, of those that a call may change
    modules: Iterable[nn.Module]  # those that hold them
    like: Tensor
    steady = _NoDropout

    @torch.inference_mode(False)  # a measurement may call this when it reads its noise
    def call(self, seed: int, kept: dict[str, Array]) -> Call:
        own, gradient = [self.originals[name] for name in kept], None
        with self._from_the_start(), without_hooks(own):
            seed_generators(self.like, seed)
            with _Watching(seed) as seen:
                found = self.loss()
            value = one_number(found)
            if own and isinstance(found, Tensor) and found.requires_grad:
                slopes = torch.autograd.grad(found, own, materialize_grads=True)
                gradient = kept_entries(slopes, kept)
        rows = {name: seen.rows[id(one)] for name, one in self.originals.items()}
        return Call(value, gradient, seen.drawn, rows)

    @contextmanager
    def _from_the_start(self) -> Iterator[None]:
        changing = [self.originals[name] for name in self.start]
        with attributes_kept(self.modules), values_kept(changing), without_recomputing():
            for own, value in zip(changing, self.start.values(), strict=True):
                own.data.copy_(value)
            yield


def kept_entries(slopes: Iterable[Tensor], kept: dict[str, Array]) -> Array:
    pairs = zip(slopes, kept.values(), strict=True)
    return np.concatenate([_array(one.to_dense().flatten().cpu()[index]) for one, index in pairs])
