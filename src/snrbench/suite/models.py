"""The models of examples/miwae.py and examples/item_response.py, as the suite fixes them.

Jobs load them as they would a user's. This file imports nothing of snrbench's, since what a
model's file imports goes into its jobs' digests.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal, StudentT
from torch.nn.functional import softplus


def _network(activation: type[nn.Module], *widths: int) -> nn.Module:
    layers = [one for pair in pairwise(widths) for one in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def _log_prior(z: Tensor) -> Tensor:
    return Normal(0.0, 1.0).log_prob(z).sum(-1)


class Miwae(nn.Module):
    """A Student's t likelihood on the values that aren't missing (Mattei and Frellsen, 2019)."""

    def __init__(self, features: int, hidden: int, latent: int):
        super().__init__()
        self.encoder = _network(nn.ReLU, features, hidden, hidden, 2 * latent)
        self.decoder = _network(nn.ReLU, latent, hidden, hidden, 3 * features)

    def q(self, x: Tensor) -> Normal:
        loc, scale = self.encoder(x.nan_to_num()).chunk(2, -1)
        return Normal(loc, softplus(scale))

    def log_joint(self, x: Tensor, z: Tensor) -> Tensor:
        loc, scale, freedom = self.decoder(z).chunk(3, -1)
        likelihood = StudentT(softplus(freedom) + 3, loc, softplus(scale) + 1e-3)
        return _log_prior(z) + (likelihood.log_prob(x.nan_to_num()) * ~x.isnan()).sum(-1)


class ItemResponse(nn.Module):
    """Each item has a slope and a difficulty, and each person one ability."""

    def __init__(self, items: int):
        super().__init__()
        self.slope = nn.Parameter(torch.ones(items))
        self.difficulty = nn.Parameter(torch.zeros(items))
        self.encoder = _network(nn.Tanh, 2 * items, 16, 2)

    def q(self, x: dict[str, Tensor]) -> Normal:
        found = self.encoder(torch.cat([x["right"], x["asked"]], -1).to(self.slope.dtype))
        return Normal(found[..., :1], found[..., 1:].exp())

    def log_joint(self, x: dict[str, Tensor], ability: Tensor) -> Tensor:
        answer = Bernoulli(logits=self.slope * (ability - self.difficulty))
        each = answer.log_prob(x["right"].to(ability.dtype))
        return _log_prior(ability) + (each * x["asked"]).sum(-1)
