"""Running a user's modules on other tensors, and leaving the modules as they were."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.utils import checkpoint

Tensors = dict[str, Tensor]  # by the name of a parameter or a buffer
Slot = tuple[dict[str, Any], str]  # a module's table of parameters or of buffers, and a key in it


def own_tensors(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(recurse=False), *module.buffers(recurse=False)]


def slots_of(model: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, list[Slot]]:
    """Every place in which the model holds each tensor. A tied weight has several."""
    found: dict[int, list[Slot]] = {}
    tables: list[Any] = [one for m in model.modules() for one in (m._parameters, m._buffers)]
    for table in tables:
        for key, value in table.items():
            found.setdefault(id(value), []).append((table, key))
    return {name: found[id(value)] for name, value in tensors.items()}


@contextmanager
def substituted(slots: Mapping[str, list[Slot]], tensors: Mapping[str, Tensor]) -> Iterator[None]:
    """PyTorch's `functional_call` does this too, but loses a layer that has two names."""
    places = [(*slot, value) for name, value in tensors.items() for slot in slots[name]]
    before = [(table, key, table[key]) for table, key, _ in places]
    try:
        for table, key, value in places:
            table[key] = value
        yield
    finally:
        for table, key, value in before:
            table[key] = value


@contextmanager
def attributes_kept(objects: Iterable[Any]) -> Iterator[None]:
    """Put back what a run assigns or appends, such as a flow's cache, a hook or a list of KLs."""
    tables = [vars(one) for one in objects]
    held = [one for table in tables for one in table.values() if isinstance(one, dict | list | set)]
    before = [(one, copy(one)) for one in (*tables, *held)]
    try:
        yield
    finally:
        for container, content in before:
            if container or content:
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(content)


@contextmanager
def values_kept(tensors: Iterable[Tensor]) -> Iterator[None]:
    before = [(one, one.detach().clone()) for one in tensors]
    try:
        yield
    finally:
        for tensor, value in before:
            if not same(tensor, value):
                tensor.data.copy_(value)  # unseen by a graph of the caller's that has saved it


@contextmanager
def modules_kept(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Their attributes, with the values of those that are tensors. A lazy layer may take shape."""
    made = [one for one in modules if not any(map(is_lazy, own_tensors(one)))]
    plain = (one for module in made for one in vars(module).values() if type(one) is Tensor)
    with attributes_kept(made), values_kept(plain):
        yield


def same(first: Tensor, second: Tensor) -> bool:
    first, second = first.to_dense(), second.to_dense()
    return first.shape == second.shape and bool(((first == second) | (first != first)).all())


def stacked(rows: Iterable[Sequence[Tensor]], axis: int = 0) -> list[Tensor]:
    """`torch.stack` on each column, but with no copy for a single row, as in a training step."""
    columns = zip(*rows, strict=True)
    return [torch.stack(one, axis) if one[1:] else one[0].unsqueeze(axis) for one in columns]


def gradient_hooks(parameter: Tensor) -> dict[int, Callable[[Tensor], Tensor | None]]:
    """What `register_hook` has added. Autograd reads this very table."""
    return parameter._backward_hooks or {}


@contextmanager
def without_hooks(parameters: Iterable[Tensor]) -> Iterator[None]:
    """A parameter's hooks are meant for the caller's backward pass, and not for one of ours."""
    before = [(hooks, dict(hooks)) for hooks in map(gradient_hooks, parameters) if hooks]
    try:
        for hooks, _ in before:
            hooks.clear()
        yield
    finally:
        for hooks, content in before:
            hooks.update(content)


@contextmanager
def _set(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


class _NotReentrant:
    @staticmethod
    def apply(function: Callable[..., Any], same_noise: bool, *inputs: Any) -> Any:
        return checkpoint.checkpoint(
            function, *inputs, use_reentrant=False, preserve_rng_state=same_noise
        )


def without_reentry() -> AbstractContextManager[None]:
    """Give `torch.utils.checkpoint` its newer form.

    The older one refuses `autograd.grad`, and trains nothing behind a z that has no gradient.
    """
    return _set(checkpoint, "CheckpointFunction", _NotReentrant)


def _no_recording(*_: Any, **__: Any) -> Iterator[None]:
    yield


@contextmanager
def without_recomputing() -> Iterator[None]:
    """Make `torch.utils.checkpoint` a plain call.

    It runs its layers again in the backward pass, when they hold the model's own tensors again and
    not ours. PyTorch has no switch for it. If these names change, the model's check refuses it.
    """
    with (
        without_reentry(),
        _set(checkpoint, "_checkpoint_without_reentrant_generator", _no_recording),
    ):
        yield


@contextmanager
def evaluation(modules: Iterable[nn.Module]) -> Iterator[None]:
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN refuses the backward pass of a recurrent layer that is in evaluation mode."""
    with _set(torch.backends.cudnn, "enabled", False):
        yield
