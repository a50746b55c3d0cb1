"""The jobs of the suite. A light task's job trains many runs, since one is shorter than a start."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from snrbench.compare.suite.stored import Contents, stored_contents
from snrbench.compare.suite.tasks import BATCH_SIZE, SCHEDULE, Task
from snrbench.config.own import Code
from snrbench.config.schema import Config
from snrbench.config.suite import Suite, experiment_name
from snrbench.core.estimators import labelled
from snrbench.plan.checks import estimator_checks, model_needs
from snrbench.plan.compute import CostJob, TrainJob
from snrbench.plan.grid import Grid
from snrbench.plan.job import Job
from snrbench.plan.placement import default_device
from snrbench.plan.runs import Subject, Trained, Training
from snrbench.plan.setup import SetupJob
from snrbench.training.recipe import Recipe

BOARD = "leaderboard"  # the name of its page
_ESTIMATORS_IN_A_JOB = 4


class TaskJob(SetupJob):
    task: str
    estimators: tuple[str, ...]
    splits: tuple[tuple[int, int], ...]
    code: dict[str, Code] | None = None
    stored: str | None = None  # the fingerprint of the stored results, if it reads them

    def _needs(self, seeds: Iterable[int]) -> list[Job]:
        models = (job for seed in seeds for job in model_needs(self.setup, seed))
        jobs = [*models, *estimator_checks(self.setup, self.estimators, self.code)]
        return list({job.output: job for job in jobs}.values())


class GradientsJob(TaskJob):
    """Measures the bias and SNR on the subject, or on the stored copy of its parameters."""

    rule, pattern = "measure_gradients", "results/{experiment}/jobs/gradients/{backend}/{job}.nc"
    subject: Subject
    replicates: int
    reference_K: int | None = None

    @property
    def needs(self) -> list[Job]:
        return self._needs([self.subject.seed])

    @property
    def checkpoint(self) -> Trained | None:
        return self.subject.trained


class RunsJob(TaskJob):
    """Trains each of its estimators with each split and seed, and scores the runs."""

    seeds: tuple[int, ...]
    epochs: int
    batch_size: int
    validation_samples: int
    long: bool  # its runs save checkpoints

    @property
    def runs(self) -> int:
        return len(self.estimators) * len(self.splits) * len(self.seeds)

    def recipe(self, label: str, split: tuple[int, int], rate: float, seed: int) -> Recipe:
        return Recipe(label, *split, rate, SCHEDULE, self.batch_size, seed)

    def _trains(self, rates: Iterable[float]) -> list[Training]:
        runs = product(self.estimators, self.splits, rates, self.seeds) if self.long else ()
        return [Training.of(self.setup, self.recipe(*run), self.code) for run in runs]


class TuningJob(RunsJob):
    rule, pattern = "tune_rates", "results/{experiment}/jobs/tuning/{backend}/{job}.nc"
    rates: tuple[float, ...]

    @property
    def runs(self) -> int:
        return super().runs * len(self.rates)

    @property
    def trains(self) -> list[Training]:
        return self._trains(self.rates)

    @property
    def needs(self) -> list[Job]:
        return self._needs(self.seeds)


class TunedRunsJob(RunsJob):
    """Its runs have the rates that were best in `tuning`, or else the stored ones."""

    rule, pattern = "train_tuned", "results/{experiment}/jobs/tuned/{backend}/{job}.nc"
    tuning: tuple[TuningJob, ...]
    test_samples: int

    @property
    def trains(self) -> list[Training]:
        return self._trains({rate for job in self.tuning for rate in job.rates})

    @property
    def needs(self) -> list[Job]:
        return [*self.tuning, *self._needs(self.seeds)]


@dataclass(frozen=True)
class TaskPlan:
    name: str
    task: Task
    grid: Grid
    labels: tuple[str, ...]  # all of the leaderboard's estimators
    yours: tuple[str, ...]
    stored: Contents | None  # if the task's results are among them

    @property
    def reused(self) -> list[str]:
        return [one for one in self.labels if self.stored and one in self.stored.estimators]

    @property
    def _shared(self) -> list[str]:
        """The built-ins to compute. Each of yours has its own jobs, so an edit reruns no others."""
        return [one for one in self.labels if one not in (*self.reused, *self.yours)]

    @property
    def _apart(self) -> list[list[str]]:
        return [[one] for one in self.labels if one in self.yours and one not in self.reused]

    def _settings(self, labels: Sequence[str], reads_stored: bool) -> dict[str, Any]:
        return {
            "setup": self.grid.fastest,
            "task": self.name,
            "estimators": tuple(labels),
            "code": self.grid.code(labels),
            "stored": self.stored.fingerprint if self.stored and reads_stored else None,
        }

    @property
    def pilot(self) -> TrainJob | None:
        """The baseline's run on whose model the gradients are measured, if it must be trained."""
        at_the_start = self.grid.experiment.model.record.synthetic
        return None if at_the_start or self.stored else self.grid.train_jobs()[0]

    def _gradients(self, labels: Sequence[str]) -> GradientsJob:
        pilot, exact = self.pilot, self.grid.experiment.model.record.synthetic
        trained = Trained(training=pilot.training, epoch=pilot.epochs[-1]) if pilot else None
        return GradientsJob(
            **self._settings(labels, not exact),
            splits=self.task.splits,
            subject=Subject(trained=trained, batch_size=BATCH_SIZE, seed=0),
            replicates=self.task.replicates,
            reference_K=None if exact else self.task.reference_K,
        )

    @cached_property
    def gradients(self) -> list[GradientsJob]:
        return [self._gradients(labels) for labels in (self._shared, *self._apart) if labels]

    def _runs(
        self, labels: Sequence[str], task: Task, tuned_here: bool = True
    ) -> Iterator[TunedRunsJob]:
        def parts(values: tuple[Any, ...]) -> list[tuple[Any, ...]]:
            return [(one,) for one in values] if task.long else [values]

        for splits in parts(task.splits):
            settings = self._settings(labels, not tuned_here)
            settings |= {"epochs": task.epochs, "batch_size": BATCH_SIZE, "long": task.long}
            settings |= {"splits": splits, "validation_samples": task.validation_samples}
            tuning = tuple(
                TuningJob(**settings, rates=rates, seeds=seeds)
                for rates, seeds in product(parts(task.rates), parts(task.tuning_seeds))
                if tuned_here
            )
            for seeds in parts(task.seeds):
                yield TunedRunsJob(
                    **settings, seeds=seeds, tuning=tuning, test_samples=task.test_samples
                )

    @cached_property
    def runs(self) -> list[TunedRunsJob]:
        task, discrete = self.task, self.grid.experiment.model.record.discrete
        unable = [one for one in self._shared if discrete and labelled(one).record.needs_path]
        able = [one for one in self._shared if one not in unable]
        size = 1 if task.long else _ESTIMATORS_IN_A_JOB
        groups = [*(able[i : i + size] for i in range(0, len(able), size)), *self._apart]
        jobs = [job for labels in groups for job in self._runs(labels, task)]
        # Those that are sure to decline share the least of jobs, which stores their reasons.
        least = replace(task, epochs=1, rates=task.rates[:1], seeds=task.seeds[:1], long=False)
        return jobs + list(self._runs(unable, least) if unable else ())

    @cached_property
    def checks(self) -> list[TaskJob]:
        """The baseline's jobs that show whether the stored results hold on this machine."""
        labels = [self.task.baseline]
        return (
            [self._gradients(labels), *self._runs(labels, self.task, tuned_here=False)]
            if self.stored
            else []
        )

    @cached_property
    def cost(self) -> CostJob:
        return self.grid.cost_job().model_copy(update={"cells": self.task.splits})

    @property
    def jobs(self) -> list[Job]:
        """Those whose outputs the leaderboard reads."""
        tuning = {one.output: one for job in self.runs for one in job.tuning}
        return [*self.gradients, *tuning.values(), *self.runs, *self.checks, self.cost]


class LeaderboardJob(Job):
    rule, pattern = "collect_leaderboard", "results/leaderboard.nc"
    config: Config
    stored: Contents | None = None

    @property
    def suite(self) -> Suite:
        assert self.config.suite is not None
        return self.config.suite

    @property
    def tasks(self) -> list[TaskPlan]:
        suite, stored = self.suite, self.stored
        return [
            TaskPlan(
                name,
                task,
                Grid(self.config.only(experiment_name(name))),
                suite.labels,
                suite.estimators,
                stored if stored and stored.tasks.get(name) == task.fingerprint else None,
            )
            for name, task in suite.chosen.items()
        ]

    @property
    def needs(self) -> list[Job]:
        return [job for task in self.tasks for job in task.jobs]

    @property
    def follows(self) -> list[Job]:
        return [pilot for task in self.tasks if (pilot := task.pilot)]

    @property
    def sources(self) -> list[Path]:
        return [job.output for job in self.needs]


class LeaderboardPageJob(Job):
    # With a wildcard, the rule can't claim the page of an experiment that has this name.
    rule, pattern = "render_leaderboard", "reports/{board}.html"
    board: LeaderboardJob

    @property
    def wildcards(self) -> dict[str, str]:
        return {"board": BOARD}

    @property
    def needs(self) -> list[Job]:
        return [self.board]

    @property
    def sources(self) -> list[Path]:
        return [self.board.output, self.output.with_suffix("") / self.board.output.name]


def suite_page(config: Config) -> LeaderboardPageJob:
    """The suite's last job."""
    suite = config.suite
    usable = suite and suite.stored and suite.size == "small" and default_device(config) == "cpu"
    stored = stored_contents() if usable else None
    return LeaderboardPageJob(board=LeaderboardJob(config=config, stored=stored))
