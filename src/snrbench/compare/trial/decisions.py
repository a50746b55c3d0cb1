"""The decisions that narrow a trial's race. They read validation scores, and never test scores.

docs/advice.md gives the rules, and the benchmark that checks them against full runs. With runs in
memory, a whole trial is:

    for stage in DECIDING:
        decide(stage, trial, choices, partial(train_and_score, epochs=trial.epochs_before(stage)))
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from snrbench.compare.race import Choice, Result, Run, race, racing
from snrbench.compare.trial.state import FINALISTS, Stage, Trial, entrants
from snrbench.core.errors import UserError
from snrbench.core.estimators import format_number, labelled, table_order
from snrbench.stats.paired import beats, lead

DECIDING = tuple(Stage)[1:]  # the stages that follow a race
# A trial must choose, so it asks less of a lead than a leaderboard's claim does. With the default
# four seeds, an interval at this level is two standard errors.
_LEVEL = 0.86


def decide(
    stage: Stage,
    trial: Trial,
    choices: Sequence[Choice],
    run: Run,
    measure: Callable[[float], None] | None = None,
) -> None:
    """Hold the stage's race, and put its decision into `choices`.

    `measure` adds to the choices' values what their gradients are on the baseline's model at a
    rate. Without it, the shortlist drops no choice.
    """
    results = race(run, entrants(stage, choices), trial.seeds_before(stage))
    if stage == Stage.SHORTLIST:
        # If the baseline diverged at every rate there is nothing to measure, and all choices race.
        if not math.isnan(rate := results[0].rate):
            _narrow_rates(trial, choices, rate)
            if measure:
                measure(rate)
            _drop_beaten(choices)
        return
    baseline, tried = choices[0], {one.name: one.rates for one in choices}
    ranked = _ranked(stage, trial, baseline, results)
    if stage == Stage.EARLY:
        _drop_early(baseline, [one.choice for one in ranked], tried)
    elif stage == Stage.LATE:
        for own in [one.choice for one in ranked if one.choice is not baseline][FINALISTS:]:
            own.outcome, own.beaten_by = "behind", ranked[0].choice.name
    else:
        _recommend(baseline, ranked)
        _note_test_scores(baseline, ranked)


def _narrow_rates(trial: Trial, choices: Sequence[Choice], best: float) -> None:
    """The others try only the baseline's `best` rate and its neighbours, to save runs."""
    place = trial.learning_rates.index(best)
    for choice in racing(choices[1:]):
        choice.rates = list(trial.learning_rates[max(0, place - 1) : place + 2])


def _drop_beaten(choices: Sequence[Choice]) -> None:
    """Put out each choice that another beats in both θ's direction and φ's noise.

    Beating takes intervals that don't overlap, in both, and a K at least as large: at a smaller
    one, φ's gradient is cleaner only because it follows a looser bound. The baseline always stays.
    """

    def dominates(rival: Choice, own: Choice) -> bool:
        return rival.K >= own.K and all(
            rival.values.get(f"{name}_low", math.nan) > own.values.get(f"{name}_high", math.nan)
            for name in ("cosine", "snr_phi")
        )

    measured = racing(choices)
    unbeaten = [one for one in measured if not any(dominates(rival, one) for rival in measured)]
    for own in measured[1:]:
        if rival := next((one for one in unbeaten if dominates(one, own)), None):
            own.outcome, own.beaten_by, own.rates = "dominated", rival.name, []


def _ranked(stage: Stage, trial: Trial, baseline: Choice, results: list[Result]) -> list[Result]:
    """Give each choice its best rate and its score, and sort those that didn't diverge."""
    score = "validation_log_likelihood"
    for choice, rate, validation, *_ in results:
        if math.isnan(rate):
            choice.outcome = "diverged"
            if stage != Stage.FINAL:  # a finalist keeps the rate that it was chosen with
                choice.rates = []
                continue
        else:
            validation, choice.rates = validation[choice.rates.index(rate)], [rate]
        choice.values[score] = validation.mean()
        choice.values |= {"epochs": trial.epochs_before(stage), "seeds": validation.size}
    if not (left := [one for one in results if not one.choice.outcome]):
        raise _none_left(trial, results)
    base = math.nan if baseline.outcome else baseline.values[score]
    for one in left:
        one.choice.values["validation_gain"] = one.choice.values[score] - base
    return sorted(left, key=lambda one: -one.choice.values[score])


def _none_left(trial: Trial, results: list[Result]) -> UserError:
    if any(-math.inf in one.validation for one in results):
        return UserError(
            "the model gives some validation rows no density, so no choice has a score. Remove "
            "those rows from the data, or give the model a likelihood that covers them"
        )
    rates = ", ".join(map(format_number, trial.learning_rates))
    return UserError(
        f"every choice of the trial diverged, at the learning rates {rates}. Give "
        "advice.trial.learning_rate lower ones, or scale the data"
    )


def _drop_early(baseline: Choice, ranked: list[Choice], tried: dict[str, list[float]]) -> None:
    """After the short runs. Both rules guard against what leads early and loses later.

    A high rate does, so a choice keeps its best rate and the next lower, or its two lowest. A loose
    bound does too, so a choice in the lower half goes out only if a tighter one is ahead already.
    """
    upper, lower = ranked[: (len(ranked) + 1) // 2], ranked[(len(ranked) + 1) // 2 :]

    def tightness(one: Choice) -> int:
        return labelled(one.estimator).theta_samples(one.M, one.K)

    for own in lower:
        rival = next((one for one in upper if tightness(one) > tightness(own)), None)
        if rival and own is not baseline:
            own.outcome, own.beaten_by = "behind early", rival.name
    for choice in racing(ranked):
        first = max(0, tried[choice.name].index(choice.rates[0]) - 1)
        choice.rates = tried[choice.name][first : first + 2]


def _recommend(baseline: Choice, finalists: list[Result]) -> None:
    """Recommend the simplest of the finalists that none beats. They come with the best first."""

    def complexity(one: Choice) -> tuple[object, ...]:
        return one is not baseline, one.M, table_order(one.estimator), -one.K

    for own in finalists:
        ahead = (one for one in finalists if beats(one.validation[0], own.validation[0], _LEVEL))
        if rival := next(ahead, None):
            own.choice.outcome, own.choice.beaten_by = "behind", rival.choice.name
    winner, *tied = sorted(racing(one.choice for one in finalists), key=complexity)
    winner.outcome = "recommended"
    for one in tied:
        one.outcome, one.beaten_by = "tied", winner.name


def _note_test_scores(baseline: Choice, finalists: list[Result]) -> None:
    """Once the choice is made: each finalist's test score, and its gain over the baseline."""
    base = next((one.test[0] for one in finalists if one.choice is baseline), math.nan)
    for one in finalists:
        one.choice.values["log_likelihood"] = one.test.mean()
        if np.isfinite(one.test).all() and np.isfinite(base).all():
            gain = lead(one.test[0], base).named("gain")
            one.choice.values |= {name: float(value) for name, value in gain.items()}
