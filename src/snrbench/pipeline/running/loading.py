"""From a job's settings to its backend, model, data, estimators, checkpoint and problem."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from snrbench.backends import load_backend
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.data import Data
from snrbench.measurement.problem import Origin, Problem
from snrbench.measurement.twins import verdicts
from snrbench.pipeline.config.own import Code
from snrbench.pipeline.kinds.check_estimator import estimator_checks
from snrbench.pipeline.kinds.prepare_data import read_data
from snrbench.pipeline.running.models import open_model
from snrbench.pipeline.runs import Setup, Subject, Trained, Training
from snrbench.plugins.estimators import load_estimators
from snrbench.store.files import read_dataset
from snrbench.training.checkpoints import Checkpoint, to_checkpoint
from snrbench.training.proof import Prover


class Loaded:
    """A setup's backend, model and data."""

    def __init__(self, setup: Setup, backend: Backend | None = None, data: Data | None = None):
        data = data or read_data(setup.data.output)
        self.setup = setup
        self.backend = backend or load_backend(setup.backend, setup.device, setup.dtype)
        self.model, self.data = open_model(self.backend, setup, data)

    @cached_property
    def prover(self) -> Prover:
        return Prover(self.backend, self.model, self.data)

    def estimators(self, labels: Iterable[str], code: Mapping[str, Code] | None) -> list[Estimator]:
        return open_estimators(self.backend, labels, code)

    def checked(self, labels: Sequence[str], code: Mapping[str, Code] | None) -> list[Estimator]:
        """With the verdicts that `check_estimator` stored, so that a cell needn't test again."""
        estimators = self.estimators(labels, code)
        for job in estimator_checks(self.setup, labels, code):
            if (refusal := json.loads(job.output.read_bytes())["refusal"]) is not None:
                verdicts(self.backend)[estimators[labels.index(job.estimator)]] = refusal
        return estimators

    def checkpoint(self, training: Training, path: Path) -> Checkpoint:
        self.require_fit(training, checkpoint := read_checkpoint(training, path))
        return checkpoint

    def require_fit(self, training: Training, checkpoint: Checkpoint) -> None:
        """Call it before a checkpoint's parameters run through the model.

        The other backend's class is not held to the proof. The cross-check compares the two.
        """
        setup = training.setup
        if self.backend.name == setup.backend and (misfit := self.prover.misfit(checkpoint)):
            raise UserError(
                f"{setup.model.name} is no longer the model that trained {training.curves.parent}: "
                f"{misfit}. Something that it uses has changed, such as an environment variable, "
                "an installed package or an unseeded random number. Undo that, or move "
                f"results/{setup.data.experiment} away to train again"
            )

    def problem(self, subject: Subject, checkpoint: Checkpoint | None = None) -> Problem:
        """At the model's start, or at the subject's checkpoint, which is read unless given."""
        if trained := subject.trained:
            training = trained.training
            checkpoint = checkpoint or read_checkpoint(training, trained.path)
            self.require_fit(training, checkpoint)
            parameters, declined = checkpoint.state.parameters, bool(checkpoint.declined)
            origin = Origin(training.setup.backend, training.recipe, trained.epoch, declined)
        else:
            parameters, origin = self.model.initial(self.data.train, subject.seed), None
        size, seed = subject.batch_size, subject.seed
        return Problem.on(self.model, parameters, self.data, size, seed, origin)


def open_estimators(
    backend: Backend, labels: Iterable[str], code: Mapping[str, Code] | None
) -> list[Estimator]:
    return load_estimators(labels, {k: one.found for k, one in (code or {}).items()}, backend.name)


def open_checkpoint(path: Path) -> tuple[Trained, Checkpoint]:
    stored = read_dataset(path)
    try:
        return Trained.model_validate_json(stored.attrs["config"]), to_checkpoint(stored)
    except (ValidationError, KeyError):
        raise UserError(f"{path} is not a checkpoint. Give one of a run's epoch-N.nc") from None


def read_checkpoint(training: Training, path: Path) -> Checkpoint:
    if not path.exists():
        raise UserError(f"{path} is gone. To make it again, add --forcerun train_model")
    trained, checkpoint = open_checkpoint(path)
    places = trained.path, training.step_checkpoint(checkpoint.state.step)
    if trained.training.digest != training.digest or path.name not in (one.name for one in places):
        raise UserError(f"{path} is from other settings. Move it out of that folder")
    return checkpoint
