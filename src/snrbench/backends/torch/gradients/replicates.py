"""Running a function of the model for many replicates, each with its own parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import embedding
from torch.overrides import TorchFunctionMode

from snrbench.backends.torch.gradients.network import Tensors
from snrbench.backends.torch.models.adapter import Densities
from snrbench.backends.torch.models.latents import generators_kept, random_state, seeded, validating
from snrbench.core.errors import UserError

T = TypeVar("T")


def stacked(parts: Sequence[Tensor], axis: int) -> Tensor:
    """`torch.stack`, but with no copy for a single part, as in a training step."""
    return parts[0].unsqueeze(axis) if len(parts) == 1 else torch.stack(list(parts), axis)


class PaddingSeen(TorchFunctionMode):
    """Notes an embedding with a `padding_idx`, which vmap heeds in the first replicate alone."""

    seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.seen |= func is embedding and kwargs.get("padding_idx") is not None
        return func(*args, **kwargs)


class Runner:
    """Applies a function to a model that has the given parameters."""

    def __init__(
        self,
        bind: Callable[[Callable[[Densities], Any], Tensors], Any],
        vmap: bool = True,
        hooks: Sequence[tuple[str, Callable[[Tensor], Tensor | None]]] = (),
    ):
        """`hooks` are those on the parameters' gradients, each with its parameter's name."""
        self.bind, self._vmap, self.hooks = bind, vmap, hooks
        self._batchable: dict[object, bool] = {}
        self._drawing: set[object] = set()

    def over_replicates(
        self,
        key: object,
        work: Callable[..., Sequence[Tensor]],
        own: Tensors,
        *inputs: Tensor,
        fixed: Tensors | None = None,
        stack: bool = False,
    ) -> Sequence[Tensor]:
        """`work(model, *inputs)` for each replicate. Every tensor has a first axis of those.

        The last input is the noise. `key` names the work. The replicates share what is `fixed`.
        """

        def one(parameters: Tensors, *rows: Tensor) -> tuple[Tensor, ...]:
            return tuple(self.bind(lambda model: work(model, *rows), parameters | (fixed or {})))

        # vmap splits some fused operations into slow ones, so a few large replicates use a loop.
        r, rows_in_one = len(inputs[0]), inputs[-1].shape[1:-1].numel()
        with validating(False):
            if r > (1 if stack or rows_in_one < 128 else 32) and self._batchable.get(
                key, self._vmap
            ):
                # vmap refuses random numbers, branches on values, and some operations. A real
                # mistake is raised again below.
                try:
                    return tuple(torch.vmap(one)(own, *inputs))
                except (RuntimeError, UserError) as error:
                    if torch.OutOfMemoryError in (type(error), type(error.__context__)):
                        raise
                self._batchable[key] = False
            results, each = [], {name: value.unbind() for name, value in own.items()}
            for i, rows in enumerate(zip(*inputs, strict=True)):
                call = partial(one, {name: each[name][i] for name in each}, *rows)
                results.append(self._repeatably(key, call, rows[-1]))
        return [stacked(parts, 0) for parts in zip(*results, strict=True)]

    def _repeatably(self, key: object, call: Callable[[], T], eps: Tensor) -> T:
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
