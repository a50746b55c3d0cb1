"""How often `snrbench.evaluate` calls a wrong log p(x) settled, and what a call costs.

    python -m benchmarks.likelihood [PROBLEMS]

Each problem is a linear Gaussian model with 32 points, and a q of its own.
"""

import math
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch

import snrbench
from benchmarks.race import Work, duration, gigabytes, race, table

Linear = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "linear.py"))["Linear"]
TOLERANCE = 0.1


def errors(seed: int) -> list[tuple[bool, float, float]]:
    """With no K and with 5000: whether it is settled, its error, and its Monte Carlo error."""
    random = np.random.default_rng(seed)
    model = Linear(
        latents=int(random.choice([2, 5, 10, 20])),
        shared=random.choice([0, 0.5, 0.9]),
        shift=random.choice([0, 0, 0.3, 1]),
        width=random.choice([1, 1, 0.7, 1.4]),
        perfect=seed % 20 == 0,
        seed=seed,
    )
    x, exact = model.simulated(32)
    each = (snrbench.evaluate(model, x, K, TOLERANCE, seed=seed) for K in (None, 5000))
    return [
        (bool(one.converged), float(one.log_p - exact.mean()), float(one.log_p - one.log_p_low))
        for one in each
    ]


def calibration(problems: int) -> str:
    found, rows = np.array([errors(seed) for seed in range(problems)]), []
    for name, (settled, error, half) in zip(
        ("none", "5000"), found.transpose(1, 2, 0), strict=True
    ):
        settled, off = settled > 0, abs(error) > TOLERANCE + half
        counts = (problems, off.sum(), settled.sum(), (off & settled).sum())
        worst = (abs(error).max(), abs(error[settled]).max(initial=0))
        rows.append([name, *map(str, counts), *(f"{one:.2f}" for one in worst)])
    header = ["K", "problems", "off", "settled", "off and settled", "worst", "worst settled"]
    return table(header, rows)


class Vae(torch.nn.Module):
    def __init__(self, latent: int = 50):
        super().__init__()
        layer, relu = torch.nn.Linear, torch.nn.ReLU()
        self.encoder = torch.nn.Sequential(layer(784, 400), relu, layer(400, 2 * latent))
        self.decoder = torch.nn.Sequential(layer(latent, 400), relu, layer(400, 784))

    def q(self, x: torch.Tensor) -> torch.distributions.Normal:
        loc, log_scale = self.encoder(x).chunk(2, -1)
        return torch.distributions.Normal(loc, log_scale.exp())

    def p_z(self, x: torch.Tensor) -> torch.distributions.Normal:
        return torch.distributions.Normal(0.0, 1.0)

    def p_x(self, x: torch.Tensor, z: torch.Tensor) -> torch.distributions.Bernoulli:
        return torch.distributions.Bernoulli(logits=self.decoder(z))


@torch.no_grad()
def by_hand(model: Vae, x: torch.Tensor, K: int) -> list[float]:
    """One point at a time, with all of its samples at once."""
    found = []
    for row in x:
        z = (q := model.q(row)).sample((K,))
        log_p = model.p_x(row, z).log_prob(row).sum(1) + model.p_z(row).log_prob(z).sum(1)
        found.append(float((log_p - q.log_prob(z).sum(1)).logsumexp(0)) - math.log(K))
    return found


def contender(ours: bool, points: int, K: int) -> Work:
    torch.manual_seed(0)
    return Work(
        partial(snrbench.evaluate if ours else by_hand, Vae(), torch.rand(points, 784).round(), K)
    )


def cost() -> str:
    rows = []
    for points, K, names in ((100, 5000, (False, True)), (1, 1_000_000, (True,))):
        found = race({str(one): partial(contender, one, points, K) for one in names}, 3, False)
        for name, timing in found.items():
            by = "`evaluate`" if name == "True" else "by hand"
            rows.append([str(points), f"{K:,}", by, duration(timing.seconds), gigabytes(timing)])
    return table(["points", "K", "", "time", "memory"], rows)


if __name__ == "__main__":
    print(calibration(int(sys.argv[1]) if sys.argv[1:] else 120), cost(), sep="\n\n")
