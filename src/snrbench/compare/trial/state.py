"""A trial's settings and state, and which runs each of its stages reads.

Planning imports this module, so it must stay quick to import.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from snrbench.compare.race import Choice, racing, runs_of
from snrbench.core.estimators import labelled, unbiased_estimator
from snrbench.training.recipe import Recipe

FINALISTS = 3  # the choices that train with every seed, besides the baseline
UNTIMED_SAMPLES = 16  # what planning assumes a budget of seconds buys, until a step is timed
# What a trial tries, unless the config lists others. The first is the baseline.
PATH_ESTIMATORS = ("iwae", "ciwae", "piwae", "dreg", "stl")
SCORE_ESTIMATORS = ("vimco", "ovis", "rws", "arms", "gumbel", "reinmax")
_TEMPERATURES = {"gumbel": (0.25, 0.5, 1), "gumbel_st": (0.25, 0.5, 1), "reinmax": (1, 1.5)}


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

    def epochs_before(self, stage: Stage) -> int:
        """Those of the runs that a stage reads."""
        return self.short_epochs if stage <= Stage.EARLY else self.epochs

    def seeds_before(self, stage: Stage) -> tuple[int, ...]:
        return self.seeds if stage == Stage.FINAL else self.seeds[:1]

    def samples_before(self, stage: Stage) -> int:
        """A short run is a quarter of the training, so it gets a quarter of the scoring."""
        return math.ceil(self.score_samples / 4) if stage <= Stage.EARLY else self.score_samples

    def recipe(self, choice: Choice, rate: float, seed: int) -> Recipe:
        return choice.recipe(rate, seed, self.schedule, self.batch_size)


def baseline_label(discrete: bool, samples: int) -> str:
    """The plain estimator that a choice has to beat."""
    if not discrete:
        return PATH_ESTIMATORS[0]
    return SCORE_ESTIMATORS[0] if samples > 1 else unbiased_estimator(discrete, 1).label


def tried_labels(trial: Trial, discrete: bool, samples: int) -> list[str]:
    """The baseline's estimator, and then the others, once each. A tau left out is several."""
    others = trial.estimators or (SCORE_ESTIMATORS if discrete else PATH_ESTIMATORS)
    once: dict[str, str] = {}
    for label in (baseline_label(discrete, samples), *others):
        for one in [f"{label}:tau={tau}" for tau in _TEMPERATURES.get(label, ())] or [label]:
            once.setdefault(labelled(one).key, one)
    return list(once.values())


def splits(samples: int, discrete: bool) -> list[tuple[int, int]]:
    """Ways to spend the samples as (M, K): one group, as many groups as samples in each, or the
    smallest groups. On discrete latents those have two samples, since one leaves no baseline.
    """
    Ks = samples, samples // math.isqrt(samples), min(1 + discrete, samples)
    return list(dict.fromkeys((samples // K, K) for K in Ks))


def entrants(stage: Stage, choices: Sequence[Choice]) -> Sequence[Choice]:
    """Those in the race before `stage`. The shortlist needs only the baseline's runs."""
    return choices[:1] if stage == Stage.SHORTLIST else choices


def runs_before(stage: Stage, trial: Trial, choices: Sequence[Choice]) -> list[Recipe]:
    """The runs that `stage` reads, given the state that it starts from."""
    runs = runs_of(entrants(stage, choices), trial.seeds_before(stage))
    return [trial.recipe(*one) for one in runs]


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
            if M == 1 or not labelled(label).record.draws
        ]
    baseline, *others = racing(earlier)
    if stage == Stage.SHORTLIST:
        return [baseline, *(replace(one, rates=one.rates[:3]) for one in others)]
    if stage == Stage.EARLY:
        return [replace(one, rates=one.rates[:2]) for one in (baseline, *others)]
    return [replace(one, rates=one.rates[:1]) for one in (baseline, *others[:FINALISTS])]
