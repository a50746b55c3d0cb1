"""Planning the suite's tasks, and joining their new and stored results into leaderboard.nc."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from snrbench.compare.suite.layout import LEADERBOARD_VARIABLES
from snrbench.compare.suite.stored import Contents, stored_results
from snrbench.compare.suite.tasks import BATCH_SIZE, VERSION, Task, split_label
from snrbench.core.estimators import labelled
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.config.suite import Suite, experiment_name
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._suite import TaskJob
from snrbench.pipeline.kinds.measure_cost import CostJob
from snrbench.pipeline.kinds.measure_gradients import GradientsJob
from snrbench.pipeline.kinds.train_model import TrainJob, train_jobs
from snrbench.pipeline.kinds.train_tuned import TunedRunsJob
from snrbench.pipeline.kinds.tune_rates import TuningJob
from snrbench.pipeline.runs import Subject
from snrbench.store.files import read_attributes
from snrbench.store.layout import describe
from snrbench.store.provenance import combined_provenance

_ESTIMATORS_IN_A_JOB = 4
_OF_STORED = ("versions", "git_commit", "device", "kernel")
_TIMES = ["seconds", "seconds_q1", "seconds_q3"]


@dataclass(frozen=True)
class TaskPlan:
    """The jobs of one task."""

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
        return None if at_the_start or self.stored else train_jobs(self.grid)[0]

    def _gradients(self, labels: Sequence[str]) -> GradientsJob:
        pilot, exact = self.pilot, self.grid.experiment.model.record.synthetic
        return GradientsJob(
            **self._settings(labels, not exact),
            splits=self.task.splits,
            subject=Subject(trained=pilot.last if pilot else None, batch_size=BATCH_SIZE, seed=0),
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
        records = {label: labelled(label).record for label in self._shared}
        unable = [k for k, one in records.items() if (one.needs_path if discrete else one.draws)]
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
        job = CostJob.of_experiment(self.grid.config, self.grid.name)
        assert job is not None
        return job.model_copy(update={"cells": self.task.splits})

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

    def run(self) -> Dataset:
        return self.join(self.tasks)

    def join(self, tasks: Sequence[TaskPlan]) -> Dataset:
        """The leaderboard of those tasks, whose jobs must have run."""
        import xarray as xr

        from snrbench.compare.suite.board import ranked
        from snrbench.stats.missing import with_reasons

        used = self.stored if any(task.stored for task in tasks) else None
        stored = stored_results(used.fingerprint) if used else xr.Dataset()
        parts = [ranked(_results(task, stored)).expand_dims(task=[task.name]) for task in tasks]
        board = xr.concat(parts, "task", coords="minimal", compat="equals", join="exact")
        board["yours"] = board["estimator"].isin(self.suite.estimators)
        made = [read_attributes(one.output) for task in tasks for one in task.jobs]
        task, typed = tasks[0].task, {"size": self.suite.size}
        typed |= self.suite.model_dump(exclude_defaults=True)
        attributes = combined_provenance(self.to_json(), self.config.seed, made) | {
            "suite": json.dumps(typed),
            "suite_version": VERSION,
            "batch_size": BATCH_SIZE,
            "evaluation_samples": task.test_samples,
            "tuning_seeds": len(task.tuning_seeds),
        }
        attributes |= {f"stored_{key}": stored.attrs[key] for key in _OF_STORED if used}
        board = with_reasons(describe(board.drop_attrs(), LEADERBOARD_VARIABLES))
        return board.assign_attrs(attributes)


def _collected(plan: TaskPlan, jobs: Sequence[Job], labels: Sequence[str]) -> Dataset:
    from snrbench.store.collect import collect

    parts, task = [one.read() for one in jobs], plan.task
    axes = {
        "estimator": labels,
        "split": [split_label(*one) for one in task.splits],
        "rate": task.rates,
        "tuning_seed": task.tuning_seeds,
        "seed": task.seeds,
    }
    present = {dim: one for dim, one in axes.items() if any(dim in part.dims for part in parts)}
    return collect(parts, present, "", 0)


def _results(plan: TaskPlan, stored: Dataset) -> Dataset:
    """A task's measurements, scores and times."""
    import xarray as xr

    from snrbench.compare.suite.board import with_rates
    from snrbench.compare.suite.check import checked_shift

    parts, shift, task, again = [], math.nan, plan.task, {}
    if computed := [one for one in plan.labels if one not in plan.reused]:
        jobs = [one for one in plan.jobs if one not in (*plan.checks, plan.cost)]
        parts.append(with_rates(_collected(plan, jobs, computed)))
    if plan.stored:
        kept = stored.sel(task=plan.name, drop=True).reset_coords(drop=True)
        fresh = _collected(plan, plan.checks, [task.baseline])
        shift = checked_shift(plan.name, kept.sel(estimator=task.baseline), fresh.isel(estimator=0))
        again = {"again": fresh["seed_log_likelihood"].isel(estimator=0, drop=True)}
        names = [*fresh, "declined", "learning_rate", "tuning_log_likelihood"]
        parts.append(kept[names].sel(estimator=plan.reused))
    found = xr.concat(parts, "estimator", join="exact").sel(estimator=list(plan.labels))

    Ms, Ks = (xr.DataArray(list(one), dims="split") for one in zip(*task.splits, strict=True))
    cost = plan.cost.read()[_TIMES].squeeze("backend", drop=True).sel(M=Ms, K=Ks)
    return (
        found.assign(cost.sel(estimator=list(plan.labels)))
        .assign(
            stored=found["estimator"].isin(plan.reused),
            learning_rates=("rate", list(task.rates)),
            baseline=task.baseline,
            settings=task.fingerprint,
            epochs=task.epochs,
            replicates=task.replicates,
            check_shift=shift,
        )
        .assign(again)
    )
