"""The jobs of a trial."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import xarray as xr

from snrbench.compare.race import Choice, Scores, racing
from snrbench.compare.trial.choices import form_choices
from snrbench.compare.trial.dataset import DENSITY_COUNTS, advice_dataset
from snrbench.compare.trial.decisions import decide
from snrbench.compare.trial.shortlist import measure_choices
from snrbench.jobs.checks import recall_twin_tests
from snrbench.jobs.loading import open_estimators, open_problem, open_setup
from snrbench.jobs.prepare import read_data
from snrbench.jobs.train import finish_training
from snrbench.plan.checks import estimator_checks
from snrbench.plan.results import CollectAdviceJob
from snrbench.plan.runs import Subject, Trained
from snrbench.plan.trial import TrialRunJob, TrialStageJob, final_stages, read_state, state_text
from snrbench.store.files import read_attributes, read_dataset
from snrbench.store.layout import describe
from snrbench.store.provenance import combined_provenance, provenance
from snrbench.training.evaluation import Evaluator, mean_and_error


def train_trial_run(job: TrialRunJob) -> xr.Dataset:
    seed = job.training.recipe.seed
    backend, model, data = open_setup(job.training.setup)
    parameters = finish_training(job, backend, model, data).state.parameters
    evaluator = Evaluator(backend, model, seed)
    splits = {"validation_log_likelihood": data.validation[: job.points]}
    splits["log_likelihood"] = data.test[: job.points if job.test else 0]
    scores = {
        name: mean_and_error(evaluator.score(parameters, x, job.samples).log_likelihood)[0]
        for name, x in splits.items()
    }
    return describe(xr.Dataset(scores, attrs=provenance(job.to_json(), seed, backend)))


def advance_trial(job: TrialStageJob) -> str:
    if job.awaits:
        return state_text(_decided(job))
    backend, problem = open_problem(job.setup, _subject(job, None))
    load = partial(open_estimators, backend, code=job.code)
    return state_text(form_choices(backend, problem, job.trial, load))


def _decided(job: TrialStageJob) -> list[Choice]:
    """The state after a stage, from the one before it and the stored scores of its runs."""
    assert job.awaits
    trial, choices = job.trial, read_state(job.awaits.output)
    runs = {run.training.recipe: run for run in job.runs(choices)}

    def run(choice: Choice, rate: float, seed: int) -> Scores:
        return _scores(runs[trial.recipe(choice, rate, seed)])

    def measure(rate: float) -> None:
        _measure(job, racing(choices), runs[trial.recipe(choices[0], rate, trial.seeds[0])])

    decide(job.stage, trial, choices, run, measure)
    return choices


def _scores(run: TrialRunJob) -> Scores:
    stored = read_dataset(run.output)
    return Scores(float(stored["validation_log_likelihood"]), float(stored["log_likelihood"]))


def _subject(job: TrialStageJob, trained: Trained | None) -> Subject:
    return Subject(trained=trained, batch_size=job.trial.batch_size, seed=job.trial.seeds[0])


def _measure(job: TrialStageJob, choices: list[Choice], pilot: TrialRunJob) -> None:
    trained = Trained(training=pilot.training, epoch=pilot.epochs[-1])
    backend, problem = open_problem(job.setup, _subject(job, trained))
    labels = list(dict.fromkeys(one.estimator for one in choices))
    estimators = open_estimators(backend, labels, job.code)
    recall_twin_tests(backend, estimators, estimator_checks(job.setup, labels, job.code))
    measure_choices(backend, replace(problem, origin=None), choices, estimators)


def _best_checkpoint(final: TrialStageJob, choices: list[Choice]) -> str:
    """That of the recommended choice's seed with the best validation score."""
    runs = final.runs([replace(one, outcome="") for one in choices if one.outcome == "recommended"])
    best = max(runs, key=lambda run: _scores(run).validation)
    return best.training.checkpoint(best.epochs[-1]).as_posix()


def _density_counts(stages: Iterable[TrialStageJob]) -> dict[str, int]:
    skipping, unscored = set(), set()
    for stage in stages:
        while earlier := stage.awaits:
            for run in stage.runs(read_state(earlier.output)):
                if -math.inf in _scores(run):
                    unscored.add(run.training.digest)
                # A user may delete the losing runs, to save space.
                if (path := run.training.checkpoint(run.epochs[-1])).exists():
                    stored = read_dataset(path)
                    if stored["short_groups"] and not stored["diverged_step"]:
                        skipping.add(run.training.digest)
            stage = earlier
    return dict(zip(DENSITY_COUNTS, map(len, (skipping, unscored)), strict=True))


def collect_advice(job: CollectAdviceJob) -> xr.Dataset:
    stages, section = final_stages(job.grid), job.grid.experiment.trial
    assert section is not None
    trial, setup = stages[0].trial, stages[0].setup
    data = read_data(setup.data.output)
    last_runs = (
        run for one in stages if one.awaits for run in one.runs(read_state(one.awaits.output))
    )
    attributes = [read_attributes(run.output) for run in last_runs]
    # The last decision is made again, so that a new rule for it needs only this job's revision.
    states = {one.trial: _decided(one) for one in stages}
    checkpoints = {one.trial: _best_checkpoint(one, states[one.trial]) for one in stages}
    return advice_dataset(states, checkpoints).assign_attrs(
        combined_provenance(job.config.to_json(), job.config.seed, attributes),
        **_density_counts(stages),
        backend=setup.backend,
        epochs=trial.epochs,
        short_epochs=trial.short_epochs,
        batch_size=trial.batch_size,
        learning_rates=list(trial.learning_rates),
        evaluation_samples=trial.score_samples,
        evaluation_points=len(data.test[: trial.score_points]),
        training_points=len(data.train),
        validation_points=len(data.validation[: trial.score_points]),
        held_out_points=section.validation or 0,
    )
