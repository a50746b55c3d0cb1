"""The device's gradients against the CPU's on shared noise, and against exact values."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.gpu.work import MODELS, gap, rows, small_model, within
from benchmarks.problems import PAPER, gaussian
from snrbench.backends import load_backend
from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array
from snrbench.measurement.problem import Problem
from snrbench.measurement.replicates import Replicates
from snrbench.stats.moments import Moments
from snrbench.theory import exact_theory

TOLERANCES = {"float64": 1e-9, "float32": 1e-3}
_STANDARD_ERRORS = 5


def _gradients(device: str, dtype: str, name: str) -> Array:
    """[E, R, C], of every estimator that the model allows."""
    backend = load_backend("torch", device, dtype)
    model, data = small_model(backend, name)
    problem = Problem.on(model, model.initial(data.train, 0), data, 5, 0)
    every = map(Estimator, BUILT_IN)
    allowed = [one for one in every if not declined(backend, model, problem.parameters, one, 2, 3)]
    blocks = Replicates(problem, Noise(backend, 0, shared=True), allowed, 2, 3).blocks(0, 4)
    return np.concatenate([block.gradients for block in blocks]).swapaxes(0, 1)


def _against_the_cpu(device: str, name: str) -> list[str]:
    return [
        within(max(map(gap, *(_gradients(one, dtype, name) for one in (device, "cpu")))), limit)
        for dtype, limit in TOLERANCES.items()
    ]


def _against_theory(device: str, K: int) -> list[str]:
    """On the device's own noise, so this tests its generator too."""
    R, problem, estimators = (
        20_000 if device == "cuda" else 2000,
        gaussian(1, 5),
        [*map(Estimator, PAPER)],
    )
    moments, noise = (
        Moments((len(PAPER), len(problem.names))),
        Noise(load_backend("torch", device, "float32"), K),
    )
    for block in Replicates(problem, noise, estimators, 1, K).blocks(0, R):
        moments.add(block.gradients)
    theory, found = exact_theory(problem.model, problem.parameters, problem.x), moments.summary()
    exact = [[*map(problem.flatten, theory.exact(one, 1, K))] for one in estimators]
    mean, std = np.swapaxes(exact, 0, 1)
    of_mean = abs(found.mean - mean) / std * R**0.5
    of_std = abs(np.log(found.std / std)) / np.sqrt((found.kurtosis - 1) / (4 * R))
    return [within(errors.max(), _STANDARD_ERRORS) for errors in (of_mean, of_std)]


def lines(device: str) -> Iterator[str]:
    header = [f"{dtype}, at most {limit:g}" for dtype, limit in TOLERANCES.items()]
    work = {name: partial(_against_the_cpu, device, name) for name in MODELS}
    yield from rows(["largest relative difference from the CPU", *header], work)
    Ks = (1, 10, 1000) if device == "cuda" else (10,)
    work = {f"Gaussian, K = {K}": partial(_against_theory, device, K) for K in Ks}
    yield from rows(["most standard errors from the exact", "mean", "standard deviation"], work)
