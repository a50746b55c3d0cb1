"""Measuring the SNR, against a loop and against `torch.func.vmap`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch

from benchmarks.autograd import Baseline
from benchmarks.modules import module_for
from benchmarks.problems import burda, gaussian, measuring
from benchmarks.race import Work, duration, gigabytes, race, ratio, table
from snrbench.backends import load_backend
from snrbench.backends.own_model import as_model, inspect_model
from snrbench.backends.protocol import CHUNK
from snrbench.data import Data
from snrbench.measurement.problem import Problem

THREE, FIVE = ("iwae", "ciwae", "dreg"), ("iwae", "ciwae", "dreg", "vae", "stl")


class Case(NamedTuple):
    problem: Callable[[], Problem]
    labels: tuple[str, ...]
    K: int
    replicates: tuple[int, int, int]  # in a round of the loop, of the batched ways, and of snrbench
    at_once: int  # replicates in a call of vmap: the fastest power of two on the CPU


CASES = {
    "Gaussian, 1 point, K = 10": Case(partial(gaussian, 1), THREE, 10, (150, 8192, 20_000), 512),
    "Gaussian, 1024 points, K = 100": Case(partial(gaussian, 1024), THREE, 100, (2, 2, 20), 1),
    "Burda's VAE, K = 8": Case(burda, FIVE, 8, (12, 16, 100), 8),
    "Burda's VAE, K = 64": Case(burda, FIVE, 64, (3, 4, 20), 2),
}


def loop(device: str, case: Case) -> Work:
    backend = load_backend("torch", device, "float32")
    baseline = Baseline(backend, case.problem(), case.labels, case.K)
    return baseline.work(baseline.passes, case.replicates[0], 1)


def shared_loop(device: str, case: Case) -> Work:
    backend = load_backend("torch", device, "float32")
    baseline = Baseline(backend, case.problem(), case.labels, case.K)
    return baseline.work(baseline.backward_passes, case.replicates[0], 1)


def vmap(device: str, case: Case) -> Work:
    backend = load_backend("torch", device, "float32")
    baseline = Baseline(backend, case.problem(), case.labels, case.K)
    return baseline.work(baseline.vmapped, case.replicates[1], case.at_once)


def own_model(device: str, case: Case) -> Work:
    backend, problem = load_backend("torch", device, "float32"), case.problem()
    module = module_for(problem, torch.device("cpu"))
    wrapped = inspect_model(backend, module, Data(problem.x, problem.x, binarize=False))
    problem = replace(problem, model=as_model(wrapped, lambda _: problem.parameters))
    return measuring(backend, problem, case.labels, case.K, case.replicates[1])


def built_in(device: str, case: Case) -> Work:
    backend = load_backend("torch", device, "float32")
    return measuring(backend, case.problem(), case.labels, case.K, case.replicates[2])


def normals(device: str, case: Case) -> Work:
    """Into one buffer that stays in the cache."""
    problem, R = case.problem(), case.replicates[2]
    size = len(problem.x) * case.K * problem.model.noise_units
    buffer = torch.empty(size if device == "cuda" else CHUNK, device=device)

    def run() -> None:
        for _ in range(round(R * size / len(buffer))):
            buffer.normal_()
        float(buffer[0])

    return Work(run, R)


WAYS = {
    "loop": loop,
    "one forward pass": shared_loop,
    "`vmap`": vmap,
    "your own model": own_model,
    "built-in model": built_in,
}


def tables(device: str) -> list[str]:
    speeds, memory, noise = [], [], []
    for title, case in CASES.items():
        ways = WAYS | ({"normals": normals} if "1024" in title else {})
        found = race({name: partial(way, device, case) for name, way in ways.items()})
        slow, *others = (found[name] for name in WAYS)
        times = [duration(one.seconds) for one in (slow, others[-1])]
        speeds.append([title, *times, *(ratio(slow, one) for one in others)])
        memory.append([title, *map(gigabytes, (slow, *others))])
        if "normals" in found:
            alone = found["normals"]
            noise.append([title, duration(alone.seconds), ratio(others[-1], alone)])
    gains = [f"gain: {name}" for name in list(WAYS)[1:]]
    return [
        table(["a replicate", "loop", "built-in model", *gains], speeds),
        table(["peak memory", *WAYS], memory),
        table(["a replicate", "its normals alone", "built-in model, over that"], noise),
    ]
