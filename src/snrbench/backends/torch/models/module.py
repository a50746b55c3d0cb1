"""A user's `nn.Module`, with its members q and log_joint."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from snrbench.backends.own_model import METHODS_NEEDED, TRIAL_ROWS, role_value, stored_name
from snrbench.backends.torch.gradients.network import Tensors
from snrbench.backends.torch.models.adapter import Asked, EachSample, Plain
from snrbench.backends.torch.models.callers import state_of, tensor_like
from snrbench.backends.torch.models.inspector import TorchInspector, unpacked
from snrbench.backends.torch.models.latents import validating
from snrbench.backends.torch.models.state import evaluation, modules_kept, slots_of, substituted
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Traits
from snrbench.data import Data
from snrbench.plugins.calls import users_code

_FIRST_BATCH = 128  # the most rows from which a layer may set its starting values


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


class ModuleInspector(TorchInspector):
    names = METHODS_NEEDED

    def __init__(self, tensor: Callable[[Array], Tensor], model: Any, data: Data):
        if not isinstance(model, nn.Module):
            raise UserError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
        super().__init__(tensor, data.layout, data.trial_rows(TRIAL_ROWS))
        self.first_batch = data.trial_rows(min(max(len(data.train), TRIAL_ROWS), _FIRST_BATCH))
        self.model, self.modules = model, dict(model.named_modules())
        if any(map(is_lazy, (*model.parameters(), *model.buffers()))):
            self._shape_lazy_layers()
        self.originals = state_of(model)
        self._slots = slots_of(model, self.originals)
        self.copy_state()

    def _shape_lazy_layers(self) -> None:
        """By a pass of the model itself, which may change nothing else."""
        like, modules = tensor_like(self.model, None), self.modules.values()
        x = torch.tensor(self.x).to(like)
        made = {name: value.clone() for name, value in state_of(self.model).items()}
        model, eps = self._densities({}, partial(self._each_sample, {})), x.new_zeros(len(x), 1, 1)
        with (
            torch.no_grad(),
            validating(False),
            evaluation(modules),
            modules_kept(modules),
            substituted(slots_of(self.model, state_of(self.model)), made),
        ):
            found = model.infer(x, eps, Asked(eps, score=False))
            model.log_p(x, found.z, found.single, eps)

    def _using(self, tensors: Tensors) -> AbstractContextManager[None]:
        return substituted(self._slots, tensors)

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
