"""One backend's gradients and short training runs, on noise that every backend shares."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from snrbench.architectures import Architecture
from snrbench.backends import Backend
from snrbench.backends.noise import Noise
from snrbench.crosscheck import BOUND, POINTS, REPLICATES, STEPS, K, M
from snrbench.data import Data
from snrbench.estimators import Estimator
from snrbench.results.layout import describe
from snrbench.snr.coordinates import kept_coordinates
from snrbench.snr.sampling import Problem, Replicates
from snrbench.streams import stream, stream_key
from snrbench.training.loop import Checkpoint, Recipe, train

_BATCH_SIZE = 4  # a full batch and a short one in each epoch


def probe(
    backend: Backend, model: Architecture, data: Data, labels: Sequence[str], seed: int
) -> xr.Dataset:
    """Each variable holds every tensor flat, end to end, with the lengths in `…_sizes`."""
    # Away from the start, where a zero bias could hide a bug and a zero gradient fake one.
    parameters = {
        name: value
        + stream(seed, "probe", name).normal(0, 0.1 / math.sqrt(value.shape[-1]), value.shape)
        for name, value in model.initial(data.train, seed).items()
    }
    few = Data(data.train[np.arange(POINTS) % len(data.train)], data.test[:0], data.binarize)
    problem = Problem(model, parameters, few.fixed_batch(None, seed), kept_coordinates(model, seed))
    noise = Noise(backend, stream_key(seed, "probe noise"), shared=True)
    estimators = [Estimator.parse(label) for label in labels]
    drawn = list(dict.fromkeys([*estimators, *(estimator.twin for estimator in estimators)]))
    blocks = Replicates(problem, noise, drawn, M, K).blocks(0, REPLICATES)
    gradients, weights = (np.concatenate(parts) for parts in zip(*blocks, strict=True))
    gradients = np.concatenate([gradients, np.repeat(weights[:, None], len(drawn), 1)], -1)
    twins = [drawn.index(estimator.twin) for estimator in estimators]

    epochs = STEPS // math.ceil(POINTS / _BATCH_SIZE)
    trained = []
    for label in labels:
        recipe = Recipe(label, M, K, 1e-2, "burda", _BATCH_SIZE, seed)
        start = Checkpoint.start(parameters)
        end = train(backend, model, few, recipe, start, epochs, shared_noise=True)
        tensors = [end.state.parameters[name].ravel() for name in model.shapes]
        trained.append(np.concatenate([*tensors, end.train_bound]))

    dims = "replicate", "estimator", "coordinate"
    variables = {
        "gradient": (dims, gradients[:, : len(labels)]),
        "twin": (dims, gradients[:, twins]),
        "gradient_sizes": ("parameter", [*map(len, problem.kept.values()), weights.shape[1]]),
        "trained": (("estimator", "entry"), np.stack(trained)),
        "trained_sizes": ("parameter", [*map(math.prod, model.shapes.values()), epochs]),
    }
    labelled = {"estimator": list(labels), "parameter": [*model.shapes, BOUND]}
    return describe(xr.Dataset(variables, labelled))
