"""Small problems that several tests share."""

import json
from pathlib import Path

import numpy as np

from snrbench.architectures import Gaussian, Vae
from snrbench.backends.noise import Noise
from snrbench.data import Data
from snrbench.data.gaussian import read_problem
from snrbench.estimators import Estimator
from snrbench.snr.coordinates import kept_coordinates
from snrbench.snr.measure import Problem, replicate_blocks

DATA = Path(__file__).parent / "data"
ROOT = Path(__file__).parents[1]
ALL = ["vae", "iwae", "ciwae:beta=0.3", "piwae", "dreg", "stl"]
MODELS = {"gaussian": Gaussian(3, 0.6, offset=0.3), "vae": Vae(6, 2, (5, 4))}


def data_for(model, points=5):
    random = np.random.default_rng(0)
    if isinstance(model, Gaussian):
        return Data(*random.normal(size=(2, points, model.latent)), binarize=False)
    train, test = random.random((2, points, model.features))
    return Data(train, test.round(), binarize=True)


def problem_for(model, points=5):
    data, random = data_for(model, points), np.random.default_rng(1)
    parameters = {
        name: value + random.normal(0, 0.2 / np.sqrt(value.shape[-1]), value.shape)
        for name, value in model.initial(data.train, 0).items()
    }
    return Problem(model, parameters, data.fixed_batch(None, 0), kept_coordinates(model, 0))


def reference(name):
    """A problem with known moments, and the file's content."""
    path = DATA / f"gaussian-{name}.json"
    model, parameters, x = read_problem(path)
    return Problem(model, parameters, x, kept_coordinates(model, 0)), json.loads(path.read_text())


def shared_noise(backend):
    return Noise(backend, key=7, shared=True)


def gradients(backend, problem, labels, M, K, replicates=3):
    """Each estimator's gradients [R, C] on noise that is the same for every backend."""
    estimators = [Estimator.parse(label) for label in labels]
    blocks = replicate_blocks(problem, shared_noise(backend), estimators, M, K, replicates)
    values = np.concatenate([block[0] for block in blocks])
    return {label: values[:, e] for e, label in enumerate(labels)}


def roles(problem):
    return np.array([problem.model.role(name) for name, i in problem.kept.items() for _ in i])


def assert_close(actual, expected, tolerance=1e-11):
    assert np.linalg.norm(expected) > 0
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)
