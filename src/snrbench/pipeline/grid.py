"""One experiment of a config: the models that it runs, and its training runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TypeVar

from snrbench.compare.trial.state import PATH_ESTIMATORS
from snrbench.core.estimators import labelled
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.own import Code, code_of
from snrbench.pipeline.config.schema import Config, Evaluate, Experiment, Snr
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.prepare_data import DataJob
from snrbench.pipeline.runs import IMAGE_BATCH_SIZE, Setup, Subject, Training
from snrbench.training.recipe import Recipe, schedule_of

# A measurement is heavy from this many samples times the model's width. That decides its device,
# and so its noise, which makes this number part of the results.
_HEAVY = 10**9
J = TypeVar("J", bound=Job)


def default_device(config: Config) -> str:
    """In a GPU study, `auto` means that the heavy jobs must have a GPU."""
    return "cuda" if config.gpu and config.device == "auto" else config.device


@dataclass(frozen=True)
class Grid:
    config: Config  # of one experiment

    @property
    def name(self) -> str:
        (name,) = self.config.experiments
        return name

    @property
    def experiment(self) -> Experiment:
        return self.config.experiments[self.name]

    @cached_property
    def data(self) -> DataJob:
        model, given = self.experiment.model, self.experiment.data or DataSet()
        source = model.drawn_points(self.config.seed) or given
        return DataJob(experiment=self.name, source=source, binary=model.binary(given))

    @cached_property
    def setups(self) -> list[Setup]:
        config, model, device = self.config, self.experiment.model, default_device(self.config)
        return [
            Setup(data=self.data, model=model, backend=backend, device=device, dtype=config.dtype)
            for backend in config.backends
        ]

    def is_heavy(self, subject: Subject, samples: int) -> bool:
        """Whether that many samples for each of the subject's points are worth a GPU."""
        drawn = self.experiment.model.drawn_points(0)
        points = subject.batch_size or (drawn.points if drawn else IMAGE_BATCH_SIZE)
        return points * samples * self.experiment.model.width >= _HEAVY

    def placed(self, job: J) -> J:
        """The job, with its `setup` moved to the CPU if it is a light one of a GPU study."""
        setup = job.runs_on
        if not setup or default_device(self.config) == self.config.device or job.is_heavy(self):
            return job
        return job.model_copy(update={"setup": setup.model_copy(update={"device": "cpu"})})

    @property
    def fastest(self) -> Setup:
        return min(self.setups, key=lambda setup: setup.backend != "torch")

    def code(self, labels: Iterable[str]) -> dict[str, Code] | None:
        return code_of(labels, self.experiment.code)

    @property
    def seeds(self) -> tuple[int, ...]:
        train = self.experiment.train
        return train.seeds if train and train.seeds else (self.config.seed,)

    @property
    def snr_epochs(self) -> tuple[int, ...]:
        snr, train = self.experiment.snr, self.experiment.train
        return (snr.epochs or (train.epochs,)) if snr and train else ()

    @property
    def evaluated_epochs(self) -> tuple[int, ...]:
        evaluate, train = self.experiment.evaluate or Evaluate(), self.experiment.train
        return tuple(sorted({*(evaluate.epochs or ()), train.epochs})) if train else ()

    @property
    def size(self) -> int:
        """The number of jobs, near enough for a limit, without making them."""
        snr, train = self.experiment.snr, self.experiment.train
        backends, runs = len(self.config.backends), 0
        if train:
            rates = sum(len(run.learning_rate or train.learning_rate) for run in train.runs)
            runs = backends * rates * len(self.seeds)
        models = runs * len(self.snr_epochs) if train else 1
        # A stage of a trial has at most three splits of each estimator, at each rate.
        tried = sum(
            3 * len(one.estimators or PATH_ESTIMATORS) * len(one.learning_rates)
            + 4 * len(one.seeds)
            for one in self.experiment.trials(0)
        )
        return (
            tried
            + runs * (1 + len(self.evaluated_epochs))
            + (models * backends * len(snr.cells) if snr else 0)
        )

    @cached_property
    def trainings(self) -> list[Training]:
        train = self.experiment.train
        if train is None:
            return []
        recipes: dict[object, Recipe] = {}  # a run that is listed twice is trained once
        for run in train.runs:
            for rate, seed in product(run.learning_rate or train.learning_rate, self.seeds):
                recipe = Recipe(
                    run.estimator,
                    run.M,
                    run.K,
                    rate,
                    schedule_of(train.schedule, train.epochs),
                    train.batch_size,
                    seed,
                    train.kl_weight,
                    train.kl_warmup,
                    train.sparse,
                    train.weight_decay,
                    train.clip_norm,
                )
                recipes.setdefault((run.key, rate, seed), recipe)
        return [
            Training.of(setup, recipe, self.code([recipe.estimator]))
            for setup in self.setups
            for recipe in recipes.values()
        ]

    @property
    def measured(self) -> list[Training]:
        """The trainings whose checkpoints the SNR jobs measure."""
        snr = self.experiment.snr or Snr()
        runs = {run.key for run in snr.runs or ()}
        return [
            one
            for one in self.trainings
            if (
                not runs or (labelled(one.recipe.estimator).key, one.recipe.M, one.recipe.K) in runs
            )
            and one.recipe.seed in (snr.seeds or self.seeds)
        ]
