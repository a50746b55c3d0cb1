"""A whole step with `snrbench.loss`, against a hand-written IWAE step, on a 784-400-50 VAE."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli, Normal

import snrbench
from benchmarks.race import Work, duration, race_here, ratio, table

K, STEPS, ROUNDS = 8, 10, 41


class Vae(nn.Module):
    """As people write one. Validation is off, which favours the hand-written step."""

    def __init__(self, bend: type[nn.Module] = nn.ReLU) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(784, 400), bend(), nn.Linear(400, 100))
        self.decoder = nn.Sequential(nn.Linear(50, 400), bend(), nn.Linear(400, 784))

    def q(self, x: Tensor) -> Normal:
        loc, log_scale = self.encoder(x).chunk(2, -1)
        return Normal(loc, log_scale.exp(), validate_args=False)

    def log_joint(self, x: Tensor, z: Tensor) -> Tensor:
        prior = Normal(0.0, 1.0, validate_args=False).log_prob(z).sum(-1)
        return prior + Bernoulli(logits=self.decoder(z), validate_args=False).log_prob(x).sum(-1)


def by_hand(model: Vae, x: Tensor) -> Tensor:
    q = model.q(x)
    z = q.rsample((K,))
    log_w = model.log_joint(x, z) - q.log_prob(z).sum(-1)
    return -(log_w.logsumexp(0) - math.log(K)).mean()


def steps(device: str, points: int, estimator: str | None) -> Work:
    torch.manual_seed(0)
    model, x = Vae().to(device), (torch.rand(points, 784) < 0.13).float().to(device)
    loss = partial(snrbench.loss, estimator=estimator, K=K) if estimator else by_hand
    optimiser = torch.optim.Adam(model.parameters(), 1e-5)

    def run() -> None:
        for _ in range(STEPS):
            optimiser.zero_grad()
            (value := loss(model, x)).backward()
            optimiser.step()
        value.item()

    return Work(run, STEPS)


def tables(device: str) -> list[str]:
    rows = []
    for points in (20, 128):
        ways = {str(one): partial(steps, device, points, one) for one in (None, "iwae", "dreg")}
        plain, *ours = race_here(ways, ROUNDS).values()
        rows.append([str(points), duration(plain.seconds), *(ratio(one, plain) for one in ours)])
    return [table(["batch", "a step by hand", "`iwae`, over that", "`dreg`, over that"], rows)]
