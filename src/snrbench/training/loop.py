"""The training loop."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from snrbench.backends.devices import is_out_of_memory
from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend, TrainingState
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model, diverged
from snrbench.core.streams import stream_key
from snrbench.data import Data
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.evaluation import COMPARISON_K, Evaluator
from snrbench.training.queue import Tally, device_batches
from snrbench.training.recipe import Recipe, learning_rate

CURVE_POINTS = 500  # the first test points, scored after each epoch


class Saver(Protocol):
    def due(self) -> bool: ...

    def save(self, checkpoint: Checkpoint) -> None: ...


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
    saver: Saver | None = None,
    advance: Callable[[int], None] = lambda _: None,
) -> Checkpoint:
    """Go on from `start` to the end of epoch `epochs`. Pauses don't change the result.

    A user's `estimator` is given loaded. `advance` is told how many points were just trained on.
    """
    M, K, size = recipe.M, recipe.K, recipe.batch_size
    model.require(start.state.parameters)
    model.require_batch(len(data.train) % size or size)
    optimum = model.optimum(data.train)
    estimator = estimator or Estimator.parse(recipe.estimator)
    start = replace(
        start, declined=declined(backend, model, start.state.parameters, estimator, M, K)
    )
    if start.diverged_step or start.declined:
        return _ended(start, epochs, len(optimum))
    trainer = backend.trainer(model, start.state, estimator, M, K)
    noise = Noise(backend, stream_key(recipe.seed, "training noise", M, K), shared_noise)
    evaluator = Evaluator(backend, model, recipe.seed) if len(data.test) else None
    run, resident = start, backend.resident(data)
    for epoch in range(start.epoch + 1, epochs + 1):
        rate = learning_rate(recipe.schedule, recipe.learning_rate, epoch)
        tally = Tally(backend, run.state.step, run.bound_sum, run.short_groups)
        batches = device_batches(backend, data, resident, size, recipe.seed, epoch, run.batch)
        for batch, x in enumerate(batches, run.batch):
            saving = saver is not None and saver.due()
            if (saving or tally.due) and not tally.finite():
                break
            if saver is not None and saving:
                now = replace(run, state=trainer.state(), batch=batch, bound_sum=tally.bound)
                saver.save(replace(now, short_groups=tally.short))
            seen, n = (epoch - 1) * len(data.train) + batch * size, x.shape[0]
            try:
                eps = noise.read(seen * M * K * model.noise_units, (1, n, M * K, model.noise_units))
                tally.add(trainer.step(x, eps, rate, noise.key + seen))
            except Exception as error:
                if not tally.finite():
                    break  # a user's model may refuse the parameters of a run that has diverged
                if is_out_of_memory(backend, error):
                    raise UserError(
                        f"a step of {n} points with {M * K:,} samples each doesn't fit in the "
                        f"memory of {backend.device}. Lower batch_size, M or K"
                    ) from None
                raise
            advance(n)

        finite, state = tally.finite(), trainer.state()
        if not finite or diverged(state.parameters) or diverged(state.second_moment):
            last = replace(run, state=replace(state, step=tally.step), short_groups=tally.short)
            return _ended(last, epochs, len(optimum))
        curve, distance = run.iwae_64_curve, run.distance
        if evaluator is not None:
            scores = evaluator.score(state.parameters, data.test[:CURVE_POINTS], COMPARISON_K)
            curve += (float(scores.iwae_64.mean()),)
        if optimum:
            gaps = (state.parameters[name] - best for name, best in optimum.items())
            distance += ([float(np.linalg.norm(gap)) for gap in gaps],)
        bounds = (*run.train_bound, tally.bound / len(data.train))
        run = Checkpoint(state, bounds, curve, distance, short_groups=tally.short)
    return run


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
