"""A model's log weights and latents at given parameters, for scoring it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snrbench.backends.auditing import Relaxed, Rescaled
from snrbench.backends.torch.device import full_precision
from snrbench.backends.torch.gradients.parts import TorchParts
from snrbench.backends.torch.gradients.paths import forward
from snrbench.backends.torch.models.adapter import Asked
from snrbench.backends.torch.models.latents import validating
from snrbench.backends.torch.models.module import adapter_of
from snrbench.backends.torch.seeds import seeded
from snrbench.core.models import Array, Model, Parameters


class TorchScorer:
    def __init__(self, tensor: Callable[[Array], Tensor], model: Model):
        self.tensor, self.model = tensor, model
        self.parameters: dict[str, Tensor] = {}

    def load(self, parameters: Parameters) -> None:
        self.parameters = {name: self.tensor(value) for name, value in parameters.items()}

    @torch.inference_mode()
    @full_precision()
    def log_weights(self, x: Tensor, eps: Tensor) -> Array:
        return forward(self.model, self.parameters, x, eps, True).log_w.cpu().numpy()

    @torch.inference_mode()
    @full_precision()
    def posterior_means(self, x: Tensor, eps: Tensor) -> Array:
        locs = forward(self.model, self.parameters, x, eps, True).locs
        return torch.cat([loc.expand(*eps.shape[:3], -1) for loc in locs], -1).cpu().numpy()

    @contextmanager
    def _adapter(self, eps: Tensor, gradients: bool = False) -> Iterator[Any]:
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(gradients),
            full_precision(),
            validating(False),
            seeded(eps),
            (adapter := adapter_of(self.model)).holding(self.parameters),
        ):
            yield adapter

    def slopes(self, x: Tensor, eps: Tensor) -> tuple[Array, Array]:
        with self._adapter(eps, gradients=True) as adapter:
            noise = eps[0].clone().requires_grad_()
            q, p = adapter.weigh(x, noise, Asked(eps[0], score=False))
            log_w, slope = p.log_p.double() - q.log_q, torch.zeros_like(noise)
            if log_w.requires_grad:
                (slope,) = torch.autograd.grad(log_w.sum(), noise, materialize_grads=True)
        return log_w.detach().view(-1, len(x)).T.cpu().numpy(), slope.cpu().numpy()

    def unit_kl(self, x: Tensor, eps: Tensor) -> Array:
        with self._adapter(eps) as adapter:
            return np.asarray(adapter.unit_kl(x, eps[0]).double().cpu())

    def pictures(self, x: Tensor, eps: Tensor) -> Array:
        with self._adapter(eps) as adapter:
            return np.asarray(adapter.pictures(x, eps).double().cpu())

    def parts(
        self, x: Tensor, eps: Tensor, kept: dict[str, Array], change: Rescaled | Relaxed | None
    ) -> TorchParts:
        for name in kept:
            self.parameters[name].requires_grad_()
        with self._adapter(eps, gradients=bool(kept)) as adapter:
            return TorchParts(adapter, self.parameters, x, eps, kept, change)
