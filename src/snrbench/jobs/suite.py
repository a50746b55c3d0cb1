"""The jobs that measure and train for one task of the suite."""

from dataclasses import replace

import xarray as xr

from snrbench.compare.suite.board import best_rates
from snrbench.compare.suite.gradients import summary
from snrbench.compare.suite.runs import TaskRuns
from snrbench.compare.suite.stored import stored_model, stored_results
from snrbench.config.schema import Train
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
from snrbench.training.checkpoints import Checkpoint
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
    runs = _task_runs(job)
    found = runs.tuning(job.rates)
    return found.assign_attrs(provenance(job.to_json(), job.seeds[0], runs.backend))


def train_tuned(job: TunedRunsJob) -> xr.Dataset:
    if job.stored:
        rates = stored_results(job.stored)["learning_rate"].sel(task=job.task)
    else:
        tuned = [read_dataset(one.output)[["tuning_log_likelihood"]] for one in job.tuning]
        scores = xr.merge(tuned, join="outer", compat="no_conflicts")["tuning_log_likelihood"]
        rates = best_rates(scores)
    runs = _task_runs(job)
    found = runs.tuned(rates, job.test_samples)
    return found.assign_attrs(provenance(job.to_json(), job.seeds[0], runs.backend))


def _task_runs(job: RunsJob) -> TaskRuns:
    backend, model, data = open_setup(job.setup)
    loaded = open_estimators(backend, job.estimators, job.code)

    def with_checkpoints(recipe: Recipe) -> Checkpoint:
        run = TrainJob(
            training=Training.of(job.setup, recipe, job.code),
            epochs=(job.epochs,),
            checkpoint_minutes=Train().checkpoint_minutes,
        )
        return finish_training(run, backend, model, data)

    return TaskRuns(
        backend,
        model,
        data,
        estimators=dict(zip(job.estimators, loaded, strict=True)),
        splits=job.splits,
        seeds=job.seeds,
        epochs=job.epochs,
        batch_size=job.batch_size,
        validation_samples=job.validation_samples,
        train_long=with_checkpoints if job.long else None,
    )
