"""The decisions that narrow a trial's race. They read validation scores, and never test scores.

docs/advice.md gives the rules, and the benchmark that checks them against full runs. With runs in
memory, a whole trial is:

    for stage in DECIDING:
        decide(stage, trial, choices, partial(train_and_score, epochs=trial.epochs_before(stage)))
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from snrbench.compare.race import Choice, Result, Run, race, racing
from snrbench.compare.trial.state import FINAL_SEEDS, FINALISTS, Stage, Trial, entrants
from snrbench.core.errors import UserError
from snrbench.core.estimators import format_number, labelled, table_order
from snrbench.stats.paired import Lead, beats, lead

DECIDING = tuple(Stage)[1:]  # the stages that follow a race
# A trial must choose, so it asks less of a lead than a leaderboard's claim does. These levels are
# about two standard errors, to be put out, and one, to lose once the seeds are used up.
_CLEAR, _LIKELY = 0.82, 0.64
_MATTERS = 0.03  # nats. No further seed is spent on a smaller lead
_SCORE = "validation_log_likelihood"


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
    if stage <= Stage.RATE:
        # If the baseline diverged at every rate, the others try them all.
        if not math.isnan(rate := results[0].rate):
            # A high rate tends to lead early and lose later, so the next lower one goes on too.
            first = max(0, trial.learning_rates.index(rate) - 1)
            for choice in racing(choices):
                choice.rates = (
                    [rate] if stage == Stage.RATE else [*trial.learning_rates[first:][:2]]
                )
            if stage == Stage.SHORTLIST and measure:
                measure(rate)
            _drop_beaten(choices if stage == Stage.SHORTLIST else ())
    elif stage == Stage.LATE:
        others = [one.choice for one in _ranked(trial, choices[0], results)]
        for own in [one for one in others if one is not choices[0]][FINALISTS:]:
            own.outcome, own.beaten_by = "behind", others[0].name
    elif results:
        conclude(
            trial, choices, results, last=stage == Stage.CLOSE or not trial.seeds[FINAL_SEEDS:]
        )
        _note_gains(trial, choices, run)


def _drop_beaten(choices: Sequence[Choice]) -> None:
    """Put out each choice that another beats in both θ's direction and φ's noise.

    Beating takes intervals that don't overlap, in both, and a K at least as large: at a smaller
    one, φ's gradient is cleaner only because it follows a looser bound. The baseline always stays.
    """

    def dominates(rival: Choice, own: Choice) -> bool:
        safe = not labelled(rival.estimator).is_biased(rival.K)
        return (
            safe
            and rival.K >= own.K
            and all(
                rival.values.get(f"{name}_low", math.nan) > own.values.get(f"{name}_high", math.nan)
                for name in ("cosine", "snr_phi")
            )
        )

    measured = racing(choices)
    unbeaten = [one for one in measured if not any(dominates(rival, one) for rival in measured)]
    for own in measured[1:]:
        if rival := next((one for one in unbeaten if dominates(one, own)), None):
            own.outcome, own.beaten_by, own.rates = "dominated", rival.name, []


def _ranked(trial: Trial, baseline: Choice, results: list[Result]) -> list[Result]:
    """Give each choice its best rate and its score, and sort those that didn't diverge."""
    for choice, rate, validation, *_ in results:
        if math.isnan(rate):  # a finalist keeps the rate that it was chosen with
            choice.outcome, choice.rates = "diverged", choice.rates * (_SCORE in choice.values)
        else:
            validation, choice.rates = validation[choice.rates.index(rate)], [rate]
            choice.values |= {_SCORE: validation.mean(), "seeds": validation.size}
            choice.values["epochs"] = trial.epochs
    if not (left := [one for one in results if not one.choice.outcome]):
        raise _none_left(trial, results)
    for one in left if left[0].choice is baseline else ():
        one.choice.values["validation_gain"] = one.choice.values[_SCORE] - baseline.values[_SCORE]
    return sorted(left, key=lambda one: -one.choice.values[_SCORE])


def _none_left(trial: Trial, results: list[Result]) -> UserError:
    if any(-math.inf in one.validation for one in results):
        return UserError(
            "the model gives some validation rows no density, so no choice has a score. Remove "
            "those rows from the data, or give the model a likelihood that covers them"
        )
    rates = ", ".join(map(format_number, trial.learning_rates))
    return UserError(
        f"every choice of the trial diverged, at the learning rates {rates}. Try lower ones, or "
        "scale the data"
    )


def conclude(trial: Trial, choices: Sequence[Choice], results: list[Result], last: bool) -> None:
    """Recommend the safest of the finalists that none beats.

    Unless this is the `last` race, it first races again with those that may yet beat it.
    """
    baseline, finalists = choices[0], _ranked(trial, choices[0], results)

    def risk(result: Result) -> tuple[object, ...]:
        one = result.choice
        biased = labelled(one.estimator).is_biased(one.K)
        return biased, one is not baseline, one.M, table_order(one.estimator), -one.K

    for own in finalists:
        level = _LIKELY if last else _CLEAR
        ahead = (one for one in finalists if beats(one.validation[0], own.validation[0], level))
        if rival := next(ahead, None):
            own.choice.outcome, own.choice.beaten_by = "behind", rival.choice.name
    winner, *tied = sorted((one for one in finalists if not one.choice.outcome), key=risk)
    close = [one for one in tied if one.validation.mean() - winner.validation.mean() > _MATTERS]
    for one in tied:
        if last or not any(one is other for other in close):
            one.choice.outcome, one.choice.beaten_by = "tied", winner.choice.name
    if last or not close:
        winner.choice.outcome = "recommended"
        for choice in (one for one in choices if one.outcome == "tied"):
            choice.beaten_by = winner.choice.name
        rivals = [one for one in finalists if one is not winner]
        leads = [lead(one.validation[0], winner.validation[0]) for one in rivals]
        doubts = {"regret_high": max([0.0, *(float(one.mean + one.half) for one in leads)])}
        doubts |= {"points_error": _of_points(rivals[0], winner, 0)} if rivals else {}
        winner.choice.values |= doubts


def _of_points(first: Result, second: Result, split: int) -> float:
    """Half of the 95% interval that the points' own sampling gives the gap between two choices."""
    pairs = zip(first.points, second.points, strict=False)
    gaps = [one[split] - other[split] for one, other in pairs if one and other]
    return float(lead(np.mean(gaps, 0)).half) if gaps and len(gaps[0]) > 1 else 0.0


def _note_gains(trial: Trial, choices: Sequence[Choice], run: Run) -> None:
    """Each finalist's test score and its gain over the baseline, on the seeds that both have."""
    results = {}
    for one in choices:
        if one.outcome != "diverged" and (count := int(one.values.get("seeds", 0))) > 1:
            (results[one.name],) = race(run, [replace(one, outcome="")], trial.seeds[:count])
    base = results.get(choices[0].name)
    for one in (one for one in choices if one.name in results):
        one.values["log_likelihood"] = (own := results[one.name]).test.mean()
        if base and np.isfinite(own.test).all() and np.isfinite(base.test).all():
            count = min(own.test.size, base.test.size)
            mean, half, seeds = lead(own.test[0, :count], base.test[0, :count])
            gain = Lead(mean, np.hypot(half, _of_points(own, base, 1)), seeds).named("gain")
            one.values |= {name: float(value) for name, value in gain.items()}
