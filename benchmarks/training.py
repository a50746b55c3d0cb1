"""A training step of Burda's VAE, against Pyro."""

from functools import partial

import numpy as np
import torch

from benchmarks.problems import BATCH, BURDA, training
from benchmarks.race import Work, duration, gigabytes, race, ratio, table
from snrbench.core.models import Sbn
from snrbench.measurement.problem import Problem


def products(device: str, K: int, steps: int) -> Work:
    """A step's matrix products and nothing else: forwards, to the weights, and to the inputs."""
    triples = []
    for name, shape in BURDA.shapes.items():
        if name.endswith("weight"):
            rows = BATCH * (K if name.startswith("decoder") else 1)
            sizes = shape, (rows, shape[1]), (rows, shape[0])
            triples.append([torch.randn(size, device=device) for size in sizes])

    def run() -> None:
        for _ in range(steps):
            for i, (weight, inputs, delta) in enumerate(triples):
                found = [inputs @ weight.T, delta.T @ inputs, *([delta @ weight] if i else [])]
        float(found[0][0, 0])

    return Work(run, steps)


def general(device: str, steps: int) -> Work:
    """So small that it is nearly all Python and autograd."""
    model, x = Sbn(8, (2,)), np.ones((2, 8))
    problem = Problem(model, model.initial(x / 2, 0), x, {})
    return training("torch", device, "vimco", 1, 2, steps, problem)


def tables(device: str) -> list[str]:
    from benchmarks.pyro_step import with_pyro

    ours, rows = partial(training, "torch", device), []
    for K, steps in {1: 60, 64: 15}.items():
        contenders = {
            "Pyro": partial(with_pyro, device, K, steps),
            "snrbench": partial(ours, "iwae", 1, K, steps),
            "products": partial(products, device, K, steps),
        }
        slow, fast, floor = race(contenders).values()
        times = [duration(one.seconds) for one in (slow, fast)]
        memory = f"{gigabytes(slow)}, {gigabytes(fast)}"
        rows.append([f"K = {K}", *times, ratio(slow, fast), ratio(slow, floor), memory])
    header = ["a step", "Pyro", "snrbench", "gain", "gain of its products alone", "peak memory"]

    runs = {"iwae": (1, 64), "dreg": (1, 64), "piwae": (8, 8)}
    contenders = {name: partial(ours, name, *sizes, 15) for name, sizes in runs.items()}
    found = race(contenders | {"general": partial(general, device, 100)}, equal=False)
    others = [
        [
            f"`{name}`, M = {M}, K = {K}",
            duration(found[name].seconds),
            ratio(found[name], found["iwae"]),
        ]
        for name, (M, K) in runs.items()
    ]
    others[0][-1] = ""
    others.append(["the general path, on a tiny model", duration(found["general"].seconds), ""])
    return [table(header, rows), table(["a step", "time", "over `iwae`"], others)]
