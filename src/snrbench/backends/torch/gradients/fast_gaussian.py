"""The linear Gaussian model's fast path. Its per-sample terms are all affine in the noise.

With z = Ax + b + σε, and δ = Ax + b − (x + μ)/2 from the posterior's mean to that of q:

    G = (Ax + b − μ) + σε        P = −2δ + (1/σ − 2σ)ε        h = ε/σ

P and h are with respect to q's mean. Only weighted sums of ε are needed, so z is never formed.
"""

import math

import torch
from torch import Tensor

from snrbench.backends.torch.gradients.linear import (
    Kept,
    affine,
    over_points,
    per_estimator,
    select,
)
from snrbench.core.models import Gaussian


class GaussianPass:
    def __init__(self, model: Gaussian, parameters: dict[str, Tensor], x: Tensor, eps: Tensor):
        self.x, self.eps, self.sigma = x, eps, math.sqrt(model.variance)
        # These are small differences of large terms, so they take float64. There is one a point.
        x, mu, A, b = (t.double() for t in (x, parameters["mu"], parameters["A"], parameters["b"]))
        loc, mu = affine(x, A, b), mu.unsqueeze(-2)
        self.locs = [loc.unsqueeze(-2)]
        self.from_prior = (loc - mu).to(eps.dtype)
        self.delta = (loc - (x + mu) / 2).to(eps.dtype)

        log_normaliser = model.latent / 2 * math.log(model.variance / (2 * math.pi))
        at_loc = log_normaliser - ((loc - mu).square() + (x - loc).square()).sum(-1) / 2
        along = ((-2 * self.sigma * self.delta).unsqueeze(-2) @ eps.mT).squeeze(-2)
        radius = torch.linalg.vector_norm(eps, dim=-1)
        varying = along.addcmul_(radius, radius, value=0.5 - model.variance)
        self.log_w = varying.double().add_(at_loc[..., None])

    @staticmethod
    def sample_values(model: Gaussian, E: int, gathered: int) -> int:
        """How many values the pass holds for each sample."""
        return model.units + 2 * E

    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> dict[str, Tensor]:
        sigma, eps, (r, E, n, S) = self.sigma, self.eps, a.shape
        # One pass over the noise serves both roles.
        on_eps = a.new_empty((r, n, 2, E, S))
        for_mu, for_loc = on_eps.permute(2, 0, 3, 1, 4)
        for_mu.copy_(a)
        torch.add(s, p, alpha=1 - 2 * sigma**2, out=for_loc)
        mu, loc = (on_eps.flatten(2, 3) @ eps).transpose(1, 2).split(E, 1)
        mu = a.sum(-1) @ self.from_prior + sigma * mu.sum(2)
        loc = (loc / sigma).addcmul_(p.sum(-1, keepdim=True), per_estimator(self.delta), value=-2)
        return {
            "mu": select(mu, kept.get("mu")),
            "A": over_points(loc, per_estimator(self.x), kept.get("A")),
            "b": select(loc.sum(2), kept.get("b")),
        }
