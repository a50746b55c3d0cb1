"""Running code on other tensors than those that it holds."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

# These attributes tell a parameter's identity, and not its value.
_UNCHANGED = {"_cdata", "requires_grad", "grad", "is_leaf"}


class Swapped(TorchFunctionMode):
    """Gives every operation the second tensor of a pair in place of the first.

    `functional_call` needs one module that holds them all, which a Pyro program doesn't have.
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
