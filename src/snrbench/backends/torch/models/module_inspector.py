"""What the checks ask of a user's `nn.Module` in particular, and loading its weights."""

import pickle
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from snrbench.backends.own_model import TRIAL_ROWS, method_names, role_value
from snrbench.backends.torch.models.adapter import Asked
from snrbench.backends.torch.models.callers import state_of, tensor_like
from snrbench.backends.torch.models.copies import Copies
from snrbench.backends.torch.models.inspector import TorchInspector
from snrbench.backends.torch.models.latents import validating
from snrbench.backends.torch.models.module import ModuleAdapter
from snrbench.backends.torch.models.state import modules_kept
from snrbench.core.errors import UserError
from snrbench.core.models import Array
from snrbench.data import Data

_FIRST_BATCH = 128  # the most rows from which a layer may set its starting values


class ModuleInspector(TorchInspector):
    def __init__(self, tensor: Callable[[Array], Tensor], model: Any, data: Data):
        self.model, self.names = model, method_names(model)
        if not isinstance(model, nn.Module):
            raise UserError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
        x = data.trial_rows(TRIAL_ROWS)
        adapter = ModuleAdapter(
            model=model, layout=data.layout, modules=dict(model.named_modules())
        )
        if any(map(is_lazy, (*model.parameters(), *model.buffers()))):
            _shape_lazy_layers(adapter, torch.tensor(x).to(tensor_like(model, None)))
        first = data.trial_rows(min(max(len(data.train), TRIAL_ROWS), _FIRST_BATCH))
        super().__init__(tensor, adapter, state_of(model), x, first)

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
        self._copy_state()


def _shape_lazy_layers(adapter: ModuleAdapter, x: Tensor) -> None:
    """By a pass of the model itself, which may change nothing else."""
    own, eps = state_of(adapter.model), x.new_zeros(len(x), 1, 1)
    adapter = replace(adapter, copies=Copies(own, evaluating=True))
    with (
        torch.no_grad(),
        validating(False),
        modules_kept(adapter.modules.values()),
        adapter.holding({name: value.clone() for name, value in own.items()}),
    ):
        adapter.weigh(x, eps, Asked(eps, score=False))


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
