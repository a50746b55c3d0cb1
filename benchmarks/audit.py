"""How often the audit is wrong about pythae's own losses and about ours, and what a call costs.

    python -m benchmarks.audit [SEEDS]

Each seed has its own model, batch and noise. pythae's models are its default networks, on 128 of
the digits, and every second one has trained for 100 steps. Ours are those of the tests.
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pythae import models
from sklearn.datasets import load_digits
from torch import distributions as td

import snrbench
from benchmarks.likelihood import Vae
from benchmarks.race import duration, seconds, table
from snrbench.measurement.audit.slips import SLIPS

LOSSES = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "losses.py"))
DIGITS = torch.tensor(load_digits().data / 16, dtype=torch.float32)
# A model's settings, what is asked, and the truth: its estimator, M, K, KL weight and verdict.
PYTHAE: dict[str, tuple[dict[str, Any], int | None, tuple[str, int, int, float, bool]]] = {
    "VAE": ({}, None, ("iwae", 1, 1, 1, False)),
    "BetaVAE": ({"beta": 4}, None, ("iwae", 1, 1, 4, True)),
    "IWAE": ({"number_samples": 5}, None, ("iwae", 1, 5, 1, False)),
    "MIWAE": ({"number_gradient_estimates": 2, "number_samples": 4}, 4, ("iwae", 4, 2, 1, True)),
    "CIWAE": ({"number_samples": 5, "beta": 0.3}, None, ("ciwae:beta=0.3", 1, 5, 1, True)),
    "VAMP": ({"number_components": 10}, None, ("iwae", 1, 1, 1, False)),
}


class Wrapped(torch.nn.Module):
    def __init__(self, name: str):
        super().__init__()
        settings = {"input_dim": (64,), "latent_dim": 8, "reconstruction_loss": "bce"}
        config = getattr(models, f"{name}Config")(**settings, **PYTHAE[name][0])
        self.theirs = getattr(models, name)(config)

    def q(self, x: torch.Tensor) -> td.Normal:
        found = self.theirs.encoder(x)
        return td.Normal(found.embedding, (found.log_covariance / 2).exp())

    def p_z(self, x: torch.Tensor) -> td.Distribution:
        if not isinstance(self.theirs, models.VAMP):
            return td.Normal(0.0, 1.0)
        parts = td.Independent(self.q(self.theirs.pseudo_inputs(self.theirs.idle_input)), 1)
        return td.MixtureSameFamily(td.Categorical(torch.ones(parts.batch_shape)), parts)

    def p_x(self, x: torch.Tensor, z: torch.Tensor) -> td.Bernoulli:
        return td.Bernoulli(self.theirs.decoder(z).reconstruction)


def their_loss(model: Wrapped, x: torch.Tensor) -> Any:
    return model.theirs({"data": x}).loss


def of_pythae(name: str, seed: int) -> list[bool]:
    torch.manual_seed(seed)
    model, (_, K, truth) = Wrapped(name), PYTHAE[name]
    optimiser = torch.optim.Adam(model.parameters())
    for _ in range(100 * (seed % 2)):
        optimiser.zero_grad()
        their_loss(model, batch()).backward()
        optimiser.step()
    found = snrbench.audit(model, batch(), their_loss, K, seed=seed, replicates=1000)
    numbers = (found[f"fitted_{key}"].item() for key in ("M", "K", "kl_weight"))
    named = (found.form.values[1], *numbers) == truth[:4]
    return ["biased" in found.verdict, named, any(found.slip.values)]


def batch() -> torch.Tensor:
    return DIGITS[torch.randperm(len(DIGITS))[:128]].bernoulli()


def of_ours(cases: dict[str, Callable[..., Any]], seed: int) -> list[bool]:
    name, loss = [*cases.items()][seed % len(cases)]
    K = 8 if name == "hidden" else None
    found = snrbench.audit(*LOSSES["small"](seed), loss, K, seed=seed, replicates=400)
    slips, truth = set(found.slip.values) - {""}, {name} & set(SLIPS)
    return [
        "biased" in found.verdict,
        bool(found.exact.all()) and slips == truth,
        bool(slips - truth),
    ]


def cost() -> str:
    def loss(model: Vae, x: torch.Tensor) -> torch.Tensor:
        kl = td.kl_divergence(q := model.q(x), model.p_z(x))
        return kl.sum() - model.p_x(x, q.rsample()).log_prob(x).sum()

    call = partial(snrbench.audit, Vae(20), torch.rand(128, 784).round(), loss)
    return f"A 784-400-20 VAE on 128 rows, in a first call: {duration(seconds(call))}"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(cost())
    seeds = int(sys.argv[1]) if sys.argv[1:] else 10
    right = {name: LOSSES[name] for name in ("textbook", "iwae", "miwae", "dreg", "surrogate")}
    trials = {f"pythae's {name}": (partial(of_pythae, name), seeds) for name in PYTHAE}
    trials["Right"] = partial(of_ours, right), 3 * seeds
    hidden = {"hidden": LOSSES["with_other_noise"](LOSSES["iwae"])}
    trials["Right, with hidden noise"] = partial(of_ours, hidden), seeds
    trials["With a known slip"] = partial(of_ours, LOSSES["SLIPPED"]), 3 * seeds
    print(table(["losses", "audits", "called biased", "named rightly", "given a wrong slip"], []))
    for label, (trial, count) in trials.items():
        totals = np.sum([trial(seed) for seed in range(count)], 0)
        print(f"| {label} | {count} | {' | '.join(map(str, totals))} |", flush=True)
