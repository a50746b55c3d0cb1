"""Runs that must end alike: resumed and unbroken, and with and without the CUDA graph."""

import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks import stacks
from benchmarks.gpu.work import MODELS, USERS, gap, pixels, rows, small_model, within
from benchmarks.problems import BATCH, BURDA
from snrbench.backends import load_backend
from snrbench.backends.torch.resident import ResidentData
from snrbench.core.models import Array
from snrbench.training.checkpoints import Checkpoint, checkpoint_dataset, to_checkpoint
from snrbench.training.loop import train
from snrbench.training.recipe import Recipe


def _ending(device: str, name: str, stops: list[int], graph: bool = False) -> Array:
    """The parameters of a run that is stored after each of `stops`. Its last batch is short."""
    os.environ["SNRBENCH_CUDA_GRAPH"] = str(int(graph))
    backend = load_backend("torch", device, "float32")
    model, data = small_model(backend, name)
    recipe = Recipe("vimco" if model.discrete else "dreg", 2, 3, 0.01, "burda", 5, 0)
    run = Checkpoint.start(model.initial(data.train, 0))
    for epoch in stops:
        run = to_checkpoint(checkpoint_dataset(train(backend, model, data, recipe, run, epoch)))
    return np.concatenate([value.ravel() for value in run.state.parameters.values()])


def _resumed(device: str, name: str, graph: bool = False) -> list[str]:
    return [within(gap(*(_ending(device, name, stops, graph) for stops in ([1, 3], [3]))), 0)]


def _graphed(device: str, name: str) -> list[str]:
    difference = gap(*(_ending(device, name, [3], graph) for graph in (True, False)))
    return [within(difference, 1e-5), *_resumed(device, name, graph=True)]


def _stacked(device: str, graph: bool) -> list[str]:
    chosen, ends = stacks.recipes(4, ("iwae", "dreg"), 2, 2), []
    for together in (True, False):
        os.environ["SNRBENCH_CUDA_GRAPH"] = str(int(graph and together))
        ends.append(stacks.epoch(device, stacks.DIGITS, 5, chosen, together).result)
    return [within(gap(*ends), 1e-4)]


def _batches(device: str) -> list[str]:
    data = pixels(130, BURDA.features)
    found = ResidentData(data, torch.device(device), torch.float32).batches(BATCH, 0, 1, 0, 4)
    expected = np.concatenate([*data.batches(BATCH, 0, 1)])
    return [within(gap(torch.cat([*found]).cpu().numpy(), expected), 0)]


def lines(device: str) -> Iterator[str]:
    work = {f"{name}, resumed and unbroken": partial(_resumed, device, name) for name in MODELS}
    work["batches, on the device and in NumPy"] = partial(_batches, device)
    work["runs in a stack, and alone"] = partial(_stacked, device, False)
    yield from rows(["", "relative difference"], work)
    if device != "cuda":
        yield "The CUDA graph was not run, since it needs a GPU."
        return
    work = {name: partial(_graphed, device, name) for name in MODELS if name != USERS}
    work["a stack"] = partial(_stacked, device, True)
    yield from rows(["with the CUDA graph", "from the plain step", "resumed, from unbroken"], work)
