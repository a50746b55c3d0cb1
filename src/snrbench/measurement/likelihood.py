"""A model's log p(x) at each point, by as much effort as it takes to settle it."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import logsumexp

from snrbench.backends.blocks import spans
from snrbench.backends.checks.inspector import Inspector
from snrbench.backends.discrete import all_states
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.core.limits import STATES
from snrbench.core.models import ONE_HOT, Array, Model
from snrbench.core.progress import progress
from snrbench.core.streams import stream, stream_key
from snrbench.measurement.annealing import LEAPS, annealed, pilots
from snrbench.stats.tails import FEWEST_SAMPLES
from snrbench.training.evaluation import Evaluator

SAMPLED, ANNEALED, SUMMED = METHODS = "importance sampling", "annealing", "a sum over the states"
SAMPLES, STEPS = (500, 5000, 50_000), (50, 200, 800, 3200)  # for a point, in each stage
# Past the stage of 5000 samples, a call may compute this many activations, times its `effort`.
EFFORT = 10**11
_LEAST_UNITS = 100  # what a row costs, however small its model
_AT_ONCE = 2**22  # activations


@dataclass
class Estimate:
    """Each array has a value for each point, in nats."""

    value: Array
    error: Array  # the standard error of the sampling
    shortfall: Array  # how far below log p(x) it may lie, besides
    method: Array

    def put(self, points: Array, other: "Estimate") -> None:
        for name, values in vars(self).items():
            values[points] = getattr(other, name)

    @property
    def mean_error(self) -> float:
        return math.hypot(*self.error) / len(self.error)

    def settled(self, tolerance: float) -> bool:
        """Half of the tolerance is for the shortfall, which is itself only estimated."""
        return bool(self.shortfall.mean() <= tolerance / 2 and self.mean_error <= tolerance / 2)

    def wanting(self, tolerance: float) -> Array:
        """The points that keep it from being settled."""
        most = tolerance / 2 * math.sqrt(len(self.error))
        return np.flatnonzero((self.shortfall > tolerance / 2) | (self.error > most))


class Likelihood:
    """Of the points x, under the `inspector`'s model in evaluation mode. `model` describes it."""

    def __init__(self, backend: Backend, inspector: Inspector, model: Model, x: Array, seed: int):
        self.backend, self.inspector, self.model = backend, inspector.evaluated(), model.scored
        self.x, self.seed, self.parameters = x, seed, inspector.parameters() | inspector.buffers()
        self.evaluator, self.elbo = Evaluator(backend, model, seed), np.zeros(len(x))
        self._left = 0.0  # of the effort

    def plain(self, K: int, tolerance: float) -> tuple[Estimate, str]:
        """L_K, and why it is not settled, or "" if it is."""
        found = self._sampled(np.arange(len(self.x)), K)
        if (states := self._states()) and len(states[0]) <= K / 4:
            gaps = np.nan_to_num(self._summed(states).value - found.value)
            found.shortfall[:] = max(gaps.mean(), 0)
        elif K < FEWEST_SAMPLES:
            return found, "so few samples can't show how short it is"
        wide = found.shortfall.mean() > tolerance
        return found, self._hopeless() or "a few samples carry the weight" * bool(wide)

    def settle(self, tolerance: float, effort: float) -> tuple[Estimate, str]:
        """The best estimate within the effort, and why it is not settled, or "" if it is."""
        self._left, everything = effort * EFFORT, np.arange(len(self.x))
        found = self._sampled(everything, SAMPLES[0])
        if states := self._states():
            return self._summed(states), ""
        hopeless = self._hopeless()
        moves = not (hopeless or self.model.traits.own_draws)
        for K in SAMPLES[1:]:
            points = found.wanting(tolerance)
            if found.settled(tolerance) or (moves and self._too_heavy(found, points, K)):
                break
            if SAMPLES[1] >= K or self._affords(len(points) * K):
                found.put(points, self._sampled(points, K))
        if moves and not found.settled(tolerance):
            self._anneal(found, tolerance)
        limited = "the limit on the effort came first" * (not found.settled(tolerance))
        return found, hopeless or limited

    def _too_heavy(self, found: Estimate, points: Array, K: int) -> bool:
        """Whether more samples would hardly help. L_5000 is still found where annealing can't."""
        annealing = len(points) * self._chains(points) * STEPS[0] * LEAPS * 3
        heavy = np.median(found.shortfall[points]) > 1
        return bool(heavy and (SAMPLES[1] < K or 5 * annealing * self._units <= self._left))

    @property
    def _units(self) -> int:
        return max(self.model.units, _LEAST_UNITS)

    def _affords(self, rows: int) -> bool:
        if affordable := rows * self._units <= self._left:
            self._left -= rows * self._units
        return affordable

    def _hopeless(self) -> str:
        traits = self.model.traits
        if traits.random or traits.whole_batch:
            return "the model is random, or mixes its rows, even in evaluation mode"
        return "q's support is narrower than the prior's" * (not self.inspector.covers())

    def _sampled(self, points: Array, K: int) -> Estimate:
        """Each stage has new noise, so that choosing its points doesn't bias it."""
        self.evaluator.noise = Noise(self.backend, stream_key(self.seed, "likelihood", K))
        with progress(f"log p(x), with {K:,} samples", len(points), "point") as bar:
            scores = self.evaluator.score(self.parameters, self.x[points], K, bar.update)
        if lost := np.flatnonzero(~(scores.log_likelihood < np.inf)).tolist():
            cause = self.inspector.first_nan(self.x[points[(lost * 8)[:8]]])
            raise UserError(f"log p(x) is NaN or ∞ at point {points[lost[0]]:,}. {cause}".strip())
        self.elbo[points], dead = scores.elbo, scores.log_likelihood == -np.inf
        # Where one sample has all the weight, the error is about the spread of a log weight.
        error = np.where(scores.ess > 2, np.sqrt(np.maximum(1 / scores.ess - 1 / K, 0)), np.nan)
        error = np.where(
            np.isnan(error), np.clip(scores.iwae_64 - scores.elbo, 0.5, 1e4) ** 0.5, error
        )
        shortfall = np.where(dead, np.inf, scores.shortfall)
        method = np.full(len(points), SAMPLED, object)
        return Estimate(scores.log_likelihood, np.where(dead, 0, error), shortfall, method)

    def _chains(self, points: Array) -> int:
        """A few points get many, which cost little more, and make their mean as sharp."""
        return max(8, 256 // len(points))

    def _anneal(self, found: Estimate, tolerance: float) -> None:
        """Lengthen the chains until their weights are even, and the estimate has stopped rising."""
        points = found.wanting(tolerance)
        chains, share = self._chains(points), len(points) / len(self.x)
        for steps in STEPS:
            if not self._affords(3 * len(points) * (chains + pilots(chains)) * steps * LEAPS):
                return
            new = _of_chains(self._annealed(points, chains, steps))
            rise = np.nan_to_num(new.value - found.value[points], posinf=np.inf).mean()
            noise = 2 * math.hypot(new.mean_error, math.hypot(*found.error[points]) / len(points))
            new.shortfall += max(rise - noise, 0) / 2
            if rise >= -max(noise, tolerance / share):  # otherwise sampling gave the tighter bound
                found.put(points, new)
            if found.settled(tolerance):
                return

    def _annealed(self, points: Array, chains: int, steps: int) -> Array:
        rows, units = chains + pilots(chains), self.model.noise_units
        size = max(self.model.traits.least_points, _AT_ONCE // (rows * self._units), 1)
        scorer, tensor, parts = self.evaluator.scorer, self.backend.tensor, []

        def slopes(x: object, eps: Array) -> tuple[Array, Array]:
            return scorer.slopes(x, tensor(eps[None]))

        with progress(f"log p(x), annealed in {steps:,} steps", steps * len(points), "step") as bar:
            for some in (points[span] for span in spans(len(points), size)):
                random, shape = (
                    stream(self.seed, "annealing", steps, int(some[0])),
                    (len(some), chains, units),
                )
                at, advance = partial(slopes, tensor(self.x[some])), partial(bar.update, len(some))
                parts.append(annealed(at, shape, steps, random, advance))
        return np.concatenate(parts)

    def _states(self) -> list[Array]:
        """Each latent's value in every state of them all. Empty unless those are few."""
        traits, kinds = self.model.traits, self.model.kinds
        few = all(one.classes for one in kinds) and self.model.states <= STATES
        if not few or traits.random or traits.whole_batch:
            return []
        columns = np.split(all_states(kinds), np.cumsum([one.units for one in kinds])[:-1], 1)
        return [
            (np.eye(one.classes)[index] if one.name == ONE_HOT else index)
            .reshape(-1, *z.shape[1:])
            .astype(z.dtype)
            for index, z, one in zip(
                columns, self.inspector.sample(self.inspector.x), kinds, strict=True
            )
        ]

    def _summed(self, states: list[Array]) -> Estimate:
        count, value = len(states[0]), np.full(len(self.x), -np.inf)
        rows = max(1, _AT_ONCE // self._units)
        with progress(f"log p(x), over {count:,} states", count * len(self.x), "state") as bar:
            for points in spans(len(self.x), rows):
                # A model that holds its data can't be given one of its rows twice.
                x, repeats = self.x[points], self.model.points is None
                for some in spans(count, max(1, rows // len(x)) if repeats else 1):
                    z = [np.repeat(one[some], len(x), 0) for one in states]
                    log_p = self.inspector.densities(np.tile(x, (len(z[0]) // len(x), 1)), z)[1]
                    found = logsumexp(log_p.reshape(-1, len(x)).astype(float), 0)
                    value[points] = np.logaddexp(value[points], found)
                    bar.update(len(log_p))
        zeros = np.zeros((2, len(value)))
        return Estimate(value, zeros[0], zeros[1], np.full(len(value), SUMMED, object))


def _of_chains(log_w: Array) -> Estimate:
    """From each chain's log weight [n, chains], which is about normal if the chains are long."""
    chains, alive = log_w.shape[1], np.isfinite(log_w)
    variance = np.ma.masked_array(log_w, ~alive).var(1, ddof=1).filled(np.inf)
    spread = (np.expm1(np.minimum(variance, 50)) + 1) * chains / np.maximum(alive.sum(1), 1) - 1
    # The chains' mean is no further below log p(x) than one chain is, by half its variance.
    of_mean = np.minimum(spread / chains, variance + (~alive).mean(1))
    value, method = logsumexp(log_w, 1) - math.log(chains), np.full(len(log_w), ANNEALED, object)
    return Estimate(value, np.sqrt(np.minimum(of_mean, 1e4)), of_mean / 2, method)
