"""A user's `nn.Module`. It only ever runs on copies of its tensors, so it stays as it was."""

import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snrbench.backends.own_model import MOST_NOISE_UNITS, role_value, stored_name
from snrbench.backends.protocol import Facts
from snrbench.backends.torch.densities import Densities, infer, log_joint
from snrbench.backends.torch.latents import seeded, validating
from snrbench.backends.torch.network import Tensors
from snrbench.backends.torch.runner import Runner
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Parameters
from snrbench.plugins.calls import users_code

_IN_TRAINING = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)


class _Bound(nn.Module):
    """Lets `functional_call`, which only calls forward, reach the model's q and log_joint."""

    def __init__(self, model: nn.Module, shape: tuple[int, ...], kind: torch.dtype | None):
        super().__init__()
        self.model, self.shape, self.kind = model, shape, kind

    def forward(self, work: Callable[[Densities], Any]) -> Any:
        return work(self)

    def _call(self, method: str, x: Tensor, *z: Any) -> Any:
        with users_code(method, f"Its x has the shape {[len(x), *self.shape]}."):
            return getattr(self.model, method)(x.reshape(len(x), *self.shape).to(self.kind), *z)

    def q(self, x: Tensor) -> Any:
        return self._call("q", x)

    def log_joint(self, x: Tensor, z: Any) -> Any:
        return self._call("log_joint", x, z)


class TorchWrapped:
    def __init__(
        self,
        tensor: Callable[[Array], Tensor],
        model: Any,
        shape: tuple[int, ...],
        x: Array,
        kind: Any,
    ):
        if not isinstance(model, nn.Module):
            raise UserError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
        self.tensor, self.model, self._bound = tensor, model, _Bound(model, shape, kind)
        self._names = {
            stored_name(name): name for name, p in model.named_parameters() if p.requires_grad
        }
        self._copy_state()
        self.runner = Runner(self._bind)

    def _copy_state(self) -> None:
        like = self.tensor(np.zeros(()))
        self._state = {
            name: value.detach().to(like if value.is_floating_point() else like.device, copy=True)
            for name, value in (*self.model.named_parameters(), *self.model.named_buffers())
        }

    def _bind(self, work: Callable[[Densities], Any], parameters: Tensors) -> Any:
        state = self._state | {self._names[name]: value for name, value in parameters.items()}
        named = {f"model.{name}": value for name, value in state.items()}
        return torch.func.functional_call(self._bound, named, (work,))

    def parameters(self) -> Parameters:
        return {name: self._state[own].cpu().numpy() for name, own in self._names.items()}

    def members(self, role: str) -> set[str]:
        given = set(map(id, _tensors(role_value(self.model, role, nn.Module))))
        return {k for k, own in self._names.items() if id(self.model.get_parameter(own)) in given}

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

    def _infer(self, x: Array, parameters: Tensors, then: Callable[..., Any]) -> Any:
        points = self.tensor(x)
        # A sample's number of normals is not known yet, so each row repeats one value many times.
        eps = (
            torch.linspace(-1, 1, len(x)).to(points)[:, None, None].expand(-1, 1, MOST_NOISE_UNITS)
        )
        with validating(False), seeded(eps[:1, :, :1]):
            return self._bind(
                lambda model: then(model, points, infer(model, points, eps)), parameters
            )

    def sample(self, x: Array) -> list[Any]:
        return list(self._infer(x, {}, lambda model, points, found: found.z))

    def _at(self, x: Array, z: list[Tensor], parameters: Tensors) -> list[Tensor]:
        points = self.tensor(x)

        def work(model: Densities) -> list[Tensor]:
            found, log_q = model.q(points), points.new_zeros(())
            single = not isinstance(found, tuple | list)
            for i, layer in enumerate([found] if single else found):
                q = layer(*z[:i]) if callable(layer) else layer
                log_q = log_q + q.log_prob(z[i]).reshape(len(x), -1).sum(1)
            return [log_q, log_joint(model, points, z, single)]

        return list(self._bind(work, parameters))

    def densities(self, x: Array, z: list[Any]) -> list[Array]:
        with validating(False):
            return [values.detach().cpu().numpy() for values in self._at(x, z, {})]

    def _leaves(self) -> Tensors:
        return {k: self._state[own].detach().requires_grad_() for k, own in self._names.items()}

    def reached(self, x: Array, z: list[Any]) -> list[set[str]]:
        leaves, found = self._leaves(), []
        with validating(False):
            densities = self._at(x, z, leaves)
        for values in densities:
            slopes = (
                torch.autograd.grad(
                    values.sum(), [*leaves.values()], allow_unused=True, retain_graph=True
                )
                if values.requires_grad
                else ()
            )
            found.append({k for k, slope in zip(leaves, slopes, strict=False) if slope is not None})
        return found

    def suspects(self) -> list[str]:
        return [
            f"{name} ({type(layer).__name__})"
            for name, layer in self.model.named_modules()
            if layer.training and isinstance(layer, _IN_TRAINING)
        ]

    def complaint(self, x: Array, z: list[Any]) -> str:
        try:
            with validating(True):
                self._at(x, z, {})
        except ValueError as error:
            return str(error).partition(", but found")[0]
        return ""

    def facts(self, x: Array) -> Facts:
        def run(rows: Array) -> tuple[int, Any]:
            saved: list[int] = []

            def note(value: Tensor) -> Tensor:
                saved.append(value.numel())
                return value

            def both(model: Densities, points: Tensor, found: Any) -> Any:
                log_joint(model, points, found.z, found.single)
                return found.sampler

            with torch.autograd.graph.saved_tensors_hooks(note, lambda value: value):
                sampler = self._infer(rows, self._leaves(), both)
            return sum(saved), sampler

        (fewer, _), (all_rows, sampler) = run(x[:-1]), run(x)
        # Autograd saves most activations twice.
        return Facts(sampler.used, max((all_rows - fewer) // 2, x.shape[1]), sampler.discrete)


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
