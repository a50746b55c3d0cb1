"""Scoring a model on held-out points."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from snrbench.backends.blocks import Block, Blocks, spans
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend, Footprint
from snrbench.core.models import Array, Model, Parameters, diverged
from snrbench.core.streams import stream, stream_key
from snrbench.stats.tails import shortfall

COMPARISON_K = 64  # the K of the bound that compares runs, whatever K trained them
ACTIVE_VARIANCE = 0.01  # Burda et al.'s threshold
COLLAPSED_KL = 0.01  # nats. A unit with a smaller KL has collapsed
TOLERANCE = 0.1  # nats a point. By default, an estimate of log p(x) is settled if it is this near
_MEAN_SAMPLES, _RESAMPLES = 32, 200
_KL_ROWS, _KL_ROUNDS = 2**14, 64  # a KL with no formula takes that many samples, in so many at most


class Scores(NamedTuple):
    """Each has a value for each point. The bounds are in nats."""

    log_likelihood: Array
    iwae_64: Array
    elbo: Array
    ess: Array
    shortfall: Array  # how far the first may lie below log p(x), to judge by the weights


class Evaluator:
    """Runs with one seed are scored on the same noise, which sharpens their differences."""

    def __init__(self, backend: Backend, model: Model, seed: int):
        self.model, self.scorer = model.scored, backend.scorer(model.scored)
        self.noise = Noise(backend, stream_key(seed, "evaluation noise"))
        self._tensor = backend.tensor

    def _blocks(self, points: int, samples: int) -> Blocks:
        footprint = Footprint(sample=32 * self.model.units + 32, point=0, replicate=0)
        return Blocks(self.noise, points, samples, self.model, footprint)

    def log_weights(
        self, parameters: Parameters, x: Array, samples: int
    ) -> Iterator[tuple[slice, Array]]:
        """Some points of `x` at a time, and their log weights [n, samples]."""
        self.scorer.load(parameters)

        def weigh(block: Block) -> tuple[slice, Array]:
            log_w, points = np.empty((block.shape[1], samples)), self._tensor(x[block.points])
            for piece, eps in block:
                log_w[:, piece] = self.scorer.log_weights(points, eps)[0]
            return block.points, log_w

        return self._blocks(len(x), samples).map_points(weigh)

    def score(
        self,
        parameters: Parameters,
        x: Array,
        samples: int,
        advance: Callable[[int], None] = lambda _: None,
    ) -> Scores:
        """L_K and the effective sample size at K = `samples`. L_64 and the ELBO are averages over
        the disjoint groups of those samples.
        """
        drawn = max(samples, COMPARISON_K)
        # Filled in place: a list of small results between large temporaries fragments the heap.
        scores = Scores(*np.full((len(Scores._fields), len(x)), np.nan))
        if not len(x) or diverged(parameters) or self.model.traits.only_elbo:
            return scores
        for points, log_w in self.log_weights(parameters, x, drawn):
            groups = log_w[:, : drawn - drawn % COMPARISON_K].reshape(len(log_w), -1, COMPARISON_K)
            with np.errstate(all="ignore"):  # a point far from the training set may overflow
                bound = _log_mean_exp(log_w[:, :samples])
                scores.log_likelihood[points] = bound
                scores.iwae_64[points] = _log_mean_exp(groups).mean(-1)
                scores.elbo[points] = log_w.mean(-1)
                squares = np.exp(2 * (log_w[:, :samples] - bound[:, None])).sum(-1)
                scores.ess[points] = samples**2 / squares
                scores.shortfall[points] = shortfall(log_w[:, :samples])
            advance(len(log_w))
        return scores

    def posterior_means(self, parameters: Parameters, x: Array) -> Array:
        """Two independent estimates [2, N, units] of each unit's mean under q(z|x).

        They are exact in the layer next to x. A layer above it is averaged over samples of that.
        """
        self.scorer.load(parameters)
        means, blocks = np.zeros((2, len(x), 0)), self._blocks(len(x), _MEAN_SAMPLES)

        def summed(block: Block) -> tuple[slice, Array]:
            points = self._tensor(x[block.points])
            pieces = (self.scorer.posterior_means(points, eps) for _, eps in block)
            return block.points, np.asarray(sum(one[0].sum(1, np.float64) for one in pieces))

        for i in range(2):
            for place, found in blocks.map_points(summed, i):
                if not means.size:
                    means = np.zeros((2, len(x), found.shape[-1]))
                means[i, place] = found
        return means / _MEAN_SAMPLES

    def unit_kl(self, parameters: Parameters, x: Array) -> Array:
        """Each latent unit's KL from its prior, averaged over x. Empty if the model has none."""
        if self.model.traits.no_prior or not len(x):
            return np.zeros(0)
        self.scorer.load(parameters)
        random, rounds = stream(self.noise.key, "kl"), list[Array]()
        size = len(x) if self.model.traits.whole_batch else max(1, 2**23 // self.model.units)
        parts = [x[some] for some in spans(len(x), size)]
        while len(rounds) < min(max(_KL_ROWS // len(x), 4), _KL_ROUNDS):
            noise = [
                random.standard_normal((1, len(one), 1, self.model.noise_units)) for one in parts
            ]
            for sign in (1, -1):  # the two errors largely cancel
                pairs = zip(map(self._tensor, parts), noise, strict=True)
                found = (self.scorer.unit_kl(one, self._tensor(sign * eps)) for one, eps in pairs)
                rounds.append(np.asarray(sum(one.sum(0) for one in found)) / len(x))
            if np.array_equal(rounds[0], rounds[1], equal_nan=True):  # it came from a formula
                break
        return np.asarray(np.mean(rounds, 0))


def mean_and_error(values: Array) -> tuple[float, float]:
    """The mean over the points, and its standard error. With too few points, they are NaN."""
    with np.errstate(all="ignore"):
        mean = values.sum() / len(values)
        variance = ((values - mean) ** 2).sum() / (len(values) - 1) / len(values)
        return float(mean), float(np.sqrt(variance))


def active_units(means: Array) -> tuple[float, float]:
    """How many units' `posterior_means` vary with x, and that count's bootstrap standard error."""
    first, second = means
    N, random = len(first), stream(0, "active units")
    if N < 2 or not np.isfinite(means).all():
        return math.nan, math.nan

    def count(weights: Array) -> int:
        # The two estimates' errors are independent, so their covariance leaves those out.
        covariance = weights @ (first * second) - (weights @ first) * (weights @ second)
        return int((covariance * N / (N - 1) > ACTIVE_VARIANCE).sum())

    even = np.full(N, 1 / N)
    resampled = [count(random.multinomial(N, even) / N) for _ in range(_RESAMPLES)]
    return float(count(even)), float(np.std(resampled, ddof=1))


def _log_mean_exp(log_w: Array) -> Array:
    return np.asarray(np.logaddexp.reduce(log_w, axis=-1) - math.log(log_w.shape[-1]))
