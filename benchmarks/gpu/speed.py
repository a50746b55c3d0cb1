"""The PyTorch rows of the speed tables, with fewer rounds."""

import os
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import torch

import snrbench
from benchmarks import loss, snr, stacks
from benchmarks.gpu.work import rows
from benchmarks.problems import BURDA, training
from benchmarks.race import Work, duration, race_here, ratio

_WAYS = ("loop", "`vmap`", "your own model", "built-in model")


def _measuring(device: str, case: snr.Case) -> list[str]:
    loop, batched, built_in = case.replicates
    if device == "cuda":
        case = case._replace(replicates=(loop, 8 * batched, 8 * built_in), at_once=8 * case.at_once)
    else:
        case = case._replace(replicates=(1, 1, 1), at_once=1)
    ways = {name: partial(snr.WAYS[name], device, case) for name in _WAYS}
    slow, *others = race_here(ways, 3 if device == "cuda" else 1).values()
    return [duration(slow.seconds), *(ratio(slow, one) for one in others)]


def _step(device: str, K: int, steps: int, graph: bool) -> Work:
    os.environ["SNRBENCH_CUDA_GRAPH"] = str(int(graph))
    return training("torch", device, "iwae", 1, K, steps)


def _training(device: str, K: int, way: str) -> list[str]:
    steps, rounds = (200, 3) if device == "cuda" else (2, 1)
    make = partial(_step, device, K, steps, way == "CUDA graph")
    if way == "Pyro":
        from benchmarks.pyro_step import with_pyro

        make = partial(with_pyro, device, K, steps)
    (found,) = race_here({way: make}, rounds).values()
    return [duration(found.seconds), f"{1 / found.seconds.mean():,.0f}"]


def _loss(device: str) -> list[str]:
    ways = {str(one): partial(loss.steps, device, 20, one) for one in (None, "dreg")}
    plain, ours = race_here(ways, 9 if device == "cuda" else 1).values()
    return [duration(plain.seconds), ratio(ours, plain)]


def _sparse(device: str, K: int) -> list[str]:
    """A GPU takes its count of samples from earlier steps, so it first takes some."""

    def steps(sparse: bool) -> Work:
        torch.manual_seed(0)
        model, x = loss.Vae().to(device), (torch.rand(20, 784) < 0.13).float().to(device)
        optimiser, count = torch.optim.Adam(model.parameters()), 250 if device == "cuda" else 1

        def run() -> None:
            for _ in range(count):
                optimiser.zero_grad()
                (value := snrbench.loss(model, x, "iwae", K=K, sparse=sparse)).backward()
                optimiser.step()
            value.item()

        return Work(run, count)

    plain, sparse = race_here({str(one): partial(steps, one) for one in (False, True)}, 1).values()
    return [duration(plain.seconds), ratio(plain, sparse)]


def _stacked(device: str, count: int, graph: bool) -> list[str]:
    """Those of the paper's Table 1 have four seeds, and 64 samples a point."""
    os.environ["SNRBENCH_CUDA_GRAPH"] = str(int(graph))
    steps, samples = (150, 64) if device == "cuda" else (1, 2)
    chosen = stacks.recipes(samples, ("iwae", "dreg", "ciwae", "stl", "vae"), 1, 4)[:count]
    make = partial(stacks.epoch, device, BURDA, steps, chosen, True)
    (found,) = race_here({"stack": make}, 1).values()
    return [duration(found.seconds), f"{1 / found.seconds.mean():,.0f}"]


def lines(device: str) -> Iterator[str]:
    cases = [*snr.CASES.items()][:: 1 if device == "cuda" else 2]
    work = {title: partial(_measuring, device, case) for title, case in cases}
    yield from rows(["a replicate", "loop", *(f"gain: {name}" for name in _WAYS[1:])], work)
    work = {"784-400-50, K = 8": partial(_loss, device)}
    yield from rows(["a step of your own loop", "by hand", "`snrbench.loss`, over that"], work)
    work = {
        f"K = {K}": partial(_sparse, device, K) for K in ((64, 512) if device == "cuda" else (64,))
    }
    yield from rows(["a step of your own loop", "plain", "gain: `sparse`"], work)
    # The graph comes last, since an error in it may spoil the process.
    ways = [*["Pyro"] * bool(find_spec("pyro")), "plain", *["CUDA graph"] * (device == "cuda")]
    work = {}
    for way in ways:
        work |= {f"{way}, K = {K}": partial(_training, device, K, way) for K in (1, 64)}
        for count in () if way == "Pyro" else (1, 5, 20):
            work[f"{way}, a stack of {count}"] = partial(_stacked, device, count, way != "plain")
    yield from rows(["a step of one run of Burda's VAE", "time", "steps a second"], work)
