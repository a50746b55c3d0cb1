"""One backend's gradients and short training runs, on noise that every backend shares."""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model
from snrbench.core.streams import stream, stream_key
from snrbench.data import Data
from snrbench.measurement.crosscheck import BOUND, POINTS, REPLICATES, STEPS, K, M
from snrbench.measurement.problem import Problem, kept_coordinates
from snrbench.measurement.replicates import Replicates
from snrbench.measurement.twins import find_twin
from snrbench.store.layout import describe
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.loop import train
from snrbench.training.recipe import Recipe

_BATCH_SIZE = 4  # a full batch and a short one in each epoch


def probe(
    backend: Backend,
    model: Model,
    data: Data,
    estimators: Sequence[Estimator],
    seed: int,
    to_train: Container[str] | None = None,
) -> xr.Dataset:
    """Each variable holds every tensor flat, end to end, with the lengths in `…_sizes`.

    Each estimator that trains is compiled anew, so `to_train` may pick some labels.
    """
    # Move off the starting values: a bias of zero could hide a bug, and a gradient of zero would
    # make rounding look like one.
    parameters = {
        name: value
        + stream(seed, "probe", name).normal(
            0, 0.1 / math.sqrt(value.shape[-1] if value.ndim else 1), value.shape
        )
        for name, value in model.initial(data.train, seed).items()
    }
    few = replace(data, train=data.train[np.arange(POINTS) % len(data.train)], test=data.test[:0])
    problem = Problem(model, parameters, few.fixed_batch(None, seed), kept_coordinates(model, seed))
    noise = Noise(backend, stream_key(seed, "probe noise"), shared=True)
    estimators = [one for one in estimators if not declined(backend, model, parameters, one, M, K)]
    labels = [one.label for one in estimators]
    pairs = [find_twin(backend, problem, one, M, K).estimator or one for one in estimators]
    drawn = list(dict.fromkeys([*estimators, *pairs]))
    with backend.uncompiled():
        blocks = list(Replicates(problem, noise, drawn, M, K).blocks(0, REPLICATES))
    gradients, weights, _ = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    gradients = np.concatenate([gradients, np.repeat(weights[:, None], len(drawn), 1)], -1)
    twins = [drawn.index(twin) for twin in pairs]

    epochs = STEPS // math.ceil(POINTS / _BATCH_SIZE)
    sizes = [*map(math.prod, model.shapes.values()), epochs]
    chosen = np.array([to_train is None or label in to_train for label in labels])
    trained = np.zeros((len(labels), sum(sizes)))
    for e in np.flatnonzero(chosen):
        recipe = Recipe(labels[e], M, K, 1e-2, "burda", _BATCH_SIZE, seed)
        start = Checkpoint.start(parameters)
        end = train(backend, model, few, recipe, start, epochs, shared_noise=True)
        tensors = [end.state.parameters[name].ravel() for name in model.shapes]
        trained[e] = np.concatenate([*tensors, end.train_bound])

    dims = "replicate", "estimator", "coordinate"
    variables = {
        "gradient": (dims, gradients[:, : len(labels)]),
        "twin": (dims, gradients[:, twins]),
        "gradient_sizes": ("parameter", [*map(len, problem.kept.values()), weights.shape[1]]),
        "trained": (("estimator", "entry"), trained),
        "was_trained": ("estimator", chosen),
        "trained_sizes": ("parameter", sizes),
    }
    labelled = {"estimator": list(labels), "parameter": [*model.shapes, BOUND]}
    return describe(xr.Dataset(variables, labelled))
