"""The two models as a PyTorch user writes them. The baselines and the general path run these."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from snrbench.core.models import Gaussian, Vae
from snrbench.measurement.problem import Problem


def log_standard(z: Tensor) -> Tensor:
    return -(z.square().sum(-1) + z.shape[-1] * math.log(2 * math.pi)) / 2


class Model(nn.Module):
    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """q's mean and log scale."""
        raise NotImplementedError

    def q(self, x: Tensor) -> Normal:
        loc, log_scale = self.posterior(x)
        return Normal(loc, log_scale.exp(), validate_args=False)

    def forward(self, x: Tensor, eps: Tensor, held: bool | None = None) -> Any:
        """log w [n, K] for eps [n, K, L], with q's parameters `held` or not. By default, both."""
        loc, log_scale = (value[:, None] for value in self.posterior(x))
        scale = log_scale.exp()
        z = loc + scale * eps
        log_p = self.log_joint(x[:, None], z)

        def log_w(held: bool) -> Tensor:
            given = (loc.detach(), scale.detach()) if held else (loc, scale)
            return log_p - Normal(*given, validate_args=False).log_prob(z).sum(-1)

        return (log_w(False), log_w(True)) if held is None else log_w(held)


class LinearGaussian(Model):
    def __init__(self, model: Gaussian):
        super().__init__()
        self.mu, self.A, self.b = (nn.Parameter(torch.empty(s)) for s in model.shapes.values())
        self.log_scale = math.log(model.variance) / 2

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        loc = linear(x, self.A, self.b)
        return loc, torch.full_like(loc, self.log_scale)

    def log_joint(self, x: Tensor, z: Tensor) -> Tensor:
        return log_standard(z - self.mu) + log_standard(x - z)

    def theta(self) -> list[Tensor]:
        return [self.mu]

    def phi(self) -> list[Tensor]:
        return [self.A, self.b]


class Burda(Model):
    def __init__(self, model: Vae):
        super().__init__()
        self.encoder, self.decoder = nn.ModuleDict(), nn.ModuleDict()
        for name, shape in model.shapes.items():
            network, layer, kind = name.split(".")
            if kind == "weight":
                getattr(self, network)[layer] = nn.Linear(*shape[::-1])

    def posterior(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.encoder["1"](self.encoder["0"](x).tanh()).tanh()
        return self.encoder["loc"](hidden), self.encoder["log_scale"](hidden)

    def logits(self, z: Tensor) -> Tensor:
        return self.decoder["logits"](self.decoder["1"](self.decoder["0"](z).tanh()).tanh())

    def log_joint(self, x: Tensor, z: Tensor) -> Tensor:
        logits = self.logits(z)
        loss = binary_cross_entropy_with_logits(logits, x.expand_as(logits), reduction="none")
        return log_standard(z) - loss.sum(-1)

    def theta(self) -> nn.Module:
        return self.decoder

    def phi(self) -> nn.Module:
        return self.encoder


def module_for(problem: Problem, device: torch.device) -> Model:
    model = problem.model
    module = LinearGaussian(model) if isinstance(model, Gaussian) else Burda(model)
    module.load_state_dict({k: torch.tensor(value) for k, value in problem.parameters.items()})
    return module.to(device)
