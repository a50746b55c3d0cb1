"""A two-parameter item-response model, on simulated answers.

After the study of item_response.yaml, `python item_response.py STUDY` checks each run's
log-likelihood by quadrature.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from torch import nn
from torch.distributions import Bernoulli, Normal

ITEMS = 12


def answers() -> dict:
    """1000 people to train on and 300 to test on. Each was asked four fifths of the items."""
    random = np.random.default_rng(0)
    slope, difficulty = random.uniform(0.7, 2, ITEMS), np.linspace(-1.5, 1.5, ITEMS)

    def people(count: int) -> dict:
        logits = slope * (random.normal(size=(count, 1)) - difficulty)
        asked = random.random(logits.shape) < 0.8
        return {"right": asked & (random.logistic(size=logits.shape) < logits), "asked": asked}

    return {"train": people(1000), "test": people(300)}


class ItemResponse(nn.Module):
    def __init__(self):
        super().__init__()
        self.slope = nn.Parameter(torch.ones(ITEMS))
        self.difficulty = nn.Parameter(torch.zeros(ITEMS))
        self.encoder = nn.Sequential(nn.Linear(2 * ITEMS, 16), nn.Tanh(), nn.Linear(16, 2))

    def q(self, x):
        flags = torch.cat([x["right"], x["asked"]], 1).to(self.slope.dtype)
        loc, log_scale = self.encoder(flags).chunk(2, 1)
        return Normal(loc, log_scale.exp())

    def log_joint(self, x, ability):
        logits = self.slope * (ability - self.difficulty)
        each = Bernoulli(logits=logits).log_prob(x["right"].to(logits.dtype)) * x["asked"]
        return Normal(0.0, 1.0).log_prob(ability).sum(1) + each.sum(1)


def by_quadrature(checkpoint: Path) -> float:
    """The test set's mean log p(x), by Gauss–Hermite quadrature over the ability."""
    stored, test = xr.load_dataset(checkpoint), answers()["test"]
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    logits = stored.slope.values * (nodes[:, None, None] - stored.difficulty.values)
    each = -np.logaddexp(0, np.where(test["right"], -logits, logits)) * test["asked"]
    return float(np.log(weights @ np.exp(each.sum(-1)) / weights.sum()).mean())


if __name__ == "__main__":
    study = Path(sys.argv[1])
    training = xr.load_dataset(study / "results/answers/training.nc")
    for (_, run, _), row in training[["log_likelihood", "checkpoint"]].to_dataframe().iterrows():
        exact = by_quadrature(study / row.checkpoint)
        print(f"{run}: {row.log_likelihood:.4f} by sampling, and {exact:.4f} by quadrature")
