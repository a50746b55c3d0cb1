"""What the parts of the GPU benchmark share."""

import runpy
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu import FAILED, PASSED
from benchmarks.problems import BATCH, BURDA, RATE
from benchmarks.race import seconds, table
from snrbench.backends.own_model import as_model, inspect_model
from snrbench.backends.protocol import Backend
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Gaussian, Gmm, Model, Sbn, Vae
from snrbench.data import Data
from snrbench.measurement.cells import measure_cell
from snrbench.measurement.problem import Cell, Problem
from snrbench.measurement.reference import reference
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.evaluation import Evaluator
from snrbench.training.loop import Loop, Run
from snrbench.training.recipe import Recipe

ROOT = Path(__file__).parents[2]
MNIST_TRAIN, MNIST_TEST = 60_000, 10_000
USERS = "examples/conv_vae.py"
MODELS = {
    "`gaussian`": Gaussian(16, offset=0.3),
    "`vae`": Vae(16, 4, (8, 8)),
    "`vae`, two layers": Vae(16, 4, (8,), 2, (4,), "gaussian"),
    "`gmm`": Gmm(4),
    "`sbn`": Sbn(16, (4, 3)),
    USERS: None,
}

Row = Callable[[], Sequence[str]]


def rows(header: Sequence[str], work: Mapping[str, Row]) -> Iterator[str]:
    """A table, line by line. A row that raises has its error, and the next one still runs."""
    yield table(header, [])
    for title, row in work.items():
        try:
            cells = row()
        except Exception as error:
            traceback.print_exc()
            cells = [f"{FAILED}: {type(error).__name__}: {' '.join(str(error).split()):.300}"]
        yield f"| {' | '.join([title, *cells])} |"
    yield ""


def within(value: float, limit: float) -> str:
    return f"{value:.2g}, {PASSED if value <= limit else FAILED}"


def gap(found: Array, expected: Array) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def pixels(points: int, features: int) -> Data:
    """Random intensities, as dark as MNIST's."""
    values = np.random.default_rng(0).random((points, features), np.float32) * 0.26
    return Data(values, (values[:500] > 0.226).astype(np.float32), binarize=True)


def small_model(backend: Backend, name: str) -> tuple[Model, Data]:
    if model := MODELS[name]:
        return model, pixels(23, model.features)
    torch.manual_seed(0)
    module, data = runpy.run_path(str(ROOT / USERS))["ConvVae"](16, 4), pixels(23, 16)
    return as_model(inspect_model(backend, module, data)), data


def step_seconds(backend: Backend, data: Data, runs: Sequence[tuple[str, int, int, int]]) -> float:
    """A step of Burda's VAE in the real loop, for runs given as (estimator, M, K, seed)."""
    start, data = Checkpoint.start(BURDA.initial(data.train, 0)), replace(data, test=data.test[:0])
    stack = [
        Run(Recipe(e, M, K, RATE, "burda", BATCH, seed), start, Estimator.parse(e))
        for e, M, K, seed in runs
    ]
    Loop(backend, BURDA, replace(data, train=data.train[:BATCH]), stack).train(1)  # to warm up
    return seconds(partial(Loop(backend, BURDA, data, stack).train, 1)) * BATCH / len(data.train)


def sample_seconds(backend: Backend, data: Data, points: int, samples: int) -> float:
    """Scoring one sample with Burda's VAE."""
    score = partial(Evaluator(backend, BURDA, 0).score, BURDA.initial(data.train, 0))
    score(data.test[:1], 64)
    return seconds(partial(score, data.test[:points], samples)) / (points * samples)


def cell_seconds(backend: Backend, data: Data, labels: Sequence[str], cell: Cell) -> float:
    """A cell of Burda's VAE, on the fixed batch and on fresh ones."""
    problem = Problem.on(BURDA, BURDA.initial(data.train, 0), data, BATCH, 0)
    given = backend, problem, [*map(Estimator.parse, labels)], cell
    return seconds(partial(measure_cell, *given, reference(backend, problem, None)))
