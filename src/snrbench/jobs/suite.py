"""The jobs that measure and train for one task of the suite."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from snrbench.backends.protocol import Choice
from snrbench.config.schema import Train
from snrbench.core.models import Array, diverged
from snrbench.core.progress import progress
from snrbench.jobs.checks import recall_twin_tests
from snrbench.jobs.loading import open_estimators, open_problem, open_setup
from snrbench.jobs.train import finish_training
from snrbench.measurement.cells import measure_cells
from snrbench.measurement.problem import Cell
from snrbench.plan.checks import estimator_checks
from snrbench.plan.compute import TrainJob
from snrbench.plan.runs import Training
from snrbench.plan.suite import GradientsJob, RunsJob, TunedRunsJob, TuningJob
from snrbench.store.files import read_dataset
from snrbench.store.provenance import provenance
from snrbench.suite.board import best_rates
from snrbench.suite.gradients import summary
from snrbench.suite.stored import stored_model, stored_results
from snrbench.suite.tasks import split_label
from snrbench.theory import exact_theory
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.evaluation import COMPARISON_K, Evaluator
from snrbench.training.loop import CannotStack, Loop, Run
from snrbench.training.recipe import Recipe


def measure_gradients(job: GradientsJob) -> xr.Dataset:
    backend, problem = open_problem(job.setup, job.subject)
    parameters = stored_model(job.task, job.stored) if job.stored else {}
    problem = replace(problem, parameters=problem.parameters | parameters, origin=None)
    estimators = open_estimators(backend, job.estimators, job.code)
    recall_twin_tests(backend, estimators, estimator_checks(job.setup, job.estimators, job.code))
    cells = [Cell(M, K, job.replicates) for M, K in job.splits]
    measured = measure_cells(backend, problem, estimators, cells, "", job.reference_K)
    found = xr.concat([*map(summary, measured)], "split")
    return found.assign_attrs(provenance(job.to_json(), job.subject.seed, backend))


def tune_rates(job: TuningJob) -> xr.Dataset:
    """It never sees the test points."""
    runs, axes = _Runs(job), _axes(job) | {"rate": job.rates, "tuning_seed": job.seeds}
    ends = runs.train(product(job.estimators, job.splits, job.rates, job.seeds))
    scores = [runs.score(*end, runs.data.validation, job.validation_samples)[0] for end in ends]
    found = _dataset(axes, tuning_log_likelihood=scores, declined=[one.declined for _, one in ends])
    found["declined"] = found["declined"].isel(rate=0, tuning_seed=0, drop=True)
    return found.assign_attrs(provenance(job.to_json(), job.seeds[0], runs.backend))


def train_tuned(job: TunedRunsJob) -> xr.Dataset:
    if job.stored:
        rates = stored_results(job.stored)["learning_rate"].sel(task=job.task)
    else:
        tuned = [read_dataset(one.output)[["tuning_log_likelihood"]] for one in job.tuning]
        scores = xr.merge(tuned, join="outer", compat="no_conflicts")["tuning_log_likelihood"]
        rates = best_rates(scores)
    runs = _Runs(job)
    ends = runs.train(
        (label, split, float(rates.sel(estimator=label, split=split_label(*split))), seed)
        for label, split, seed in product(job.estimators, job.splits, job.seeds)
    )
    held = [runs.score(*end, runs.data.validation, job.validation_samples)[0] for end in ends]
    test, gap = np.transpose([runs.score(*end, runs.data.test, job.test_samples) for end in ends])
    found = _dataset(
        _axes(job) | {"seed": job.seeds},
        seed_log_likelihood=test,
        seed_validation_log_likelihood=held,
        seed_elbo_gap=gap,
    )
    return found.assign_attrs(provenance(job.to_json(), job.seeds[0], runs.backend))


def _axes(job: RunsJob) -> dict[str, Sequence[Any]]:
    return {"estimator": job.estimators, "split": [split_label(*one) for one in job.splits]}


def _dataset(axes: dict[str, Sequence[Any]], **flat: Any) -> xr.Dataset:
    shape = [*map(len, axes.values())]
    variables = {name: (list(axes), np.reshape(values, shape)) for name, values in flat.items()}
    return xr.Dataset(variables, {dim: list(labels) for dim, labels in axes.items()})


class _Runs:
    def __init__(self, job: RunsJob):
        self.job, (self.backend, self.model, self.data) = job, open_setup(job.setup)
        loaded = open_estimators(self.backend, job.estimators, job.code)
        self._estimators = dict(zip(job.estimators, loaded, strict=True))
        self._start = cache(
            lambda seed: Checkpoint.start(self.model.initial(self.data.train, seed))
        )
        self._evaluator = cache(lambda seed: Evaluator(self.backend, self.model, seed))

    def train(
        self, settings: Iterator[tuple[str, tuple[int, int], float, int]]
    ) -> list[tuple[Recipe, Checkpoint]]:
        """Each run's end, from its estimator, split, rate and seed. A NaN rate trains nothing."""
        recipes = [self.job.recipe(*run) for run in settings]
        wanted = [one for one in recipes if not math.isnan(one.learning_rate)]
        if self.job.long:
            ends = {one: self._with_checkpoints(one) for one in wanted}
        else:
            together = [one for one in wanted if self._stacks(one)]
            ends = self._in_memory(together) if together else {}
            for one in (one for one in wanted if one not in together):
                ends |= self._in_memory([one])
        return [(one, ends.get(one, self._start(one.seed))) for one in recipes]

    def _with_checkpoints(self, recipe: Recipe) -> Checkpoint:
        job = TrainJob(
            training=Training.of(self.job.setup, recipe, self.job.code),
            epochs=(self.job.epochs,),
            checkpoint_minutes=Train().checkpoint_minutes,
        )
        return finish_training(job, self.backend, self.model, self.data)

    def _stacks(self, recipe: Recipe) -> bool:
        choice = Choice(self._estimators[recipe.estimator], recipe.M, recipe.K)
        return (
            self.backend.stack(self.model, [self._start(recipe.seed).state], [choice]) is not None
        )

    def _in_memory(self, recipes: list[Recipe]) -> dict[Recipe, Checkpoint]:
        runs = [Run(one, self._start(one.seed), self._estimators[one.estimator]) for one in recipes]
        data = replace(self.data, test=self.data.test[:0])  # so that no epoch is scored
        title = f"Training {recipes[0].label}" + f" and {len(runs) - 1} more" * (len(runs) > 1)
        try:
            with progress(title, self.job.epochs * len(data.train), "point") as bar:
                loop = Loop(self.backend, self.model, data, runs)
                ends = loop.train(self.job.epochs, advance=bar.update)
        except CannotStack:  # as when one run diverges, and the model refuses its parameters
            half = len(recipes) // 2
            return self._in_memory(recipes[:half]) | self._in_memory(recipes[half:])
        return dict(zip(recipes, ends, strict=True))

    def score(self, recipe: Recipe, end: Checkpoint, x: Array, samples: int) -> tuple[float, float]:
        """log p(x), which is exact where it can be, and that less the ELBO. NaN unless finite."""
        parameters = end.state.parameters
        if end.epoch < self.job.epochs or diverged(parameters):
            return math.nan, math.nan
        with np.errstate(all="ignore"):
            exact = exact_theory(self.model, parameters, x)
            evaluator = self._evaluator(recipe.seed)
            scores = evaluator.score(parameters, x, COMPARISON_K if exact else samples)
            found = exact.log_likelihood if exact else float(scores.log_likelihood.mean())
            gap = found - float(scores.elbo.mean())
        return (found, gap) if math.isfinite(found) else (math.nan, math.nan)
