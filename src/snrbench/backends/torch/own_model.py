"""A user's `nn.Module`, with its members q and log_joint."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from copy import copy
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from snrbench.backends.own_model import METHODS_NEEDED, TRIAL_ROWS, role_value, stored_name
from snrbench.backends.torch.callers import state_of
from snrbench.backends.torch.densities import EachSample, Plain
from snrbench.backends.torch.network import Tensors
from snrbench.backends.torch.swap import Captured, Swapped
from snrbench.backends.torch.wrapped import TorchWrapped, log_weight_sum, slopes, unpacked
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Traits
from snrbench.data import Data
from snrbench.plugins.calls import users_code

T = TypeVar("T")


class _Caller(nn.Module):
    """Lets `functional_call`, which only calls forward, reach the model's q and log_joint."""

    def __init__(self, model: nn.Module):
        super().__init__()
        self.model = model

    def forward(self, call: Callable[[], Any]) -> Any:
        return call()


class Members(Plain):
    def __init__(
        self,
        model: nn.Module,
        layout: Layout,
        traits: Traits,
        buffers: Iterable[str],
        each_sample: EachSample,
    ):
        self.model, self.layout, self.has_rows = model, layout, bool(layout.fields)
        self.traits, self._buffers, self.each_sample = traits, set(buffers), each_sample

    def buffers(self) -> Tensors:
        # They are read from the model, which may have assigned new tensors to them.
        named = self.model.named_buffers(remove_duplicate=False)
        return {stored_name(k): value for k, value in named if stored_name(k) in self._buffers}

    def batch(self, x: Tensor) -> Any:
        return unpacked(self.layout, x)

    def _call(self, method: str, x: Tensor, *z: Any) -> Any:
        with users_code(method, self.layout):
            batch = [self.batch(x)] if self.has_rows else []
            return getattr(self.model, method)(*batch, *z)

    def q(self, x: Tensor) -> Any:
        return self._call("q", x)

    def log_joint(self, x: Tensor, z: Any) -> Any:
        return self._call("log_joint", x, z)


class WrappedModule(TorchWrapped):
    names = METHODS_NEEDED
    _captured: list[tuple[Tensor, Callable[[Mapping[str, Tensor]], Tensor]]]
    _finding: Captured | None

    def __init__(self, tensor: Callable[[Array], Tensor], model: Any, data: Data):
        if not isinstance(model, nn.Module):
            raise UserError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
        super().__init__(tensor, data.layout, data.trial_rows(TRIAL_ROWS))
        self.model, self._caller, self.modules = model, _Caller(model), dict(model.named_modules())
        tensors = [*model.named_parameters(), *model.named_buffers()]
        self.originals = state_of(model)
        self._paths = {stored_name(name): f"model.{name}" for name, _ in tensors}
        self.copy_state()

    def _using(self, tensors: Tensors, call: Callable[[], T]) -> T:
        def reaching_captured() -> T:
            # Swapping slows every operation, so only a model that needs it has it.
            pairs = [(held, make(self._state | tensors)) for held, make in self._captured]
            with self._finding or Swapped(pairs) if pairs or self._finding else nullcontext():
                return call()

        named = {self._paths[name]: value for name, value in tensors.items()}
        found: T = torch.func.functional_call(self._caller, named, (reaching_captured,))
        return found

    def _find_captured(self) -> None:
        copies = {name: value.clone() for name, value in self._state.items()}
        finding = Captured(self.originals, copies, self.tensor(np.zeros(())))
        self._captured, self._finding = [], finding
        try:
            self._run(self.x, {}, lambda *_: None)
        finally:
            self._captured, self._finding = finding.found, None

    def disagreements(self) -> list[str]:
        return super().disagreements() or self._unlike_the_untouched()

    def _unlike_the_untouched(self) -> list[str]:
        """Compare with the model on its own parameters, if those have our device and dtype."""
        own, leaves = {name: self.originals[name] for name in self._trained}, self._leaves()
        if any(
            (one.device, one.dtype) != (leaves[k].device, leaves[k].dtype) for k, one in own.items()
        ):
            return []
        untouched = copy(self)
        untouched._captured = []
        ours = slopes(self._run(self.x, leaves, log_weight_sum), leaves)
        theirs = slopes(untouched._run(self.x, own, log_weight_sum), own)
        size = max((np.nan_to_num(abs(one)).max(initial=0) for one in theirs.values()), default=0)
        return [
            name
            for name in own
            if not np.allclose(ours.get(name, 0), theirs.get(name, 0), 1e-3, 1e-4 * size, True)
        ]

    def _densities(self, buffers: Tensors, each_sample: EachSample) -> Members:
        return Members(self.model, self.layout, self._traits, buffers, each_sample)

    def members(self, role: str) -> set[str] | None:
        if (value := role_value(self.model, role, nn.Module)) is None:
            return None
        given = set(map(id, _tensors(value)))
        return {name for name in self._trained if id(self.originals[name]) in given}

    def load(self, weights: Path) -> None:
        if weights.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            state: Any = load_file(weights)
        else:
            try:
                state = torch.load(weights, "cpu", weights_only=True)
            except pickle.UnpicklingError:
                raise UserError(
                    f"{weights.name} holds more than tensors, so it is not loaded. Save it with "
                    "torch.save(model.state_dict(), path)"
                ) from None
        self.model.load_state_dict(state.get("state_dict", state))
        self.copy_state()


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, nn.Module):
        yield from value.parameters()
    elif isinstance(value, str):
        raise UserError(f"theta and phi must give parameters or modules, not the name {value!r}")
    else:
        for item in value:
            yield from _tensors(item)
