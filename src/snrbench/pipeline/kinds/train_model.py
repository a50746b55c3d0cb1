"""Training one run on one backend with one seed, and with it the others of its stack."""

import math
from typing import Self

from pydantic import Field

from snrbench.pipeline.config.own import Code
from snrbench.pipeline.config.schema import Train
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds.check_model import model_needs
from snrbench.pipeline.nominal import Work, step_bytes
from snrbench.pipeline.runs import CURVES, Setup, Trained, Training
from snrbench.pipeline.sizes import Sizes
from snrbench.training.recipe import Recipe


class TrainJob(Job):
    rule, pattern, is_training = "train_model", CURVES, True
    training: Training
    epochs: tuple[int, ...]  # of the checkpoints to store, rising
    checkpoint_minutes: float = Train().checkpoint_minutes
    # The runs that it may train together. They are no setting: each stays a job of its own.
    stack: tuple[Recipe, ...] = Field(default=(), exclude=True)

    def of(self, recipe: Recipe) -> Self:
        """The same job for another run of its stack."""
        training = self.training.model_copy(update={"recipe": recipe})
        return self.model_copy(update={"training": training})

    @property
    def last(self) -> Trained:
        """The last checkpoint that it stores."""
        return Trained(training=self.training, epoch=self.epochs[-1])

    @property
    def needs(self) -> list[Job]:
        setup, recipe = self.training.setup, self.training.recipe
        return model_needs(setup, recipe.seed, [recipe.estimator], self.training.code)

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
    def wildcards(self) -> dict[str, str]:
        return self.training.wildcards

    @property
    def title(self) -> str:
        return f"training of {self.training.name} on {self.runs_on.backend}"

    def _points(self, sizes: Sizes) -> int:
        """A trial may hold out more of them than the experiment does."""
        return sizes.points + sizes.validation - getattr(self.runs_on.data.source, "validation", 0)

    def steps_in_epoch(self, sizes: Sizes) -> int:
        return math.ceil(self._points(sizes) / self.training.recipe.batch_size)

    def saved_steps(self, sizes: Sizes) -> int:
        """The step of the run's last checkpoint, or at most this job's last step."""
        in_epoch = self.steps_in_epoch(sizes)
        steps = (stored.step for stored in self.training.stored(in_epoch))
        return min(max(steps, default=0), self.epochs[-1] * in_epoch)

    def work(self, sizes: Sizes) -> Work:
        recipe, epochs = self.training.recipe, self.epochs[-1]
        return Work(
            traces=len(self.epochs),
            steps=epochs * self.steps_in_epoch(sizes),
            trained=epochs * self._points(sizes) * recipe.M * recipe.K,
            scored=epochs * sizes.curve_samples,
        )

    def memory(self, sizes: Sizes) -> int:
        recipe = self.training.recipe
        return step_bytes(sizes.model, recipe.batch_size, recipe.M * recipe.K)

    def disk(self, sizes: Sizes) -> int:
        return (len(self.epochs) + 1) * sizes.checkpoint_bytes

    def run(self) -> Dataset:
        from snrbench.pipeline.running.training import finish_training
        from snrbench.training.checkpoints import curves_dataset

        curves = curves_dataset(finish_training(self, loaded := self.runs_on.load()))
        return self.made(curves, self.training.recipe.seed, loaded.backend)


def train_jobs(grid: Grid) -> list[TrainJob]:
    minutes = (grid.experiment.train or Train()).checkpoint_minutes
    epochs = tuple(sorted({*grid.snr_epochs, *grid.evaluated_epochs}))
    return [
        TrainJob(training=one, epochs=epochs, checkpoint_minutes=minutes) for one in grid.trainings
    ]
