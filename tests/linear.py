"""Linear Gaussian models, whose log p(x) is known, with a q that is as poor as one asks."""

import numpy as np
import torch
from torch import nn
from torch.distributions import MultivariateNormal, Normal


class Linear(nn.Module):
    """x = Wz + ε. `shared` is what W's columns have in common, which correlates the posterior.

    q is the best factorised one, with its means moved by `shift` of its standard deviations, and
    those then multiplied by `width`. With `perfect`, it is the posterior.
    """

    def __init__(self, latents=3, shared=0.0, shift=0.0, width=1.0, perfect=False, seed=0):
        super().__init__()
        self.random, features = np.random.default_rng(seed), 2 * latents
        own, common = (self.random.normal(size=(features, n)) for n in (latents, 1))
        W = ((1 - shared) ** 0.5 * own + shared**0.5 * common) * 2 / features**0.5
        self.W, precision = nn.Parameter(torch.tensor(W)), np.eye(latents) + W.T @ W
        covariance, scale = np.linalg.inv(precision), np.diag(precision) ** -0.5
        self.A = nn.Parameter(torch.tensor(W @ covariance))
        self.offset = torch.tensor(shift * scale * self.random.normal(size=latents))
        self.scale = torch.tensor(np.linalg.cholesky(covariance) if perfect else width * scale)

    def q(self, x):
        if self.scale.dim() == 2:
            return MultivariateNormal(x @ self.A, scale_tril=self.scale)
        return Normal(x @ self.A + self.offset, self.scale)

    def p_z(self, x):
        return Normal(torch.zeros_like(self.offset), 1)

    def p_x(self, x, z):
        return Normal(z @ self.W.T, 1)

    @torch.no_grad()
    def simulated(self, points):
        """The points, and each one's exact log p(x)."""
        features, latents = self.W.shape
        z, noise = (torch.tensor(self.random.normal(size=(points, n))) for n in (latents, features))
        x, covariance = z @ self.W.T + noise, self.W @ self.W.T + torch.eye(features)
        return x, MultivariateNormal(0 * x[0], covariance).log_prob(x).numpy()
