"""The race: train each choice at each of its rates with each seed, and keep its best rate.

It knows no files and no training loop. Its caller gives it `run`, which may train a model or look
a stored score up. A trial holds a race at each stage, and the suite two for each task.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from snrbench.core.models import Array
from snrbench.stats.paired import best
from snrbench.training.recipe import Recipe


@dataclass
class Choice:
    """An estimator, M and K. A trial's state is a list of them, the baseline first."""

    estimator: str
    M: int
    K: int
    rates: list[float]  # the learning rates that it is still tried with, rising
    outcome: str = ""  # empty while it is in the race. store/layout.py lists the others
    beaten_by: str = ""  # the `name` of the choice that put it out
    values: dict[str, float] = field(default_factory=dict)  # by their names in advice.nc

    @property
    def name(self) -> str:
        return f"{self.estimator}-M{self.M}-K{self.K}"

    def recipe(self, rate: float, seed: int, schedule: str, batch_size: int, **more: Any) -> Recipe:
        return Recipe(self.estimator, self.M, self.K, rate, schedule, batch_size, seed, **more)


class Scores(NamedTuple):
    """A run's log p(x), in nats a point. NaN if it diverged, and −∞ if a point has no density."""

    validation: float
    test: float = math.nan  # it is reported, and decides nothing
    elbo_gap: float = math.nan  # `test` less the ELBO
    points: tuple[Array, Array] | None = None  # the first two, for each of their points


Run: TypeAlias = Callable[[Choice, float, int], Scores]  # from a choice, a rate and a seed


class Result(NamedTuple):
    """How a choice did. The arrays hold its `Scores`, and are [rates, seeds]."""

    choice: Choice
    rate: float  # the best on the validation points, or NaN if some seed failed at every rate
    validation: Array
    test: Array
    elbo_gap: Array
    points: list[tuple[Array, Array] | None]  # of each run in turn


def racing(choices: Iterable[Choice]) -> list[Choice]:
    return [choice for choice in choices if not choice.outcome]


def runs_of(choices: Iterable[Choice], seeds: Sequence[int]) -> list[tuple[Choice, float, int]]:
    """What a race will ask `run` for. A caller can train those beforehand, in jobs or a stack."""
    return [(one, rate, seed) for one in racing(choices) for rate in one.rates for seed in seeds]


def best_rate(rates: Sequence[float] | Array, validation: Array) -> Array:
    """From scores [..., rates, seeds]. NaN if some seed failed at every rate."""
    chosen = best(validation)
    return np.where(chosen.any(-1), np.take(rates, chosen.argmax(-1)), np.nan)


def race(run: Run, choices: Iterable[Choice], seeds: Sequence[int]) -> list[Result]:
    """A result for each choice that is still in the race."""
    results = []
    for choice in racing(choices):
        runs = [run(*one) for one in runs_of([choice], seeds)]
        scores = np.array([one[:3] for one in runs], float)
        validation, test, elbo_gap = scores.T.reshape(-1, len(choice.rates), len(seeds))
        rate = float(best_rate(choice.rates, validation))
        results.append(
            Result(choice, rate, validation, test, elbo_gap, [one.points for one in runs])
        )
    return results
