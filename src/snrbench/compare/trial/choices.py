"""Forming the choices that fit a budget and that the model allows."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend
from snrbench.compare.race import Choice
from snrbench.compare.trial.state import Trial, baseline_label, splits, tried_labels
from snrbench.core import limits
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array
from snrbench.measurement.cost import step_seconds
from snrbench.measurement.problem import Problem
from snrbench.measurement.replicates import Replicates

# The sample counts that a budget of seconds may buy: 1, 2, 3, 4, 6, 8, 12, …
_LADDER = sorted({base * 2**power for base in (1, 3) for power in range(12)})


def form_choices(
    backend: Backend, problem: Problem, trial: Trial, load: Callable[[list[str]], list[Estimator]]
) -> list[Choice]:
    """The baseline first, each with the seconds of its step. `load` loads estimators by label."""
    discrete = problem.model.discrete

    def seconds(estimators: list[Estimator], M: int, K: int) -> list[float]:
        return list(step_seconds(backend, problem, estimators, M, K).value)

    samples = int(trial.budget)
    if trial.unit == "seconds":
        samples = _samples_within(
            trial, lambda K: seconds(load([baseline_label(discrete, K)]), 1, K)[0]
        )
    estimators, choices = load(tried_labels(trial, discrete, samples)), list[Choice]()
    if reason := declined(backend, problem.model, problem.parameters, estimators[0], 1, samples):
        raise UserError(
            f"the trial's baseline, {estimators[0].label}, can't train this model: {reason}"
        )
    for M, K in splits(samples, discrete):
        grouped = [one for one in estimators if M == 1 or not one.record.draws]
        distinct = _distinct(backend, problem, grouped, M, K)
        for one, taken in zip(distinct, seconds(distinct, M, K), strict=True):
            choice = Choice(one.label, M, K, list(trial.learning_rates), values={"seconds": taken})
            if choices and trial.unit == "seconds" and taken > trial.budget:
                _shrink(choice, trial.budget, partial(seconds, [one]))
            choices.append(choice)
    # An estimator that the model declines is listed too, so that it doesn't vanish unexplained.
    for one in estimators:
        if reason := declined(backend, problem.model, problem.parameters, one, 1, samples):
            choices.append(Choice(one.label, 1, samples, [], f"declined: {reason}"))
    return list({choice.name: choice for choice in choices}.values())


def _samples_within(trial: Trial, seconds: Callable[[int], float]) -> int:
    """The most samples at which the baseline's step fits. A step too large to time doesn't fit."""
    fitting, taken = 0, math.nan
    for samples in (n for n in _LADDER if n * trial.batch_size <= limits.TRAINING_SAMPLES):
        # A second timing keeps a busy moment from ending the search.
        if not any((taken := seconds(samples)) <= trial.budget for _ in range(2)):
            break
        fitting = samples
    if not fitting:
        raise UserError(
            f"no choice fits a budget of {trial.budget:g} seconds a step: a step with one sample "
            f"takes {taken:.2g} seconds here. Raise advice.seconds, or lower the batch size"
        )
    return fitting


def _shrink(choice: Choice, budget: float, seconds: Callable[[int, int], list[float]]) -> None:
    """Give a choice that is slower than the baseline fewer samples, until its step fits."""
    axis = "M" if choice.M > choice.K else "K"
    while not choice.values["seconds"] <= budget:
        smaller = [n for n in _LADDER if n < getattr(choice, axis)]
        if not smaller:
            choice.outcome, choice.rates = "too slow", []
            return
        setattr(choice, axis, smaller[-1])
        (choice.values["seconds"],) = seconds(choice.M, choice.K)


def _distinct(
    backend: Backend, problem: Problem, estimators: list[Estimator], M: int, K: int
) -> list[Estimator]:
    """Those that run here, less any that gives an earlier one's gradient, as stl does at K = 1."""
    model, parameters = problem.model, problem.parameters
    running = [one for one in estimators if not declined(backend, model, parameters, one, M, K)]
    if not running:
        return []
    with backend.uncompiled():
        blocks = Replicates(problem, Noise(backend, 0), running, M, K).blocks(0, 1)
        gradients = next(blocks).gradients[0]

    def same(first: Array, second: Array) -> bool:
        # By role, since one role's gradient may be far smaller than the other's.
        pairs = (
            (first[problem.parts[role]], second[problem.parts[role]]) for role in set(problem.roles)
        )
        return all(np.linalg.norm(a - b) < 1e-5 * np.linalg.norm(a) for a, b in pairs)

    return [
        one
        for e, one in enumerate(running)
        if not any(same(gradients[e], earlier) for earlier in gradients[:e])
    ]
