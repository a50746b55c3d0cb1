"""Runs of the digits VAE as one stack, against the same runs one after another."""

from functools import partial
from itertools import product

import numpy as np

from benchmarks.race import Work, duration, race, ratio, table
from snrbench.backends import load_backend
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model, Vae
from snrbench.data import Data
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.loop import Loop, Run
from snrbench.training.recipe import Recipe

DIGITS, BATCH = Vae(64, 8, (64,)), 20


def recipes(samples: int, estimators: tuple[str, ...], rates: int, seeds: int) -> list[Recipe]:
    every = product(estimators, range(1, rates + 1), range(seeds))
    return [Recipe(e, 1, samples, i / 1000, "constant", BATCH, seed) for e, i, seed in every]


def epoch(device: str, model: Model, steps: int, chosen: list[Recipe], together: bool) -> Work:
    """The whole loop, with its batches and noise, and no test points to score."""
    backend = load_backend("torch", device, "float32")
    points = np.random.default_rng(0).random((steps * BATCH, model.features), np.float32) * 0.6
    data = Data(points, points[:0], binarize=True)
    starts = [Checkpoint.start(model.initial(points, one.seed)) for one in chosen]
    runs = [Run(r, s, Estimator.parse(r.estimator)) for r, s in zip(chosen, starts, strict=True)]

    def run() -> list[Checkpoint]:
        stacks = [runs] if together else [[one] for one in runs]
        return [end for some in stacks for end in Loop(backend, model, data, some).train(1)]

    ends = [np.concatenate([*map(np.ravel, end.state.parameters.values())]) for end in run()]
    return Work(run, steps * len(runs), np.array(ends))


CASES = {
    "K = 16: two estimators, two rates, four seeds": recipes(16, ("iwae", "dreg"), 2, 4),
    "K = 16: 16 seeds": recipes(16, ("iwae",), 1, 16),
    "K = 1: 16 seeds": recipes(1, ("iwae",), 1, 16),
}


def tables(device: str) -> list[str]:
    rows = []
    for title, chosen in CASES.items():
        ways = {str(one): partial(epoch, device, DIGITS, 75, chosen, one) for one in (False, True)}
        slow, fast = race(ways).values()
        rows.append([title, duration(slow.seconds), duration(fast.seconds), ratio(slow, fast)])
    return [table(["a step of one of 16 runs", "alone", "in the stack", "gain"], rows)]
