"""A model and a batch, in the forms that a user's own code has them."""

import sys
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils._pytree import tree_leaves

from snrbench.backends.own_model import stored_name
from snrbench.backends.torch.device import is_on_host
from snrbench.core.batches import Layout, as_arrays, is_text, map_arrays
from snrbench.core.errors import UserError
from snrbench.core.models import Array


def unwrapped(model: Any) -> Any:
    """The model inside `DistributedDataParallel` and `torch.compile`."""
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    inner = getattr(model, "_modules", {}).get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def state_of(model: nn.Module) -> dict[str, Tensor]:
    tensors = chain(model.named_parameters(), model.named_buffers())
    return {stored_name(name): value for name, value in tensors if not is_lazy(value)}


def tensor_like(model: Any, x: Any) -> Tensor:
    """A tensor with the model's device and dtype. A Pyro function has those of its batch."""
    owners = (model, *(getattr(model, name, None) for name in ("guide", "model")))
    modules = (getattr(one, "__self__", one) for one in owners)
    own = chain.from_iterable(one.parameters() for one in modules if isinstance(one, nn.Module))
    given = (one for one in tree_leaves(x) if isinstance(one, Tensor))
    pyro = sys.modules.get("pyro")
    stored = (value for _, value in pyro.get_param_store().named_parameters()) if pyro else ()
    reals = (one for one in chain(own, given, stored) if one.is_floating_point())
    return next(reals, torch.empty(0))


def live_batch(x: Any, like: Tensor) -> Any:
    """x as tensors on `like`'s device, with real numbers in its dtype. They keep their graph."""
    if isinstance(x, Mapping):
        return {k: one if isinstance(one, str) else live_batch(one, like) for k, one in x.items()}
    if isinstance(x, Tensor):
        dtype = like.dtype if x.is_floating_point() else x.dtype
        return x.to(like.device, dtype, non_blocking=not like.is_cpu)
    if isinstance(x, tuple | list) and any(isinstance(one, Tensor | Mapping) for one in x):
        return getattr(type(x), "_make", tuple)(live_batch(one, like) for one in x)

    def converted(name: str, array: Any) -> Any:
        if is_text(array):
            return array.tolist()
        if array.dtype.kind not in "biuf":
            raise UserError(f"{name} holds {array.dtype} values, not real numbers")
        return live_batch(torch.tensor(array), like)

    return map_arrays(converted, as_arrays(x))


def has_missing(batch: Any) -> bool:
    """Whether it has a NaN. A GPU can't be asked without a wait."""
    tensors = (one.detach() for one in tree_leaves(batch) if isinstance(one, Tensor))
    return any(is_on_host(one) and one.sum().isnan() for one in tensors)


def unpacked(layout: Layout, x: Tensor) -> Any:
    return layout.unpack(
        x,
        lambda values, shape: values.reshape(shape).contiguous(),
        lambda values, dtype: values.to(getattr(torch, dtype)),
        _texts_at,
    )


def rows_of(batch: Any, rows: Tensor) -> Any:
    def some(_: str, values: Any) -> Any:
        if isinstance(values, Tensor):
            return values.index_select(0, rows)
        return _texts_at(np.array(values), rows)

    return map_arrays(some, batch)


def _texts_at(texts: Array, rows: Tensor) -> list[Any]:
    """As a list, which is how a DataLoader gives them."""
    return list(texts[rows.tolist()].tolist())
