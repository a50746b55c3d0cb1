"""The decisions that narrow a trial's race. They read validation scores, and never test scores.

docs/advice.md gives the rules, and the benchmark that checks them against full runs.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from scipy.special import stdtrit

from snrbench.advice.trial import FINALISTS, Choice, Trial, racing
from snrbench.core.errors import UserError
from snrbench.core.estimators import format_number, labelled, table_order
from snrbench.core.models import Array
from snrbench.training.recipe import Recipe

Scores: TypeAlias = Mapping[Recipe, float]  # log p(x) of each run. Not finite if it diverged

NEGLIGIBLE = 0.01  # nats a point: a smaller gap is a tie, however sure it is


def best_rate(trial: Trial, choice: Choice, scores: Scores) -> tuple[float, float] | None:
    """The score and the rate of the choice's best run with the first seed, if any is finite."""
    found = ((scores[trial.recipe(choice, rate, trial.seeds[0])], rate) for rate in choice.rates)
    return max((pair for pair in found if math.isfinite(pair[0])), default=None)


def narrow_rates(trial: Trial, choices: Sequence[Choice], best: float) -> None:
    """The others try only the baseline's `best` rate and its neighbours, to save runs."""
    place = trial.learning_rates.index(best)
    for choice in racing(choices[1:]):
        choice.rates = list(trial.learning_rates[max(0, place - 1) : place + 2])


def _ranked(trial: Trial, choices: Sequence[Choice], scores: Scores, epochs: int) -> list[Choice]:
    """Give each choice in the race its best rate, and sort them. One with none has diverged."""
    for choice in racing(choices):
        if best := best_rate(trial, choice, scores):
            choice.values |= {"validation_log_likelihood": best[0], "epochs": epochs, "seeds": 1}
            choice.rates = [best[1]]
        else:
            choice.outcome, choice.rates = "diverged", []
    _require_one(trial, choices, scores)
    _note_gains(choices[0], racing(choices))
    return sorted(racing(choices), key=lambda one: -one.values["validation_log_likelihood"])


def _note_gains(baseline: Choice, compared: Sequence[Choice]) -> None:
    base = math.nan if baseline.outcome else baseline.values["validation_log_likelihood"]
    for one in compared:
        one.values["validation_gain"] = one.values["validation_log_likelihood"] - base


def _require_one(trial: Trial, choices: Sequence[Choice], scores: Scores) -> None:
    if racing(choices):
        return
    if -math.inf in scores.values():  # a run that diverged has NaN
        raise UserError(
            "the model gives some validation rows no density, so no choice has a score. Remove "
            "those rows from the data, or give the model a likelihood that covers them"
        )
    rates = ", ".join(map(format_number, trial.learning_rates))
    raise UserError(
        f"every choice of the trial diverged, at the learning rates {rates}. Give "
        "advice.trial.learning_rate lower ones, or scale the data"
    )


def decide_early(trial: Trial, choices: Sequence[Choice], scores: Scores) -> None:
    """After the short runs. Both rules guard against what leads early and loses later.

    A high rate does, so a choice keeps its best rate and the next lower, or its two lowest. A loose
    bound does too, so a choice in the lower half goes out only if a tighter one is ahead already.
    """
    tried = {one.name: one.rates for one in choices}
    ranked = _ranked(trial, choices, scores, trial.short_epochs)
    upper, lower = ranked[: (len(ranked) + 1) // 2], ranked[(len(ranked) + 1) // 2 :]

    def tightness(one: Choice) -> int:
        return labelled(one.estimator).theta_samples(one.M, one.K)

    for own in lower:
        rival = next((one for one in upper if tightness(one) > tightness(own)), None)
        if rival and own is not choices[0]:
            own.outcome, own.beaten_by = "behind early", rival.name
    for choice in racing(choices):
        first = max(0, tried[choice.name].index(choice.rates[0]) - 1)
        choice.rates = tried[choice.name][first : first + 2]


def decide_late(trial: Trial, choices: Sequence[Choice], scores: Scores) -> None:
    """After the full runs with one seed: the best few go on, with the baseline."""
    ranked = _ranked(trial, choices, scores, trial.epochs)
    for own in [one for one in ranked if one is not choices[0]][FINALISTS:]:
        own.outcome, own.beaten_by = "behind", ranked[0].name


def _over_seeds(trial: Trial, choice: Choice, scores: Scores) -> Array:
    return np.array([scores[trial.recipe(choice, choice.rates[0], seed)] for seed in trial.seeds])


def _paired(first: Array, second: Array) -> tuple[float, float]:
    """The mean difference over the seeds, and its standard error."""
    gaps = first - second
    return float(gaps.mean()), float(gaps.std(ddof=1) / math.sqrt(len(gaps)))


def decide_final(trial: Trial, choices: Sequence[Choice], scores: Scores) -> None:
    """Recommend the simplest of the finalists that tie with the leader."""
    by_seed = {one.name: _over_seeds(trial, one, scores) for one in racing(choices)}
    for one in racing(choices):
        one.values |= {
            "validation_log_likelihood": by_seed[one.name].mean(),
            "seeds": len(trial.seeds),
        }
        one.outcome = "" if np.isfinite(by_seed[one.name]).all() else "diverged"
    _require_one(trial, choices, scores)
    finalists = racing(choices)
    _note_gains(choices[0], finalists)
    leader = max(finalists, key=lambda one: one.values["validation_log_likelihood"])

    def ties(one: Choice) -> bool:
        gap, error = _paired(by_seed[leader.name], by_seed[one.name])
        return gap <= max(2 * error, NEGLIGIBLE)

    def complexity(one: Choice) -> tuple[object, ...]:
        return one is not choices[0], one.M, table_order(one.estimator)

    winner = min(filter(ties, finalists), key=complexity)
    for one in finalists:
        one.outcome, one.beaten_by = ("tied", winner.name) if ties(one) else ("behind", leader.name)
    winner.outcome, winner.beaten_by = "recommended", ""


def note_test_scores(
    trial: Trial, finalists: Sequence[Choice], baseline: Choice, scores: Scores
) -> None:
    """Once the choice is made: each finalist's test score, and its gain over the baseline."""
    for one in finalists:
        own = _over_seeds(trial, one, scores)
        one.values["log_likelihood"] = own.mean()
        if baseline not in finalists:
            continue
        if np.isfinite([own, base := _over_seeds(trial, baseline, scores)]).all():
            gain, error = _paired(own, base)
            half = error * stdtrit(len(own) - 1, 0.975)
            one.values |= {"gain": gain, "gain_low": gain - half, "gain_high": gain + half}
