"""What the jobs of a suite's task share. One may train many runs, each shorter than a start."""

import math
from collections.abc import Iterable
from itertools import product
from typing import TYPE_CHECKING

from snrbench.compare.suite.tasks import SCHEDULE
from snrbench.pipeline.config.own import Code
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds.check_model import model_needs
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.nominal import Work, step_bytes
from snrbench.pipeline.runs import Setup, Training
from snrbench.pipeline.sizes import Sizes
from snrbench.training.recipe import Recipe

if TYPE_CHECKING:
    from snrbench.compare.suite.runs import TaskRuns
    from snrbench.training.checkpoints import Checkpoint


class TaskJob(Job):
    setup: Setup
    task: str
    estimators: tuple[str, ...]
    splits: tuple[tuple[int, int], ...]
    code: dict[str, Code] | None = None
    stored: str | None = None  # the fingerprint of the stored results, if it reads them

    def _needs(self, seeds: Iterable[int]) -> list[Job]:
        each = (model_needs(self.setup, seed, self.estimators, self.code) for seed in seeds)
        return list({job.output: job for jobs in each for job in jobs}.values())


class RunsJob(TaskJob):
    """Trains each of its estimators with each split and seed, and scores the runs."""

    is_training = True
    seeds: tuple[int, ...]
    epochs: int
    batch_size: int
    validation_samples: int
    long: bool  # its runs save checkpoints

    @property
    def runs(self) -> int:
        return len(self.estimators) * len(self.splits) * len(self.seeds)

    @property
    def title(self) -> str:
        return f"{self.rule} of {', '.join(self.estimators)} in {self.setup.data.experiment}"

    def recipe(self, label: str, split: tuple[int, int], rate: float, seed: int) -> Recipe:
        return Recipe(label, *split, rate, SCHEDULE, self.batch_size, seed)

    def _trains(self, rates: Iterable[float]) -> list[Training]:
        runs = product(self.estimators, self.splits, rates, self.seeds) if self.long else ()
        return [Training.of(self.setup, self.recipe(*run), self.code) for run in runs]

    def work(self, sizes: Sizes) -> Work:
        curves = self.long * self.epochs * sizes.curve_samples
        return Work(
            steps=self.runs * self.epochs * math.ceil(sizes.points / self.batch_size),
            trained=self.runs * self.epochs * sizes.points * math.prod(self.splits[0]),
            scored=self.runs * (sizes.validation * self.validation_samples + curves),
        )

    def memory(self, sizes: Sizes) -> int:
        return step_bytes(sizes.model, self.batch_size, self.runs * math.prod(self.splits[0]))

    def disk(self, sizes: Sizes) -> int:
        return 2 * sizes.checkpoint_bytes if self.long else super().disk(sizes)

    def _open(self) -> "TaskRuns":
        from snrbench.compare.suite.runs import TaskRuns
        from snrbench.pipeline.running.training import finish_training

        loaded = self.setup.load()
        estimators = loaded.estimators(self.estimators, self.code)

        def with_checkpoints(recipe: Recipe) -> "Checkpoint":
            training = Training.of(self.setup, recipe, self.code)
            return finish_training(TrainJob(training=training, epochs=(self.epochs,)), loaded)

        return TaskRuns(
            loaded.backend,
            loaded.model,
            loaded.data,
            estimators=dict(zip(self.estimators, estimators, strict=True)),
            splits=self.splits,
            seeds=self.seeds,
            epochs=self.epochs,
            batch_size=self.batch_size,
            validation_samples=self.validation_samples,
            train_long=with_checkpoints if self.long else None,
        )
