"""The work that is timed, and snrbench's side of it. No framework is imported until one is used."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from benchmarks.race import Work
from snrbench.backends import load_backend
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend, Choice
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Gaussian, Vae
from snrbench.data import Data
from snrbench.data.synthetic import draw_points
from snrbench.measurement.problem import Cell, Problem
from snrbench.measurement.replicates import Replicates
from snrbench.measurement.sampling import Measurement
from snrbench.stats.moments import Moments
from snrbench.training.checkpoints import Checkpoint

BURDA = Vae(784, 50, (200, 200))
BATCH, RATE = 20, 1e-3
PAPER = ("vae", "iwae", "ciwae", "piwae", "dreg", "stl")


def gaussian(points: int, dim: int = 20) -> Problem:
    model, data = Gaussian(dim), draw_points(dim, points, 0)
    return Problem.on(model, model.initial(data.train, 0), data, None, 0)


def burda(points: int = BATCH) -> Problem:
    """On random pixels, as dark as MNIST's. What they show doesn't change the time."""
    data = Data(np.full((points, BURDA.features), 0.13), np.empty((0, 0)), binarize=True)
    return Problem.on(BURDA, BURDA.initial(data.train, 0), data, None, 0)


def shared_noise(backend: Backend, problem: Problem, r: int, samples: int) -> Array:
    shape = (r, len(problem.x), samples, problem.model.noise_units)
    return Noise(backend, 0, shared=True).read(0, shape)


def measuring(backend: Backend, problem: Problem, labels: Sequence[str], K: int, R: int) -> Work:
    """R replicates, from drawing their noise to adding up their moments."""
    estimators, position = [*map(Estimator.parse, labels)], count(0, R)
    checked = Replicates(problem, Noise(backend, 0, shared=True), estimators, 1, K).blocks(0, 2)
    replicates = Replicates(problem, Noise(backend, 0), estimators, 1, K)

    def run() -> None:
        moments, start = Moments((len(labels), len(problem.names))), next(position)
        for block in replicates.blocks(start, start + R):
            moments.add(block.gradients)

    return Work(run, R, np.concatenate([block.gradients for block in checked]))


def cell(
    name: str,
    device: str,
    dim: int,
    points: int,
    R: int,
    M: int,
    K: int,
    labels: Sequence[str] = PAPER,
) -> Work:
    """On the Gaussian model, with the twins, moments and histograms that a job draws."""
    backend, problem = load_backend(name, device, "float32"), gaussian(points, dim)
    estimators = [*map(Estimator.parse, labels)]

    def run() -> None:
        with np.errstate(all="ignore"):  # one replicate has no spread
            Measurement(problem, Noise(backend, 0), estimators, Cell(M, K, R))

    return Work(run)


def training(
    name: str, device: str, label: str, M: int, K: int, steps: int, problem: Problem | None = None
) -> Work:
    """Steps with their noise, well into a run.

    The result is Adam's first moment after one step on `checked_noise`.
    """
    backend, problem = load_backend(name, device, "float32"), problem or burda()
    model, state = problem.model, Checkpoint.start(problem.parameters).state
    trainer = backend.trainer(
        model, [replace(state, step=10_000)], [Choice(Estimator(label), M, K)]
    )
    shape, x = (1, len(problem.x), M * K, model.noise_units), backend.tensor(problem.x)
    noise, position = Noise(backend, 0), count(0, math.prod(shape))

    def run() -> None:
        bounds = [
            trainer.step([x], [noise.read(next(position), shape)], [RATE])[0] for _ in range(steps)
        ]
        backend.read(bounds)

    eps = checked_noise(M * K, len(problem.x), model.noise_units)
    trainer.step([x], [backend.tensor(eps.transpose(1, 0, 2)[None])], [RATE])
    moments = trainer.states()[0].first_moment
    return Work(run, steps, np.concatenate([moments[name].ravel() for name in model.shapes]))


def checked_noise(samples: int, points: int = BATCH, units: int = BURDA.latent) -> Array:
    return np.random.default_rng(0).standard_normal((samples, points, units), np.float32)
