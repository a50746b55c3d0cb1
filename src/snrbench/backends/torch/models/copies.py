"""Running a model on copies of its tensors.

Each replicate, and each run of a stack, needs parameters of its own. A measurement may also want
another device or dtype than the model has, and must leave the model as it was.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding
from torch.overrides import TorchFunctionMode

from snrbench.backends.torch.device import CPU, Defaulting
from snrbench.backends.torch.models.state import (
    Tensors,
    evaluation,
    stacked,
    without_cudnn,
    without_recomputing,
)
from snrbench.backends.torch.seeds import generators_kept, random_state, seeded, set_random_state
from snrbench.core.errors import UserError

Reading = Callable[[Tensors], AbstractContextManager[Any]]  # makes the model read those tensors
Work = Callable[..., Sequence[Tensor]]


@dataclass
class Copies:
    originals: Tensors  # the model's own parameters and buffers, by `stored_name`
    values: Tensors = field(default_factory=dict)  # a copy of each that a pass may not be given
    changing: Sequence[str] = ()  # the buffers that running changes. Each pass gets new copies
    device: torch.device = CPU
    evaluating: bool = False
    reaching: Reading = nullcontext  # for the tensors that a model holds outside its layers
    recurrent: Sequence[nn.Module] = ()
    vmap: bool = True  # whether it gets the model's replicates right
    buffers: Tensors = field(default_factory=dict, init=False)  # those of the pass under way
    _looping: set[object] = field(default_factory=set, init=False)  # work that vmap has refused
    _drawing: set[object] = field(default_factory=set, init=False)  # work that draws numbers

    @contextmanager
    def in_use(self, modules: Mapping[str, nn.Module], given: Tensors) -> Iterator[Tensors]:
        """The settings of a pass, and all the tensors for it."""
        self.buffers = {
            name: given.get(name, own).detach().to(own.dtype).clone()
            for name in self.changing
            for own in [self.values[name]]
        }
        known = {name: value for name, value in given.items() if name in self.originals}
        with (
            evaluation(modules.values()) if self.evaluating else nullcontext(),
            nullcontext() if all(one.training for one in self.recurrent) else without_cudnn(),
            # The user's `torch.zeros(n)` must be where we have put the parameters.
            nullcontext() if self.device == CPU else Defaulting(self.device),
            without_recomputing(),
            self.reaching(tensors := self.values | known | self.buffers),
        ):
            yield tensors

    def each_sample(
        self, key: str, work: Work, inputs: Sequence[Tensor], reading: Reading
    ) -> Sequence[Tensor]:
        """`work` on each slice of the inputs' first axis, with copies of the buffers for each."""

        def one(own: Tensors, *rows: Tensor) -> Sequence[Tensor]:
            with reading(own) if own else nullcontext():
                return work(*rows)

        count, name = len(inputs[0]), ("samples", key)
        if count > 1 and name not in self._looping:
            before = random_state(inputs[0])
            each = {k: one.expand(count, *one.shape).clone() for k, one in self.buffers.items()}
            if found := _vmapped(one, each, *inputs, randomness="different"):
                return found
            set_random_state(inputs[0], before)
        results = [work(*rows) for rows in zip(*inputs, strict=True)]
        if count > 1:  # only now is it sure that this vmap was at fault, and not an outer one
            self._looping.add(name)
        return stacked(results)

    def each_replicate(
        self, key: object, work: Work, own: Tensors, inputs: Sequence[Tensor], stack: bool
    ) -> Sequence[Tensor]:
        """`work(parameters, *inputs)` on each slice of the first axis. The last input is noise."""
        # vmap splits some fused operations into slow ones, so a few large replicates use a loop.
        r, rows_in_one = len(inputs[0]), inputs[-1].shape[1:-1].numel()
        if r > (1 if stack or rows_in_one < 128 else 32) and self.vmap and key not in self._looping:
            if found := _vmapped(work, own, *inputs):
                return found
            self._looping.add(key)
        results, each = [], {name: value.unbind() for name, value in own.items()}
        for i, rows in enumerate(zip(*inputs, strict=True)):
            call = partial(work, {name: each[name][i] for name in each}, *rows)
            results.append(self._repeatably(key, call, rows[-1]))
        return stacked(results)

    def _repeatably(self, key: object, call: Work, eps: Tensor) -> Sequence[Tensor]:
        """Call, and if that draws random numbers, call again under a seed made from eps.

        Making the seed waits for the device, so work that draws nothing does without.
        """
        if key not in self._drawing:
            with generators_kept(eps) as before:
                found = call()
                if all(map(torch.equal, random_state(eps), before)):
                    return found
            self._drawing.add(key)
        with seeded(eps, "p" if key == "p" else ""):  # q's pass has the same noise
            return call()


def _vmapped(work: Work, *inputs: Any, randomness: str = "error") -> Sequence[Tensor]:
    """Empty if vmap refuses, as it does branches on values. A loop then raises any real mistake."""
    try:
        return tuple(torch.vmap(work, randomness=randomness)(*inputs))
    except (RuntimeError, UserError) as error:
        if torch.OutOfMemoryError in (type(error), type(error.__context__)):
            raise
        return ()


class PaddingSeen(TorchFunctionMode):
    """Notes an embedding with a `padding_idx`, which vmap heeds in the first replicate alone."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.seen |= func is embedding and kwargs.get("padding_idx") is not None
        return func(*args, **kwargs)
