"""A trial's settings and state, and which runs each of its stages reads.

Planning imports this module, so it must stay quick to import.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from snrbench.compare.race import Choice, racing, runs_of
from snrbench.core.estimators import labelled, unbiased_estimator
from snrbench.training.recipe import Recipe, schedule_of

FINALISTS = 3  # the choices that train with more seeds, besides the baseline
FINAL_SEEDS, SEEDS = 3, 6  # how many they all get, and by default the most that close ones do
RATES, SCORE_SAMPLES, SCORE_POINTS = (1e-3, 3e-3, 1e-2, 3e-2), 1000, 1000  # the other defaults
UNTIMED_SAMPLES = 16  # what planning assumes a budget of seconds buys, until a step is timed
# What a trial tries, unless the config lists others. The first is the baseline.
PATH_ESTIMATORS = ("iwae", "ciwae", "piwae", "dreg", "stl")
SCORE_ESTIMATORS = ("vimco", "ovis", "rws", "arms", "gumbel", "reinmax")
_TEMPERATURES = {"gumbel": (0.25, 0.5, 1), "gumbel_st": (0.25, 0.5, 1), "reinmax": (1, 1.5)}


class Stage(IntEnum):
    """Each stage is a decision, made from the runs that the one before it asked for."""

    FORM = 0  # which choices fit the budget
    SHORTLIST = 1  # after the baseline's short runs: measure, and drop what is beaten
    RATE = 2  # after the baseline's full runs: pick the rate
    LATE = 3  # after every choice's full run: pick the finalists
    FINAL = 4  # after the finalists' next seeds: drop what is beaten
    CLOSE = 5  # after the other seeds of those that are still close: recommend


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
    sparse: bool | None = None  # these are as in `Recipe`
    weight_decay: float | None = None
    clip_norm: float | None = None

    @property
    def short_epochs(self) -> int:
        return math.ceil(self.epochs / 4)

    def epochs_before(self, stage: Stage) -> int:
        """Those of the runs that a stage reads."""
        return self.short_epochs if stage <= Stage.SHORTLIST else self.epochs

    def seeds_before(self, stage: Stage) -> tuple[int, ...]:
        return self.seeds[: {Stage.FINAL: FINAL_SEEDS, Stage.CLOSE: None}.get(stage, 1)]

    def samples_before(self, stage: Stage) -> int:
        """A short run is a quarter of the training, so it gets a quarter of the scoring."""
        return math.ceil(self.score_samples / 4) if stage <= Stage.SHORTLIST else self.score_samples

    def recipe(self, choice: Choice, rate: float, seed: int) -> Recipe:
        more = {name: getattr(self, name) for name in ("sparse", "weight_decay", "clip_norm")}
        schedule = schedule_of(self.schedule, self.epochs)
        return choice.recipe(rate, seed, schedule, self.batch_size, **more)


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
    """Those in the race before `stage`. The baseline alone finds the rate."""
    return choices[:1] if stage <= Stage.RATE else choices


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
    left = racing(earlier)[: 1 + FINALISTS if stage >= Stage.LATE else None]
    return [replace(one, rates=one.rates[: 2 if stage == Stage.SHORTLIST else 1]) for one in left]
