"""The training loop."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from snrbench.backends.devices import is_out_of_memory
from snrbench.backends.estimator_checks import declined, unweighable
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend, Choice, Manner, Trainer, TrainingState
from snrbench.core.errors import UserError
from snrbench.core.estimators import IWAE, Estimator
from snrbench.core.models import Model, diverged
from snrbench.core.streams import stream_key
from snrbench.data import Data
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.evaluation import COMPARISON_K, Evaluator
from snrbench.training.fitting import fitted
from snrbench.training.queue import Tally, device_batches
from snrbench.training.recipe import Recipe, learning_rate

CURVE_POINTS = 500  # the first test points, scored after each epoch


def train(
    backend: Backend,
    model: Model,
    data: Data,
    recipe: Recipe,
    start: Checkpoint,
    epochs: int,
    *,
    estimator: Estimator | None = None,
    shared_noise: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> Checkpoint:
    """One run, from `start` to the end of epoch `epochs`. A user's `estimator` is given loaded."""
    run = Run(recipe, start, estimator or Estimator.parse(recipe.estimator))
    return Loop(backend, model, data, [run], shared_noise).train(epochs, advance=advance)[0]


class Run(NamedTuple):
    recipe: Recipe
    start: Checkpoint
    estimator: Estimator


class CannotStack(Exception):
    """These runs must train one at a time."""


class Loop:
    """Trains a stack of one run or more. They share M·K, batch size, KL weight, manner and step."""

    def __init__(
        self,
        backend: Backend,
        model: Model,
        data: Data,
        runs: Sequence[Run],
        shared_noise: bool = False,
    ):
        self.backend, self.model, self.data = backend, model, data
        self.recipes, self.size = [run.recipe for run in runs], runs[0].recipe.batch_size
        weight = self._kl_weight(0)
        self._choices = [
            Choice(replace(estimator, kl_weight=weight), recipe.M, recipe.K)
            for recipe, _, estimator in runs
        ]
        if reason := unweighable(model, replace(IWAE, kl_weight=weight)):
            raise UserError(reason)  # no estimator could run
        model.require_batch(len(data.train) % self.size or self.size)
        self._optimum, self._now = model.optimum(data.train), list[Checkpoint]()
        for (recipe, start, _), choice in zip(runs, self._choices, strict=True):
            model.require(start.state.parameters)
            reason = declined(backend, model, start.state.parameters, *choice)
            if choice.estimator.learns and not (reason or start.state.step):
                noise = Noise(backend, stream_key(recipe.seed, "first fit"), shared_noise)
                start = self._warmed(start, choice, noise, recipe.seed)
            self._now.append(replace(start, declined=reason))
        keys = [stream_key(one.seed, "training noise", one.M, one.K) for one in self.recipes]
        noises = {key: Noise(backend, key, shared_noise) for key in keys}
        self._noises, self._resident = [noises[key] for key in keys], backend.resident(data)
        self._evaluator = cache(partial(Evaluator, backend, model))

    def _kl_weight(self, points_seen: int) -> float:
        epochs = points_seen / len(self.data.train)
        return self.model.traits.kl_weight * self.recipes[0].weight_after(epochs)

    def _warmed(self, start: Checkpoint, choice: Choice, noise: Noise, seed: int) -> Checkpoint:
        """After one step of its estimator alone.

        A baseline of zero would make the first gradient huge, and Adam remembers that for long.
        """
        x, state = next(self.data.batches(self.size, seed, 1)), start.state
        estimator = fitted(noise, self.model, state.parameters, choice, lambda _: x, steps=1)
        return replace(start, state=replace(state, estimator=estimator.learner.state()))

    def train(
        self,
        epochs: int,
        due: Callable[[], bool] = lambda: False,
        save: Callable[[Mapping[int, Checkpoint]], None] = lambda _: None,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[Checkpoint]:
        """Each run at the end of that epoch. Pauses don't change the result.

        When it is `due`, `save` gets the runs that go on. `advance` is told each step's points.
        """
        now, going = self._now, list[int]()
        for i, run in enumerate(now):
            if run.diverged_step or run.declined:
                now[i] = _ended(run, epochs, len(self._optimum))
        while unfinished := [i for i, run in enumerate(now) if run.epoch < epochs]:
            if going != unfinished:
                going, stack = unfinished, self._stack(unfinished)
            tally = Tally(self.backend, [now[i] for i in going])
            self._epoch(going, stack, tally, due, save, advance)
            finite = tally.finite()
            for place, (i, state) in enumerate(zip(going, stack.states(), strict=True)):
                run = replace(now[i], state=state, short_groups=tally.short[place])
                if (
                    place not in finite
                    or diverged(state.parameters)
                    or diverged(state.second_moment)
                ):
                    run = replace(run, state=replace(state, step=tally.steps[place]))
                    now[i] = _ended(run, epochs, len(self._optimum))
                else:
                    now[i] = self._scored(run, tally.bounds[place], self.recipes[i].seed)
        return list(now)

    def _stack(self, going: list[int]) -> Trainer:
        states, choices = [self._now[i].state for i in going], [self._choices[i] for i in going]
        if going[1:] and not all(self.backend.stacks(self.model, one) for one, *_ in choices):
            raise CannotStack
        first = self.recipes[0]
        manner = Manner(bool(first.sparse), first.weight_decay or 0, first.clip_norm or 0)
        return self.backend.trainer(self.model, states, choices, manner)

    def _epoch(
        self,
        going: list[int],
        stack: Trainer,
        tally: Tally,
        due: Callable[[], bool],
        save: Callable[[Mapping[int, Checkpoint]], None],
        advance: Callable[[int], None],
    ) -> None:
        """The steps to the end of the epoch, or until every run has diverged."""
        backend, size, first = self.backend, self.size, self._now[going[0]]
        recipes, noises = [self.recipes[i] for i in going], [self._noises[i] for i in going]
        epoch, samples, units = first.epoch + 1, recipes[0].M * recipes[0].K, self.model.noise_units
        rates = [learning_rate(one.schedule, one.learning_rate, epoch) for one in recipes]
        feeds = {
            seed: device_batches(backend, self.data, self._resident, size, seed, epoch, first.batch)
            for seed in {one.seed for one in recipes}
        }
        for batch, points in enumerate(zip(*feeds.values(), strict=True), first.batch):
            saving = due()
            if (saving or tally.due) and not tally.finite():
                return
            if saving:
                save(self._within_epoch(going, stack.states(), tally, batch))
            seen, n = (epoch - 1) * len(self.data.train) + batch * size, points[0].shape[0]
            by_seed = dict(zip(feeds, points, strict=True))
            x = [by_seed[one.seed] for one in recipes]
            try:
                eps = [one.read(seen * samples * units, (1, n, samples, units)) for one in noises]
                tally.add(stack.step(x, eps, rates, noises[0].key + seen, self._kl_weight(seen)))
            except Exception as error:
                if len(going) > 1:  # alone, each run shows whether the error is its own
                    raise CannotStack from error
                if not tally.finite():
                    return  # a user's model may refuse the parameters of a run that has diverged
                if is_out_of_memory(backend, error):
                    raise UserError(
                        f"a step of {n} points with {samples:,} samples each doesn't fit in the "
                        f"memory of {backend.device}. Lower batch_size, M or K"
                    ) from None
                raise
            advance(n)

    def _within_epoch(
        self, going: list[int], states: list[TrainingState], tally: Tally, batch: int
    ) -> dict[int, Checkpoint]:
        return {
            going[place]: replace(
                self._now[going[place]],
                state=states[place],
                batch=batch,
                bound_sum=tally.bounds[place],
                short_groups=tally.short[place],
            )
            for place in tally.finite()
        }

    def _scored(self, run: Checkpoint, bound_sum: float, seed: int) -> Checkpoint:
        """With the epoch that has just ended in its curves."""
        curve, distance, parameters = run.iwae_64_curve, run.distance, run.state.parameters
        if len(test := self.data.test[:CURVE_POINTS]):
            scores = self._evaluator(seed).score(parameters, test, COMPARISON_K)
            curve += (float(scores.iwae_64.mean()),)
        if self._optimum:
            gaps = (parameters[name] - best for name, best in self._optimum.items())
            distance += ([float(np.linalg.norm(gap)) for gap in gaps],)
        bounds = (*run.train_bound, bound_sum / len(self.data.train))
        return Checkpoint(run.state, bounds, curve, distance, short_groups=run.short_groups)


def _ended(run: Checkpoint, epochs: int, distances: int) -> Checkpoint:
    """A run that can't go on, at `epochs`. It holds NaN, so that nothing takes it for a model."""
    lost = {name: np.full_like(value, np.nan) for name, value in run.state.parameters.items()}
    missing = (math.nan,) * (epochs - run.epoch)
    return Checkpoint(
        TrainingState(lost, lost, lost, run.state.step),
        run.train_bound + missing,
        run.iwae_64_curve + missing,
        run.distance + tuple([value] * distances for value in missing if distances),
        diverged_step=run.state.step,
        short_groups=run.short_groups,
        declined=run.declined,
    )
