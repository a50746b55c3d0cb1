"""The time of a training step with each estimator. It has its own dataset, since times vary."""

import math
import time
from collections.abc import Sequence
from itertools import count

import numpy as np
import xarray as xr

from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend, Choice, Trainer
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array
from snrbench.measurement.problem import Problem
from snrbench.stats.intervals import Interval
from snrbench.stats.missing import SKIPPED, with_reasons
from snrbench.store.layout import describe
from snrbench.training.checkpoints import Checkpoint

LARGEST_STEP = 2**26  # activations. A step holds its batch whole, so a larger one is not timed
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 9
_ROUND_SECONDS, _CELL_SECONDS = 0.003, 2


def cost_dataset(
    backend: Backend,
    problem: Problem,
    estimators: Sequence[Estimator],
    cells: Sequence[tuple[int, int]],
) -> xr.Dataset:
    Ms, Ks = (sorted(set(values)) for values in zip(*cells, strict=True))
    seconds = np.full((3, 1, len(estimators), len(Ms), len(Ks)), np.nan)
    reasons = np.full(seconds.shape[1:], SKIPPED, object)
    for M, K in cells:
        place, found = (Ms.index(M), Ks.index(K)), step_seconds(backend, problem, estimators, M, K)
        seconds[:, 0, :, *place] = found
        reasons[0, :, *place] = [
            _untimed(backend, problem, one, M, K) if math.isnan(taken) else ""
            for one, taken in zip(estimators, found.value, strict=True)
        ]
    labels = {"backend": [backend.name], "estimator": [one.label for one in estimators]}
    names, dims = ("seconds", "seconds_q1", "seconds_q3"), (*labels, "M", "K")
    variables = {name: (dims, values) for name, values in zip(names, seconds, strict=True)}
    variables["seconds_reason"] = dims, reasons
    cost = xr.Dataset(variables, labels | {"M": Ms, "K": Ks}, {"batch_size": len(problem.x)})
    return with_reasons(describe(cost))


def _untimed(backend: Backend, problem: Problem, estimator: Estimator, M: int, K: int) -> str:
    """Why the step is not timed, or "" if it is."""
    model, parameters, values = problem.model, problem.parameters, M * K * problem.model.units
    if reason := declined(backend, model, parameters, estimator, M, K):
        return f"declined: {reason}"
    if estimator.own:  # its own arrays may be far larger than the model's
        sampler = backend.sampler(model, parameters, [estimator], M, K, problem.kept)
        values = max(values, sampler.footprint.point // 32)  # an activation takes about 32 bytes
    return "the step is too large to time" if len(problem.x) * values > LARGEST_STEP else ""


def step_seconds(
    backend: Backend, problem: Problem, estimators: Sequence[Estimator], M: int, K: int
) -> Interval:
    """The median and quartiles [E] of a step on the problem's batch, with its noise and Adam.

    The estimators take turns, so that a change in the machine's load falls on all of them.
    """
    model, state = problem.model, Checkpoint.start(problem.parameters).state
    shape = (1, len(problem.x), M * K, model.noise_units)
    trainers = {
        e: backend.trainer(model, [state], [Choice(one, M, K)])
        for e, one in enumerate(estimators)
        if not _untimed(backend, problem, one, M, K)
    }
    noise, position = Noise(backend, 0), count(0, math.prod(shape))
    x = backend.tensor(problem.x)

    def timed(trainer: Trainer) -> float:
        start, steps, elapsed = time.perf_counter(), 0, 0.0
        while elapsed < _ROUND_SECONDS:
            backend.read(trainer.step([x], [noise.read(next(position), shape)], [0.0]))
            steps, elapsed = steps + 1, time.perf_counter() - start
        return elapsed / steps

    rounds: list[Array] = []
    end = time.perf_counter() + _CELL_SECONDS
    # The first round warms up.
    while len(rounds) <= _FEWEST_ROUNDS or (
        len(rounds) <= _MOST_ROUNDS and time.perf_counter() < end
    ):
        times = [timed(trainers[e]) if e in trainers else math.nan for e in range(len(estimators))]
        rounds.append(np.array(times))
    return Interval(*np.quantile(rounds[1:], [0.5, 0.25, 0.75], axis=0))
