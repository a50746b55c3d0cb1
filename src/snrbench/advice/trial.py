"""A trial's settings and state, and which runs each of its stages reads.

Planning imports this module, so it needs nothing heavier than the standard library's JSON.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import IntEnum
from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.core.estimators import labelled, unbiased_estimator
from snrbench.training.recipe import Recipe

FINALISTS = 3  # the choices that train with every seed, besides the baseline
UNTIMED_SAMPLES = 16  # what planning assumes a budget of seconds buys, until a step is timed
# What a trial tries, unless the config lists others. The first is the baseline.
PATH_ESTIMATORS = ("iwae", "ciwae", "piwae", "dreg", "stl")
SCORE_ESTIMATORS = ("vimco", "ovis", "rws")


class Stage(IntEnum):
    """Each stage is a decision, made from the runs that the one before it asked for."""

    FORM = 0  # which choices fit the budget
    SHORTLIST = 1  # after the baseline's short runs: measure, and drop what is beaten
    EARLY = 2  # after short runs of the shortlist: narrow the rates
    LATE = 3  # after full runs with one seed: pick each rate, and the finalists
    FINAL = 4  # after the finalists' other seeds: recommend


@dataclass(frozen=True)
class Trial:
    """The trial of one budget."""

    unit: str  # "samples" a point, or "seconds" a step
    budget: float
    learning_rates: tuple[float, ...]  # rising
    epochs: int
    batch_size: int
    schedule: str
    seeds: tuple[int, ...]
    score_samples: int
    score_points: int
    estimators: tuple[str, ...] | None = None  # None is the built-in ones that suit the model

    @property
    def short_epochs(self) -> int:
        return math.ceil(self.epochs / 4)

    def recipe(self, choice: "Choice", rate: float, seed: int) -> Recipe:
        return Recipe(
            choice.estimator, choice.M, choice.K, rate, self.schedule, self.batch_size, seed
        )


@dataclass
class Choice:
    """An estimator, M and K in a trial. A trial's state is a list of them, the baseline first."""

    estimator: str
    M: int
    K: int
    rates: list[float]  # the learning rates that it is still tried with
    outcome: str = ""  # empty while it is in the race. store/layout.py lists the others
    beaten_by: str = ""  # the `name` of the choice that put it out
    values: dict[str, float] = field(default_factory=dict)  # by their names in advice.nc

    @property
    def name(self) -> str:
        return f"{self.estimator}-M{self.M}-K{self.K}"


def racing(choices: Sequence[Choice]) -> list[Choice]:
    return [choice for choice in choices if not choice.outcome]


def baseline_label(discrete: bool, samples: int) -> str:
    """The plain estimator that a choice has to beat."""
    if not discrete:
        return PATH_ESTIMATORS[0]
    return SCORE_ESTIMATORS[0] if samples > 1 else unbiased_estimator(discrete, 1).label


def tried_labels(trial: Trial, discrete: bool, samples: int) -> list[str]:
    """The baseline's estimator, and then the others, once each."""
    others = trial.estimators or (SCORE_ESTIMATORS if discrete else PATH_ESTIMATORS)
    once: dict[str, str] = {}
    for label in (baseline_label(discrete, samples), *others):
        once.setdefault(labelled(label).key, label)
    return list(once.values())


def splits(samples: int, discrete: bool) -> list[tuple[int, int]]:
    """Ways to spend the samples as (M, K): one group, as many groups as samples in each, or the
    smallest groups. On discrete latents those have two samples, since one leaves no baseline.
    """
    Ks = samples, samples // math.isqrt(samples), min(1 + discrete, samples)
    return list(dict.fromkeys((samples // K, K) for K in Ks))


def runs_before(stage: Stage, trial: Trial, choices: Sequence[Choice]) -> list[tuple[Recipe, int]]:
    """The runs that `stage` reads, each with its epochs, given the state that it starts from."""
    entrants = choices[:1] if stage == Stage.SHORTLIST else racing(choices)
    seeds = trial.seeds if stage == Stage.FINAL else trial.seeds[:1]
    epochs = trial.short_epochs if stage <= Stage.EARLY else trial.epochs
    return [
        (trial.recipe(one, rate, seed), epochs)
        for one in entrants
        for rate in one.rates
        for seed in seeds
    ]


def largest_state(
    stage: Stage, trial: Trial, discrete: bool, earlier: list[Choice] | None
) -> list[Choice]:
    """A state after `stage` with as many runs as it can ask for, for planning before it has run."""
    if earlier is None:
        samples = int(trial.budget) if trial.unit == "samples" else UNTIMED_SAMPLES
        return [
            Choice(label, M, K, list(trial.learning_rates))
            for M, K in splits(samples, discrete)
            for label in tried_labels(trial, discrete, samples)
        ]
    baseline, *others = racing(earlier)
    if stage == Stage.SHORTLIST:
        return [baseline, *(replace(one, rates=one.rates[:3]) for one in others)]
    if stage == Stage.EARLY:
        return [replace(one, rates=one.rates[:2]) for one in (baseline, *others)]
    return [replace(one, rates=one.rates[:1]) for one in (baseline, *others[:FINALISTS])]


def state_text(choices: Sequence[Choice]) -> str:
    return json.dumps([*map(asdict, choices)], indent=1)


def read_state(path: Path) -> list[Choice]:
    try:
        return [Choice(**fields) for fields in json.loads(path.read_bytes())]
    except (ValueError, TypeError):
        raise UserError(
            f"{path} is damaged or cut short. Delete it, and run the workflow again"
        ) from None
