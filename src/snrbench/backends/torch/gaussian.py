"""The linear Gaussian model, whose per-sample terms are all affine in the noise.

With z = Ax + b + σε, and δ = Ax + b − (x + μ)/2 from the posterior's mean to that of q:

    G = (Ax + b − μ) + σε        P = −2δ + (1/σ − 2σ)ε        h = ε/σ

P and h are with respect to q's mean. Only weighted sums of ε are needed, so z is never formed.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import linear

from snrbench.architectures import Gaussian
from snrbench.backends.torch.linear import Kept, over_points, per_estimator, select


class GaussianDraw:
    def __init__(self, model: Gaussian, parameters: dict[str, Tensor], x: Tensor, eps: Tensor):
        self.x, self.eps, self.sigma = x, eps, math.sqrt(model.variance)
        # These are small differences of large terms, and cheap: there is one for each point.
        x, mu, A, b = (t.double() for t in (x, parameters["mu"], parameters["A"], parameters["b"]))
        loc = linear(x, A, b)
        self.locs = [loc.unsqueeze(-2)]
        self.from_prior = (loc - mu).to(eps.dtype)
        self.delta = (loc - (x + mu) / 2).to(eps.dtype)

        log_normaliser = model.latent / 2 * math.log(model.variance / (2 * math.pi))
        at_loc = log_normaliser - ((loc - mu).square() + (x - loc).square()).sum(-1) / 2
        along = torch.einsum("...sd,...d->...s", eps, self.delta)
        radius = torch.linalg.vector_norm(eps, dim=-1)
        varying = (0.5 - model.variance) * radius.square_() - 2 * self.sigma * along
        self.log_w = varying.contiguous().double() + at_loc[..., None]

    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> dict[str, Tensor]:
        sigma, eps = self.sigma, self.eps
        mu = a.sum(-1) @ self.from_prior + sigma * (a.flatten(2) @ eps.flatten(1, 2))
        on_eps = (1 / sigma - 2 * sigma) * p + s / sigma
        loc = (on_eps.transpose(1, 2) @ eps).transpose(1, 2)
        loc = loc.addcmul_(p.sum(-1, keepdim=True), per_estimator(self.delta), value=-2)
        return {
            "mu": select(mu, kept.get("mu")),
            "A": over_points(loc, per_estimator(self.x), kept.get("A")),
            "b": select(loc.sum(2), kept.get("b")),
        }
