"""The jobs of a trial."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import xarray as xr

from snrbench.advice import race
from snrbench.advice.choices import form_choices
from snrbench.advice.dataset import DENSITY_COUNTS, advice_dataset
from snrbench.advice.shortlist import drop_beaten, measure_choices
from snrbench.advice.trial import Choice, Stage, racing, read_state, state_text
from snrbench.jobs.checks import recall_twin_tests
from snrbench.jobs.loading import open_estimators, open_problem, open_setup
from snrbench.jobs.prepare import read_data
from snrbench.jobs.train import finish_training
from snrbench.plan.checks import estimator_checks
from snrbench.plan.results import CollectAdviceJob
from snrbench.plan.runs import Subject, Trained
from snrbench.plan.trial import TrialRunJob, TrialStageJob, final_stages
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
    trial = job.trial
    if job.awaits is None:
        backend, problem = open_problem(job.setup, _subject(job, None))
        return state_text(
            form_choices(backend, problem, trial, partial(open_estimators, backend, code=job.code))
        )
    choices = read_state(job.awaits.output)
    runs = {run.training.recipe: run for run in job.runs(choices)}
    stored = {recipe: read_dataset(run.output) for recipe, run in runs.items()}
    validation = {recipe: float(one["validation_log_likelihood"]) for recipe, one in stored.items()}
    if job.stage == Stage.SHORTLIST:
        # If the baseline diverged at every rate there is nothing to measure, and all choices race.
        if best := race.best_rate(trial, choices[0], validation):
            race.narrow_rates(trial, choices, best[1])
            _shortlist(job, choices, runs[trial.recipe(choices[0], best[1], trial.seeds[0])])
    elif job.stage == Stage.EARLY:
        race.decide_early(trial, choices, validation)
    elif job.stage == Stage.LATE:
        race.decide_late(trial, choices, validation)
    else:
        entered = racing(choices)
        race.decide_final(trial, choices, validation)
        test = {recipe: float(one["log_likelihood"]) for recipe, one in stored.items()}
        race.note_test_scores(
            trial, [one for one in entered if one.outcome != "diverged"], choices[0], test
        )
    return state_text(choices)


def _subject(job: TrialStageJob, trained: Trained | None) -> Subject:
    return Subject(trained=trained, batch_size=job.trial.batch_size, seed=job.trial.seeds[0])


def _shortlist(job: TrialStageJob, choices: list[Choice], pilot: TrialRunJob) -> None:
    trained = Trained(training=pilot.training, epoch=pilot.epochs[-1])
    backend, problem = open_problem(job.setup, _subject(job, trained))
    labels = list(dict.fromkeys(one.estimator for one in racing(choices)))
    estimators = open_estimators(backend, labels, job.code)
    recall_twin_tests(backend, estimators, estimator_checks(job.setup, labels, job.code))
    measure_choices(backend, replace(problem, origin=None), racing(choices), estimators)
    drop_beaten(choices)


def _best_checkpoint(final: TrialStageJob, choices: list[Choice]) -> str:
    """That of the recommended choice's seed with the best validation score."""
    runs = final.runs([replace(one, outcome="") for one in choices if one.outcome == "recommended"])
    best = max(runs, key=lambda run: float(read_dataset(run.output)["validation_log_likelihood"]))
    return best.training.checkpoint(best.epochs[-1]).as_posix()


def _density_counts(stages: Iterable[TrialStageJob]) -> dict[str, int]:
    skipping, unscored = set(), set()
    for stage in stages:
        while earlier := stage.awaits:
            for run in stage.runs(read_state(earlier.output)):
                if any(score == -math.inf for score in read_dataset(run.output).values()):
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
    states = {one.trial: read_state(one.output) for one in stages}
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
