"""Noting a PyTorch model's operations, for checks/nans.py."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from snrbench.backends.checks.nans import Operation, first_nan, operation
from snrbench.core.models import Array


def _reals(values: Any) -> list[Tensor]:
    return [
        one for one in tree_leaves(values) if isinstance(one, Tensor) and one.is_floating_point()
    ]


class Noted(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._operations: list[Operation] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "").strip("_")
        if (outputs := _reals(result)) and "empty" not in name:
            self._operations.append(operation(name, _reals([args, kwargs]), outputs))
        return result

    def first_nan(self, total: Tensor) -> str:
        return first_nan(self._operations, total, _values, _pull)


def _values(one: Tensor) -> Array:
    return one.detach().to_dense().double().cpu().numpy()


def _pull(outputs: list[Tensor], inputs: list[Tensor], slopes: Any) -> list[Tensor | None]:
    moving = [one for one in inputs if one.requires_grad]
    found: dict[int, Any] = {}
    if moving and all(one.requires_grad for one in outputs):
        pulled = torch.autograd.grad(outputs, moving, slopes, retain_graph=True, allow_unused=True)
        found = dict(zip(map(id, moving), pulled, strict=True))
    return [found.get(id(one)) for one in inputs]
