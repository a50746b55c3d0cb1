"""The jobs that train, score and measure a model."""

from typing import Self

from pydantic import Field

from snrbench.config.own import Code
from snrbench.plan.checks import estimator_checks, model_needs
from snrbench.plan.job import Job
from snrbench.plan.runs import CURVES, Subject, Trained, Training
from snrbench.plan.setup import Setup, SetupJob
from snrbench.training.recipe import Recipe


class TrainJob(Job):
    rule, pattern = "train_model", CURVES
    training: Training
    epochs: tuple[int, ...]  # of the checkpoints to store, rising
    checkpoint_minutes: float
    # The runs that it may train together. They are no setting: each stays a job of its own.
    stack: tuple[Recipe, ...] = Field(default=(), exclude=True)

    def of(self, recipe: Recipe) -> Self:
        """The same job for another run of its stack."""
        training = self.training.model_copy(update={"recipe": recipe})
        return self.model_copy(update={"training": training})

    @property
    def wildcards(self) -> dict[str, str]:
        return self.training.wildcards

    @property
    def runs_on(self) -> Setup:
        return self.training.setup

    @property
    def trains(self) -> list[Training]:
        return [self.training]

    @property
    def estimators_code(self) -> dict[str, Code] | None:
        return self.training.code

    @property
    def needs(self) -> list[Job]:
        setup, recipe = self.training.setup, self.training.recipe
        checks = estimator_checks(setup, [recipe.estimator], self.training.code)
        return [*model_needs(setup, recipe.seed), *checks]


class EvaluateJob(Job):
    rule, pattern = "evaluate_model", "results/{experiment}/jobs/evaluate/{backend}/{job}.nc"
    trained: Trained
    samples: int
    points: int | None = None

    @property
    def wildcards(self) -> dict[str, str]:
        return self.runs_on.wildcards(f"{self.trained.name}-{self.digest}")

    @property
    def runs_on(self) -> Setup:
        return self.trained.training.setup

    @property
    def needs(self) -> list[Job]:
        return [self.runs_on.data]

    @property
    def checkpoint(self) -> Trained:
        return self.trained


class ReferenceJob(SetupJob):
    rule, pattern = "measure_reference", "results/{experiment}/jobs/reference/{backend}/{job}.nc"
    subject: Subject
    K: int | None = None

    @property
    def wildcards(self) -> dict[str, str]:
        return self.setup.wildcards(self.subject.prefix + self.digest)

    @property
    def needs(self) -> list[Job]:
        trained = self.subject.trained
        return model_needs(self.setup, (trained.training.recipe if trained else self.subject).seed)

    @property
    def checkpoint(self) -> Trained | None:
        return self.subject.trained


class SnrJob(SetupJob):
    rule, pattern = "measure_snr", "results/{experiment}/jobs/snr/{backend}/{job}.nc"
    reference: ReferenceJob
    estimators: tuple[str, ...]
    M: int
    K: int
    replicates: int
    precision: float | None = None
    code: dict[str, Code] | None = None

    @property
    def wildcards(self) -> dict[str, str]:
        prefix = self.reference.subject.prefix
        return self.setup.wildcards(f"{prefix}M{self.M}-K{self.K}-{self.digest}")

    @property
    def needs(self) -> list[Job]:
        own = self.reference.model_copy(update={"setup": self.setup}).needs
        return [*own, self.reference, *estimator_checks(self.setup, self.estimators, self.code)]

    @property
    def checkpoint(self) -> Trained | None:
        return self.reference.checkpoint


class ProbeJob(SetupJob):
    rule, pattern = "probe_backend", "results/{experiment}/jobs/probe/{backend}/{job}.nc"
    estimators: tuple[str, ...]
    trained: tuple[str, ...]  # those that also take training steps
    seed: int

    @property
    def needs(self) -> list[Job]:
        return model_needs(self.setup, self.seed)


class CostJob(SetupJob):
    """One job times every cell, since times from different machines can't be compared."""

    rule, pattern = "measure_cost", "results/{experiment}/cost.nc"
    subject: Subject
    estimators: tuple[str, ...]
    cells: tuple[tuple[int, int], ...]
    code: dict[str, Code] | None = None

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.setup.data.experiment}

    @property
    def needs(self) -> list[Job]:
        return [
            *model_needs(self.setup, self.subject.seed),
            *estimator_checks(self.setup, self.estimators, self.code),
        ]
