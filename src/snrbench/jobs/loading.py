"""From a job's settings to its backend, model, data, estimators and problem."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from snrbench.backends import load_backend
from snrbench.backends.own_model import as_model, construct, data_of
from snrbench.backends.protocol import Backend, Inspector
from snrbench.config.own import Code
from snrbench.config.own_model import OwnModel
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model, Parameters
from snrbench.data import Data
from snrbench.jobs.checkpoints import read_checkpoint, require_fit
from snrbench.jobs.prepare import read_data
from snrbench.measurement.problem import Origin, Problem
from snrbench.plan.checks import CheckModelJob
from snrbench.plan.runs import Subject
from snrbench.plan.setup import Setup
from snrbench.plugins.code import load_code, run_afresh
from snrbench.plugins.estimators import load_estimators
from snrbench.plugins.pyro import PyroPair, from_pyro
from snrbench.store.files import read_dataset
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.proof import Prover


def open_estimators(
    backend: Backend, labels: Iterable[str], code: Mapping[str, Code] | None
) -> list[Estimator]:
    return load_estimators(labels, {k: one.found for k, one in (code or {}).items()}, backend.name)


def construct_own(backend: Backend, section: OwnModel, data: Data, seed: int) -> Inspector:
    found = [code.found for code in section.code]

    def pyro_pair() -> PyroPair:
        run_afresh(section.names)
        return from_pyro(*map(load_code, section.names, found))

    if section.guide:
        return construct(backend, pyro_pair, {}, None, data, seed)
    place = section.backends.index(backend.name)
    factory = load_code(section.names[place], found[place])
    weights = None if place else section.weights  # the second backend starts as the first does
    return construct(backend, factory, section.args, weights, data, seed)


def open_model(backend: Backend, setup: Setup, data: Data) -> tuple[Model, Data]:
    """A built-in model or the user's. From here on, nothing tells them apart but their facts."""
    if not isinstance(setup.model, OwnModel):
        return setup.model.build(data.train.shape[1]), data

    def start(seed: int) -> Parameters:
        stored = read_dataset(CheckModelJob(setup=setup, seed=seed).first.output)
        return wrapped.buffers() | {str(name): values.values for name, values in stored.items()}

    # Every job constructs it with seed 0, since no checkpoint holds what never changes.
    own = as_model(wrapped := construct_own(backend, setup.model, data, 0), start)
    # The two backends' classes may order their parameters differently, but share one dataset.
    own = replace(own, shapes=dict(sorted(own.shapes.items()))) if setup.model.tfp else own
    return own, data_of(own, data)


def open_setup(setup: Setup) -> tuple[Backend, Model, Data]:
    data = read_data(setup.data.output)
    backend = load_backend(setup.backend, setup.device, setup.dtype)
    return backend, *open_model(backend, setup, data)


def make_problem(
    backend: Backend, model: Model, data: Data, subject: Subject, checkpoint: Checkpoint | None
) -> Problem:
    """At the subject's `checkpoint`, or without one at the model's start."""
    if subject.trained and checkpoint:
        training, parameters = subject.trained.training, checkpoint.state.parameters
        require_fit(Prover(backend, model, data), training, checkpoint)
        origin = Origin(
            training.setup.backend,
            training.recipe,
            subject.trained.epoch,
            bool(checkpoint.declined),
        )
    else:
        parameters, origin = model.initial(data.train, subject.seed), None
    return Problem.on(model, parameters, data, subject.batch_size, subject.seed, origin)


def open_problem(setup: Setup, subject: Subject) -> tuple[Backend, Problem]:
    (backend, model, data), trained = open_setup(setup), subject.trained
    checkpoint = read_checkpoint(trained.training, trained.path) if trained else None
    return backend, make_problem(backend, model, data, subject, checkpoint)
