"""MIWAE (Mattei and Frellsen, 2019) on Iris, with half of its cells missing.

After the study of miwae.yaml, `python miwae.py STUDY` prints each run's imputation error.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import xarray as xr
from sklearn.datasets import load_iris
from torch import nn
from torch.distributions import Normal, StudentT
from torch.nn.functional import softplus

import snrbench


def complete() -> np.ndarray:
    x = load_iris().data
    return ((x - x.mean(0)) / x.std(0)).astype(np.float32)


def incomplete() -> np.ndarray:
    x = complete()
    x.flat[np.random.default_rng(0).permutation(x.size)[: x.size // 2]] = np.nan
    return x


def network(inputs: int, hidden: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, hidden), nn.Linear(hidden, hidden), nn.Linear(hidden, outputs)
    return nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])


class Miwae(nn.Module):
    def __init__(self, features: int = 4, hidden: int = 128):
        super().__init__()
        self.encoder, self.decoder = network(features, hidden, 2), network(1, hidden, 3 * features)

    def q(self, x):
        loc, scale = self.encoder(x.nan_to_num()).chunk(2, -1)
        return Normal(loc, softplus(scale))

    def likelihood(self, z):
        loc, scale, freedom = self.decoder(z).chunk(3, -1)
        return StudentT(softplus(freedom) + 3, loc, softplus(scale) + 1e-3)

    def log_joint(self, x, z):
        observed = self.likelihood(z).log_prob(x.nan_to_num()) * ~x.isnan()
        return Normal(0.0, 1.0).log_prob(z).sum(-1) + observed.sum(-1)


@torch.no_grad()
def imputation_error(checkpoint: Path, samples: int = 1000) -> float:
    """The mean squared error of each missing cell's posterior mean, by importance sampling."""
    model, x = snrbench.load_weights(Miwae(), checkpoint), torch.tensor(incomplete())
    torch.manual_seed(0)
    q = model.q(x)
    z = q.sample((samples,))
    weights = (model.log_joint(x, z) - q.log_prob(z).sum(-1)).softmax(0)
    imputed = (weights[..., None] * model.likelihood(z).loc).sum(0)
    return float((imputed - torch.tensor(complete()))[x.isnan()].square().mean())


if __name__ == "__main__":
    study = Path(sys.argv[1])
    checkpoints = xr.load_dataset(study / "results/miwae/training.nc").checkpoint.to_series()
    for (_, run, seed), path in checkpoints.items():
        print(f"{run}, seed {seed}: {imputation_error(study / path):.3f}")
    print("Mattei and Frellsen's notebook, with other missing cells: 0.40 to 0.48")
