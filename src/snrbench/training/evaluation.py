"""Importance-weighted bounds on held-out points."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from snrbench.architectures import Architecture, Array, Parameters
from snrbench.backends import Backend, Footprint
from snrbench.backends.blocks import Blocks
from snrbench.backends.noise import Noise
from snrbench.streams import stream_key

YARDSTICK = 64  # the K of the bound that compares runs, whatever K trained them


class Scores(NamedTuple):
    """In nats, for each point."""

    log_likelihood: Array
    iwae_64: Array


class Evaluator:
    """Runs with one seed are scored on the same noise, which sharpens their differences."""

    def __init__(self, backend: Backend, model: Architecture, seed: int):
        self.model, self.scorer = model, backend.scorer(model)
        self.noise = Noise(backend, stream_key(seed, "evaluation noise"))

    def log_weights(
        self, parameters: Parameters, x: Array, samples: int
    ) -> Iterator[tuple[slice, Array]]:
        """Some points of `x` at a time, and their log weights [n, samples]."""
        self.scorer.load(parameters)
        footprint = Footprint(sample=32 * self.model.units + 32, point=0, replicate=0)
        blocks = Blocks(self.noise, len(x), samples, self.model.latent, footprint)
        for block in blocks.over_points(slice(0, 1)):
            log_w = np.empty((block.shape[1], samples))
            for piece, eps in block:
                log_w[:, piece] = self.scorer.log_weights(x[block.points], eps)[0]
            yield block.points, log_w

    def score(
        self,
        parameters: Parameters,
        x: Array,
        samples: int,
        advance: Callable[[int], None] = lambda _: None,
    ) -> Scores:
        """L_K at K = `samples`, and L_64 averaged over the disjoint groups of those samples."""
        drawn = max(samples, YARDSTICK)
        # Filled in place: a list of small results between large temporaries fragments the heap.
        scores = Scores(np.empty(len(x)), np.empty(len(x)))
        for points, log_w in self.log_weights(parameters, x, drawn):
            groups = log_w[:, : drawn - drawn % YARDSTICK].reshape(len(log_w), -1, YARDSTICK)
            scores.log_likelihood[points] = _log_mean_exp(log_w[:, :samples])
            scores.iwae_64[points] = _log_mean_exp(groups).mean(-1)
            advance(len(log_w))
        return scores


def _log_mean_exp(log_w: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a diverged run scores NaN
        return np.asarray(np.logaddexp.reduce(log_w, axis=-1) - math.log(log_w.shape[-1]))
