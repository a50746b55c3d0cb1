"""A training step at a large K, against the loop that you would write, on a model that has trained.

    python -m benchmarks.steps [speed] [quality] [--mnist FOLDER]

A baseline is timed with denormal numbers flushed to zero, and as users run it.
"""

import argparse
import copy
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from typing import Any

import numpy as np
import pyro
import torch
from pyro import distributions as dist
from pyro.infer import SVI, RenyiELBO
from torch import Tensor

import snrbench
from benchmarks.loss import Vae
from benchmarks.modules import Burda
from benchmarks.problems import BATCH, BURDA, RATE
from benchmarks.race import Work, duration, gigabytes, race, race_here, ratio, table
from snrbench.backends import load_backend
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Choice, Manner
from snrbench.core.estimators import IWAE
from snrbench.data.sources import Source
from snrbench.stats.paired import lead
from snrbench.training.checkpoints import Checkpoint

Loss = Callable[[Any, Tensor], Tensor]
_IMAGES: dict[str, Tensor] = {}
_SUBSET, _ROUNDS = 5000, 15


def batch(rows: int = BATCH) -> Tensor:
    return _IMAGES["train"][torch.randint(_SUBSET, (rows,))].bernoulli()


def by_hand(model: Burda, x: Tensor, K: int) -> Tensor:
    log_w = model(x, torch.randn(len(x), K, BURDA.latent), held=False)
    return -(log_w.logsumexp(1) - math.log(K)).mean()


def ours(K: int, sparse: bool) -> Loss:
    return partial(snrbench.loss, estimator="iwae", K=K, sparse=sparse)


def stepping(model: torch.nn.Module, loss: Loss) -> Callable[[], None]:
    optimiser = torch.optim.Adam(model.parameters(), RATE)

    def step() -> None:
        optimiser.zero_grad()
        loss(model, batch()).backward()
        optimiser.step()

    return step


def trained(loss: Loss, steps: int, seed: int = 0) -> Burda:
    torch.manual_seed(seed)
    step = stepping(model := Burda(BURDA), loss)
    for _ in range(steps):
        step()
    return model


@cache
def warm() -> Burda:
    return trained(ours(16, False), 1500)


def timed(step: Callable[[], Any], steps: int, flushed: bool = False) -> Work:
    def run() -> None:
        torch.set_flush_denormal(flushed)
        for _ in range(steps):
            step()
        torch.set_flush_denormal(False)

    return Work(run, steps)


def in_a_loop(loss: Loss) -> Callable[[], None]:
    return stepping(copy.deepcopy(warm()), loss)


def in_pyro(bound: Any, rows: int) -> Callable[[], Any]:
    module, name = copy.deepcopy(warm()), str(next(_NAMES))

    def model(x: Tensor) -> None:
        pyro.module(f"decoder{name}", module.decoder)
        with pyro.plate("points", rows):
            z = pyro.sample("z", dist.Normal(x.new_zeros(BURDA.latent), 1).to_event(1))
            pyro.sample("x", dist.Bernoulli(logits=module.logits(z)).to_event(1), obs=x)

    def guide(x: Tensor) -> None:
        pyro.module(f"encoder{name}", module.encoder)
        loc, log_scale = module.posterior(x)
        with pyro.plate("points", rows):
            pyro.sample("z", dist.Normal(loc, log_scale.exp()).to_event(1))

    svi = SVI(model, guide, pyro.optim.Adam({"lr": RATE}), bound)
    return lambda: svi.step(batch(rows))


_NAMES = count()


def renyi(K: int, rows: int) -> Callable[[], Any]:
    return in_pyro(RenyiELBO(0, K, max_plate_nesting=1, vectorize_particles=True), rows)


def built_in(K: int) -> Callable[[], Any]:
    backend, shape = load_backend("torch", "cpu", "float32"), (1, BATCH, K, BURDA.latent)
    state = Checkpoint.start({k: v.detach().numpy() for k, v in warm().named_parameters()}).state
    trainer = backend.trainer(BURDA, [state], [Choice(IWAE, 1, K)], Manner(sparse=True))
    noise, position = Noise(backend, 0), count(0, math.prod(shape))
    return lambda: trainer.step([batch()], [noise.read(next(position), shape)], [RATE])


def large() -> Work:
    model, x = Vae(), (torch.rand(50, 784) < 0.13).float()
    return Work(lambda: snrbench.loss(model, x, K=5000).backward())


def speed() -> Iterator[str]:
    pyro.enable_validation(False)
    cases = {}
    for K, sparse in ((64, True), (512, True), (8, False), (512, False)):
        theirs, name = partial(by_hand, K=K), f"`loss{', sparse' * sparse}`, K = {K}"
        cases[name, "by hand"] = K, partial(in_a_loop, theirs), partial(in_a_loop, ours(K, sparse))
    cases["The built-in VAE, sparse, K = 64", "`RenyiELBO`"] = (
        64,
        partial(renyi, 64, BATCH),
        partial(built_in, 64),
    )
    with_ours = partial(in_pyro, snrbench.PyroLoss("iwae", K=8), 128)
    cases["`PyroLoss`, K = 8, 128 rows", "`RenyiELBO`"] = 64, partial(renyi, 8, 128), with_ours
    yield table(["a step of", "against", "its time", "as users run it", "ours", "gain"], [])
    for titles, (K, baseline, own) in cases.items():
        steps = max(1, 256 // max(K, 16))
        ways = {str(flush): partial(timed, baseline(), steps, flush) for flush in (True, False)}
        found = [*race_here(ways | {"ours": partial(timed, own(), steps)}, _ROUNDS).values()]
        times = (duration(one.seconds) for one in found)
        yield f"| {' | '.join([*titles, *times, ratio(found[0], found[2])])} |"
    (found,) = race({"large": large}, 1, False).values()
    yield f"\nK = 5000 on 50 rows: {duration(found.seconds)}, {gigabytes(found)}"


def quality() -> Iterator[str]:
    for K in (64, 512):
        model, sums = copy.deepcopy(warm()), torch.zeros(2, 2, BURDA.parameter_count).double()
        for step, sparse in ((step, sparse) for step in range(100) for sparse in (0, 1)):
            torch.manual_seed(step)
            slopes = torch.autograd.grad(
                ours(K, bool(sparse))(model, batch()), [*model.parameters()]
            )
            flat = torch.cat([one.flatten() for one in slopes]).double()
            sums[sparse] += torch.stack([flat, flat**2]) / 100
        plain, thinned = (sums[:, 1] - sums[:, 0] ** 2).sum(1)
        yield f"K = {K}: sparse adds {thinned / plain - 1:.2%} to the variance"
    test = _IMAGES["test"][:200]
    scores = [
        [
            float(snrbench.evaluate(trained(ours(64, sparse), 750, seed), test, 1000).log_p)
            for seed in range(4)
        ]
        for sparse in (True, False)
    ]
    gain = lead(*np.array(scores))
    yield f"L_1000, sparse and plain: {np.mean(scores, 1).round(2)}"
    yield f"The sparse step's gain: {gain.mean:.2f} ± {gain.half:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.steps", description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "quality"])
    parser.add_argument("--mnist", help="a folder with MNIST. Default: download it")
    given = parser.parse_args()
    torch.set_num_threads(1)
    train, test, *_ = Source("mnist", path=given.mnist).read()
    _IMAGES["train"] = torch.tensor(train[:_SUBSET], dtype=torch.float32)
    _IMAGES["test"] = torch.tensor(test, dtype=torch.float32).bernoulli(
        generator=torch.manual_seed(0)
    )
    for part in given.parts:
        for line in {"speed": speed, "quality": quality}[part]():
            print(line, flush=True)
