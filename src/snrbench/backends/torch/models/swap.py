"""Running code on other tensors than those that it holds."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# These attributes tell a parameter's identity, and not its value.
_UNCHANGED = {"_cdata", "requires_grad", "grad", "is_leaf"}


class Swapped(TorchFunctionMode):
    """Gives every operation the second tensor of a pair in place of the first.

    `substituted` needs a module that holds each, which a Pyro program doesn't have.
    """

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]]):
        super().__init__()
        self._by_id = {id(own): other for own, other in pairs}

    def _swapped(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._swapped, value))
        return self._by_id.get(id(value), value)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(getattr(func, "__self__", None), "__name__", "") in _UNCHANGED:
            return func(*args)
        keywords = {key: self._swapped(value) for key, value in (kwargs or {}).items()}
        return func(*self._swapped(args), **keywords)


class Captured(Swapped):
    """Finds the tensors that a model holds outside its parameters and buffers.

    `Normal(self.mean, 1)` in a constructor holds a parameter, or a view of one, which
    `substituted` doesn't replace. `Normal(zeros, 1)` holds a constant that `to` doesn't move.
    """

    def __init__(self, originals: Mapping[str, Tensor], copies: Mapping[str, Tensor], like: Tensor):
        super().__init__(())
        self._originals, self._copies, self._like = originals, copies, like
        self._made: list[Any] = []  # during this run. They are kept, so that no id is used again
        self._known: set[int] = set()
        # Each such tensor, and how to make what stands for it from the copies.
        self._found: list[tuple[Tensor, Callable[[Mapping[str, Tensor]], Tensor]]] = []

    def _swapped(self, value: Any) -> Any:
        if type(value) in (Tensor, nn.Parameter) and id(value) not in self._known:
            self._note(value)
            if make := self._stand_in(value):
                self._found.append((value, make))
                self._by_id[id(value)] = make(self._copies)
        return super()._swapped(value)

    @property
    def half_precision(self) -> bool:
        """Whether an operation gave 16-bit numbers."""
        made = (one for one in self._made if isinstance(one, Tensor) and id(one) not in self._by_id)
        return any(one.is_floating_point() and one.itemsize < 4 for one in made)

    def standing_in(self) -> Callable[[Mapping[str, Tensor]], AbstractContextManager[Any]]:
        """For later passes. Swapping slows every operation, so it's only done if needed."""
        if not (found := self._found):
            return nullcontext
        return lambda copies: Swapped((held, make(copies)) for held, make in found)

    def _note(self, value: Any) -> None:
        self._made.append(value)
        self._known.add(id(value))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        for value in tree_leaves(result):
            self._note(value)
        return result

    def _stand_in(self, held: Tensor) -> Callable[[Mapping[str, Tensor]], Tensor] | None:
        for name, own in self._originals.items():
            if held is own:
                return itemgetter(name)
            if (places := _places(held, own)) is not None:
                return partial(_view, name, places.to(self._like.device), held.requires_grad)
        # A matrix product, unlike a sum, refuses two dtypes.
        narrow = held.is_floating_point() and held.dim() and held.itemsize < self._like.itemsize
        fits = held.device == self._like.device and not narrow
        if fits or held.requires_grad or held.dtype == torch.uint8:
            return None  # a generator's state is bytes, and must stay on the host
        moved = held.to(self._like if held.is_floating_point() else self._like.device)
        return lambda _: moved


def _view(name: str, places: Tensor, moves: bool, tensors: Mapping[str, Tensor]) -> Tensor:
    return (tensors[name] if moves else tensors[name].detach()).flatten()[places]


def _places(view: Tensor, own: Tensor) -> Tensor | None:
    """Each entry's flat index in `own`, if `view` is a view of it."""
    if view.layout != torch.strided or own.layout != torch.strided or view.dtype != own.dtype:
        return None
    start = view.storage_offset() - own.storage_offset()
    reach = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
    inside = view.numel() and own.is_contiguous() and 0 <= start < own.numel() - reach
    if not inside or not torch._C._is_alias_of(view, own):  # type: ignore[attr-defined]
        return None
    return torch.arange(own.numel()).as_strided(view.shape, view.stride(), start)
