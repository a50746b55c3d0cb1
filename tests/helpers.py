"""Small problems that several tests share.

Tests take the internal names that they only use from here, so that moving a module changes one
file. A test imports the module that it is about.
"""

# ruff: noqa: F401

import json
import struct
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from snrbench.backends.checks.mistakes import check_mistakes
from snrbench.backends.estimator_checks import declined
from snrbench.backends.given import batch_data
from snrbench.backends.noise import Noise
from snrbench.backends.own_model import as_model, borrowed, built_in, construct, inspect_model
from snrbench.backends.protocol import Choice
from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import IWAE, PROBED, Estimator
from snrbench.core.models import Categorical, Gaussian, Gmm, Own, Sbn, Vae
from snrbench.data import Data
from snrbench.data.problem_file import read_problem
from snrbench.data.synthetic import draw_points
from snrbench.measurement import reference as references
from snrbench.measurement.cells import measure_cell
from snrbench.measurement.crosscheck.compare import compare
from snrbench.measurement.crosscheck.probe import probe
from snrbench.measurement.problem import Cell, Problem, kept_coordinates
from snrbench.measurement.replicates import Replicates
from snrbench.measurement.twins import check_own_estimator, refusal
from snrbench.plugins.estimators import with_function
from snrbench.stats.missing import with_reasons
from snrbench.stats.moments import Moments
from snrbench.store.layout import describe
from snrbench.theory import exact_theory
from snrbench.training.checkpoints import Checkpoint, checkpoint_dataset, to_checkpoint
from snrbench.training.evaluation import Evaluator
from snrbench.training.loop import Loop, Run, train
from snrbench.training.recipe import Recipe

DATA = Path(__file__).parent / "fixtures"
ROOT = Path(__file__).parents[1]
PAPER = ["vae", "iwae", "ciwae:beta=0.3", "piwae", "dreg", "stl"]
DRAWING = [one for one in PROBED if Estimator.parse(one).record.draws]  # for discrete latents only
ALL = [one for one in PROBED if one not in DRAWING]
SCORED = [one for one in ALL if not Estimator.parse(one).record.needs_path]  # for discrete latents
MODELS = {"gaussian": Gaussian(3, 0.6, offset=0.3), "vae": Vae(6, 2, (5, 4))}
EVERY_MODEL = MODELS | {"deep": Vae(6, 3, (5,), 2, (4,), "gaussian")}
DISCRETE = {"gmm": Gmm(4), "sbn": Sbn(6, (3, 2)), "categorical": Categorical(6, 2, 3, (4,))}


def slow(*values):
    """A case of a grid that is left to `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_but(cases, *quick):
    """The cases of a grid of one argument, of which only the `quick` ones are in `make test`."""
    assert all(one in cases for one in quick)
    return [one if one in quick else slow(one) for one in cases]


slow_in_tfp = pytest.mark.parametrize("backend", ["torch", slow("tfp")], indirect=True)


def data_for(model, points=5):
    random = np.random.default_rng(0)
    if (
        not isinstance(model, Sbn | Categorical)
        and getattr(model, "likelihood", "gaussian") == "gaussian"
    ):
        return Data(*random.normal(size=(2, points, model.features)), binarize=False)
    grey, test = random.random((2, points, model.features))
    return Data(grey, test.round(), binarize=True)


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


def parsed(labels):
    return [Estimator.parse(one) if isinstance(one, str) else one for one in labels]


def gradients(backend, problem, labels, M, K, replicates=3, first=0):
    """Each estimator's gradients [R − first, C] on noise that is the same for every backend."""
    drawn = Replicates(problem, shared_noise(backend), parsed(labels), M, K)
    values = np.concatenate([block[0] for block in drawn.blocks(first, replicates)])
    return {label: values[:, e] for e, label in enumerate(labels)}


def assert_same_in_blocks(backend, problem, labels, M, K, samples, points=0, tolerance=1e-11):
    """A memory budget of so many samples and points changes the gradients only by rounding.

    It compares the second replicate, so that a block must find its place in the noise.
    """
    whole = gradients(backend, problem, labels, M, K, 2)
    sampler = backend.sampler(problem.model, problem.parameters, parsed(labels), M, K, problem.kept)
    budget = samples * sampler.footprint.sample + points * sampler.footprint.point
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Own, "least_block_bytes", 0)
        before, backend.block_bytes = backend.block_bytes, budget
        found = gradients(backend, problem, labels, M, K, 2, first=1)
        backend.block_bytes = before
    for label, values in found.items():
        assert_close(values, whole[label][1:], tolerance)


def cell_of(backend, problem, labels, M, K, replicates, seed=0, precision=None, reference_K=None):
    problem, cell = replace(problem, seed=seed), Cell(M, K, replicates, precision)
    shared = references.reference(backend, problem, reference_K)
    found = measure_cell(backend, problem, parsed(labels), cell, shared)
    return with_reasons(describe(found.assign(log_p=shared.log_p)))


def drawn_problem(dim, points, offset=0.01, variance=2 / 3, seed=0):
    """A Gaussian problem, made as the workflow makes it."""
    model, x = Gaussian(dim, variance, offset), draw_points(dim, points, seed).train
    return Problem(model, model.initial(x, seed), x, kept_coordinates(model, seed))


def theory_of(problem):
    return exact_theory(problem.model, problem.parameters, problem.x)


def idx(images):
    return struct.pack(">4I", 2051, *images.shape) + images.tobytes()


def planned_data(section, seed=0, **model):
    """What the workflow makes of a config's data section."""
    # Imported here, since the other helpers must work without pydantic.
    from snrbench.pipeline.config.load import load_study
    from snrbench.pipeline.grid import Grid
    from snrbench.pipeline.kinds.prepare_data import make_data

    experiment = {"model": {"name": "vae", **model}, "data": section}
    study = load_study({"seed": seed, "experiments": {"e": experiment}})
    return make_data(Grid(study.config).setups[0].data)


def assert_close(actual, expected, tolerance=1e-11):
    assert np.linalg.norm(expected) > 0
    assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected)


def own_problem(backend, kind, points=4, **args):
    """A name in own_models.py, or a subclass, with parameters that don't depend on the backend."""
    models = import_module("own_models" + "_tfp" * (backend.name == "tfp"))
    factory = getattr(models, kind) if isinstance(kind, str) else kind
    x = data_for(MODELS["gaussian"], points).train
    module = construct(backend, factory, args, None, Data(x, x, False), 0)
    check_mistakes(module)
    start = problem_for(MODELS["gaussian"], points).parameters
    model = as_model(module, lambda _: start)
    return Problem(model, start, x, kept_coordinates(MODELS["gaussian"], 0))


def as_users(backend, problem):
    """The same problem, with the backend's class for its model taken for a user's own."""
    classes = import_module(f"snrbench.backends.{backend.name}.models.built_in").MODELS
    dtype = {"dtype": backend.tensor(problem.x).dtype} if backend.name == "tfp" else {}
    module = built_in(classes, problem.model, **dtype)
    check_mistakes(inspector := inspect_model(backend, module, Data(problem.x, problem.x, False)))
    own = as_model(inspector)
    assert own.shapes == problem.model.shapes
    assert all(own.role(name) == problem.model.role(name) for name in own.shapes)
    return replace(problem, model=own)


def lone_trainer(backend, model, state, estimator, M, K):
    return backend.trainer(model, [state], [Choice(*parsed([estimator]), M, K)])


def saved_when(due, backend, model, data, recipe, start, epochs):
    """A run's end, and its checkpoint before each step at which `due()` holds."""
    saved, run = [], Run(recipe, start, Estimator.parse(recipe.estimator))
    (end,) = Loop(backend, model, data, [run]).train(epochs, due, lambda now: saved.append(now[0]))
    return end, saved


def own_estimator(function, backend="torch", **options):
    return with_function(Estimator(function.__name__, tuple(options.items())), function, backend)
