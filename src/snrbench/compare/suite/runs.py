"""A task's two races: one tunes each choice's rate, and the other trains new seeds at that rate."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from snrbench.backends import protocol
from snrbench.compare.race import Choice, Result, Scores, race, runs_of
from snrbench.compare.suite.tasks import SCHEDULE, split_label
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model, diverged
from snrbench.core.progress import progress
from snrbench.data import Data
from snrbench.theory import exact_theory
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.evaluation import COMPARISON_K, Evaluator
from snrbench.training.loop import CannotStack, Loop, Run
from snrbench.training.recipe import Recipe


@dataclass
class TaskRuns:
    """Trains some estimators on a task, with each split. Their short runs share a stack."""

    backend: protocol.Backend
    model: Model
    data: Data
    estimators: Mapping[str, Estimator]  # by label
    splits: Sequence[tuple[int, int]]
    seeds: Sequence[int]
    epochs: int
    batch_size: int
    validation_samples: int
    train_long: Callable[[Recipe], Checkpoint] | None = None  # for runs that save checkpoints

    def __post_init__(self) -> None:
        self._start = cache(
            lambda seed: Checkpoint.start(self.model.initial(self.data.train, seed))
        )
        self._evaluator = cache(lambda seed: Evaluator(self.backend, self.model, seed))
        self._ends: dict[Recipe, Checkpoint] = {}

    def tuning(self, rates: Sequence[float]) -> xr.Dataset:
        """It never sees the test points."""
        results = self._race(lambda *_: list(rates))
        firsts = (self._recipe(one.choice, rates[0], self.seeds[0]) for one in results)
        scores = [one.validation for one in results]
        tried = {"rate": rates, "tuning_seed": self.seeds}
        found = self._dataset(tried, tuning_log_likelihood=scores)
        return found.assign(self._dataset({}, declined=[self._ends[k].declined for k in firsts]))

    def tuned(self, rates: xr.DataArray, test_samples: int) -> xr.Dataset:
        """At the `rates` along `estimator` and `split`. One that is NaN trains nothing."""
        results = self._race(
            lambda label, split: [float(rates.sel(estimator=label, split=split))], test_samples
        )
        return self._dataset(
            {"seed": self.seeds},
            seed_log_likelihood=[one.test for one in results],
            seed_validation_log_likelihood=[one.validation for one in results],
            seed_elbo_gap=[one.elbo_gap for one in results],
        )

    def _race(
        self, rates: Callable[[str, str], list[float]], test_samples: int | None = None
    ) -> list[Result]:
        choices = [
            Choice(label, M, K, rates(label, split_label(M, K)))
            for label in self.estimators
            for M, K in self.splits
        ]
        recipes = [self._recipe(*one) for one in runs_of(choices, self.seeds)]
        self._train([one for one in recipes if not math.isnan(one.learning_rate)])

        def run(choice: Choice, rate: float, seed: int) -> Scores:
            end = self._ends.get(self._recipe(choice, rate, seed))
            if end is None or end.epoch < self.epochs or diverged(end.state.parameters):
                return Scores(math.nan)
            held, _ = self._score(end, seed, self.data.validation, self.validation_samples)
            if test_samples is None:
                return Scores(held)
            return Scores(held, *self._score(end, seed, self.data.test, test_samples))

        return race(run, choices, self.seeds)

    def _recipe(self, choice: Choice, rate: float, seed: int) -> Recipe:
        return choice.recipe(rate, seed, SCHEDULE, self.batch_size)

    def _train(self, recipes: list[Recipe]) -> None:
        if self.train_long:
            self._ends |= {one: self.train_long(one) for one in recipes}
            return
        if together := [one for one in recipes if self._stacks(one)]:
            self._train_together(together)
        for one in (one for one in recipes if one not in together):
            self._train_together([one])

    def _stacks(self, recipe: Recipe) -> bool:
        return self.backend.stacks(self.model, self.estimators[recipe.estimator])

    def _train_together(self, recipes: list[Recipe]) -> None:
        runs = [Run(one, self._start(one.seed), self.estimators[one.estimator]) for one in recipes]
        data = replace(self.data, test=self.data.test[:0])  # so that no epoch is scored
        title = f"Training {recipes[0].label}" + f" and {len(runs) - 1} more" * (len(runs) > 1)
        try:
            with progress(title, self.epochs * len(data.train), "point") as bar:
                loop = Loop(self.backend, self.model, data, runs)
                self._ends |= zip(recipes, loop.train(self.epochs, advance=bar.update), strict=True)
        except CannotStack:  # as when one run diverges, and the model refuses its parameters
            half = len(recipes) // 2
            self._train_together(recipes[:half])
            self._train_together(recipes[half:])

    def _score(self, end: Checkpoint, seed: int, x: Array, samples: int) -> tuple[float, float]:
        """log p(x), which is exact where it can be, and that less the ELBO. NaN unless finite."""
        parameters = end.state.parameters
        with np.errstate(all="ignore"):
            exact = exact_theory(self.model, parameters, x)
            scores = self._evaluator(seed).score(parameters, x, COMPARISON_K if exact else samples)
            found = exact.log_likelihood if exact else float(scores.log_likelihood.mean())
            gap = found - float(scores.elbo.mean())
        return (found, gap) if math.isfinite(found) else (math.nan, math.nan)

    def _dataset(self, axes: Mapping[str, Sequence[Any]], **by_choice: Any) -> xr.Dataset:
        splits = [split_label(*one) for one in self.splits]
        labels = {"estimator": list(self.estimators), "split": splits}
        labels |= {dim: list(values) for dim, values in axes.items()}
        shape = [*map(len, labels.values())]
        return xr.Dataset(
            {name: (list(labels), np.reshape(one, shape)) for name, one in by_choice.items()},
            labels,
        )
