"""A user's models in PyTorch. own_models_tfp.py has the same ones."""

import math

import torch
from torch import nn
from torch.distributions import (
    Bernoulli,
    Categorical,
    Gamma,
    Independent,
    Laplace,
    LogNormal,
    MultivariateNormal,
    Normal,
)


class Linear(nn.Module):
    """The built-in Gaussian model, so its exact values are known."""

    def __init__(self, features=3, variance=0.6):
        super().__init__()
        self.mu = nn.Parameter(torch.randn(features) / 3)
        self.A = nn.Parameter(torch.eye(features) / 2)
        self.b = nn.Parameter(torch.randn(features) / 3)
        self.scale = variance**0.5

    def q(self, x):
        return Normal(x @ self.A.T + self.b, self.scale)

    def log_joint(self, x, z):
        return (Normal(self.mu, 1).log_prob(z) + Normal(z, 1).log_prob(x)).sum(1)

    def theta(self):
        return [self.mu]

    def phi(self):
        return [self.A, self.b]


class Walled(Linear):
    """Has no density where the first unit is negative, and a NaN gradient there."""

    def log_joint(self, x, z):
        wall = (z[:, 0] * self.mu[0].exp()).sqrt().log()
        return torch.where(z[:, 0] > 0, super().log_joint(x, z) + wall, -math.inf)


class Layered(Linear):
    """A tuple of latents of several distributions, of which the last depends on the first."""

    def q(self, x):
        loc = x @ self.A.T + self.b
        tril = torch.eye(x.shape[1], dtype=x.dtype) + self.A.tril(-1)
        return (
            MultivariateNormal(loc, scale_tril=tril),
            Independent(LogNormal(loc / 4, 0.5), 1),
            lambda first, second: Laplace(2 * first[:, 0] + self.b[0], self.b[1].exp()),
        )

    def log_joint(self, x, z):
        first, second, third = z
        return super().log_joint(x, first) - second.sum(1) - (third - self.mu[1]) ** 2


class Switched(Linear):
    """Discrete and continuous latents together."""

    def q(self, x):
        loc = x @ self.A.T + self.b
        return Categorical(logits=loc), Bernoulli(logits=loc), Normal(loc, 1)

    def log_joint(self, x, z):
        index, bits, real = z
        return super().log_joint(x, real + bits) + self.mu.log_softmax(0)[index]


class Rates(Linear):
    """q draws its own samples. The posterior of each rate is Gamma(3, 1 + e^μ·x²)."""

    def q(self, x):
        return Gamma(3 * self.b.exp(), 1 + (x @ self.A.T) ** 2)

    def log_joint(self, x, z):
        return (2 * z.log() - z * (1 + self.mu.exp() * x**2)).sum(1)
