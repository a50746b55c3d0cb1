"""Drawing one cell's replicates, for several estimators and their twins on the same noise."""

from collections.abc import Sequence
from copy import copy

import numpy as np

from snrbench.backends.noise import Noise
from snrbench.backends.protocol import WEIGHT_SUMMARIES, Choice
from snrbench.core.estimators import Estimator, unbiased_estimator
from snrbench.core.limits import REPLICATES
from snrbench.core.models import Array, diverged
from snrbench.core.progress import progress
from snrbench.core.streams import stream_key
from snrbench.measurement.problem import Cell, Problem
from snrbench.measurement.replicates import Replicates
from snrbench.measurement.twins import Twin, find_twin
from snrbench.stats.intervals import FEWEST_REPLICATES, critical_value
from snrbench.stats.moments import Moments, Summary
from snrbench.stats.shapes import Shapes
from snrbench.stats.signal import Series, Signal, differ
from snrbench.training.fitting import fitted

_FIRST_STAGE = 100


def _stages(cell: Cell) -> list[int]:
    """The replicates after each stage. Each about doubles them, and there are at least two."""
    ends = [cell.replicates // 2, cell.replicates]
    while cell.precision is not None and ends[0] // 2 >= _FIRST_STAGE:
        ends.insert(0, ends[0] // 2)
    return ends


def _fit(problem: Problem, noise: Noise, choice: Choice) -> Estimator:
    """The estimator, fitted if it learns. Its noise and batches are not those that are measured."""

    def batch(step: int) -> Array:
        place = slice(REPLICATES + step, REPLICATES + step + 1)
        return problem.fresh(place)[0] if problem.fresh else problem.x

    if not choice.estimator.learns or diverged(problem.parameters):
        return choice.estimator
    own = Noise(noise.backend, stream_key(noise.key, "fit"), shared=True)  # backends fit alike
    return fitted(own, problem.model, problem.parameters, choice, batch)


class Measurement:
    """Draws a cell's replicates when it is made, on the fixed batch."""

    def __init__(self, problem: Problem, noise: Noise, estimators: Sequence[Estimator], cell: Cell):
        self.problem, self.estimators, self.cell = problem, estimators, cell
        M, K = cell.M, cell.K
        self.unbiased = unbiased_estimator(problem.model.discrete, K, estimators[0].kl_weight)
        self._twins = {
            one: find_twin(noise.backend, problem, one, M, K)
            for one in (*estimators, self.unbiased)
        }
        twins = [twin.estimator for twin in self._twins.values() if twin.estimator]
        self._drawn = list(dict.fromkeys([*self._twins, *twins]))
        self._title = f"SNR on {noise.backend.name}, M={M}, K={K}"
        ready = [_fit(problem, noise, Choice(one, M, K)) for one in self._drawn]
        self.fit_steps = [one.learner.state().step if one.learner else 0 for one in ready]
        self._replicates = Replicates(problem, noise, ready, M, K)
        self._draw(self._replicates, cell, self._title)

    def on_fresh_batches(self, noise: Noise) -> "Measurement":
        """As many replicates again, with the samplers that are already compiled."""
        other, cell = copy(self), self.cell._replace(replicates=self.count, precision=None)
        other._draw(self._replicates.fresh(noise), cell, f"Total {self._title}")
        return other

    def _draw(self, replicates: Replicates, cell: Cell, title: str) -> None:
        problem, estimators = self.problem, self.estimators
        self.gradients = Moments((len(self._drawn), len(problem.names)))
        self.weights = Moments((len(WEIGHT_SUMMARIES),))
        self.short = np.zeros(len(self._drawn), np.int64)
        self._not_finite = np.zeros(len(self._drawn), np.int64)
        self.unbounded = False  # whether a group had no weight at all, so that L_K is −∞
        self.stopped_by = "count" if cell.precision is None else "cap"

        work, E = cell.replicates * len(problem.x), len(estimators)
        with progress(title, work, "point") as bar:
            for stage, end in enumerate(_stages(cell)):
                if stage:
                    pilots = self.signals(estimators)
                    self.shapes = Shapes(pilots, self.count, list(problem.parts.values()))
                for block in replicates.blocks(self.count, end, bar.update):
                    missing = replicates.missing(block)
                    self.gradients.add(block.gradients, missing)
                    self.weights.add(block.weights)
                    self.unbounded |= bool(np.isneginf(block.weights).any())
                    self.short += block.short.sum(0).astype(np.int64)
                    self._not_finite += (~np.isfinite(block.gradients).all(-1) & ~missing).sum(0)
                    if stage:
                        self.shapes.add(block.gradients[:, :E], missing[:, :E])
                if stage and cell.precision is not None and self._within(cell.precision):
                    self.stopped_by = "precision"
                    break

    @property
    def count(self) -> int:
        return self.gradients.count

    def not_finite(self, estimator: Estimator) -> int:
        """In how many replicates its gradient has a NaN or an infinity."""
        return int(self._not_finite[self._drawn.index(estimator)])

    def _series(self, estimator: Estimator, summary: Summary) -> Series:
        e = self._drawn.index(estimator)
        return Series(summary.mean[e], summary.std[e], *self.gradients.deviations(e))

    def twin(self, estimator: Estimator, summary: Summary | None = None) -> Twin:
        """The estimator's twin, unless these replicates show that it isn't one here."""
        twin = self._twins[estimator]
        if twin.estimator in (None, estimator):
            return twin
        if self.weights.summary().mean[WEIGHT_SUMMARIES.index("dead")] > 0:
            return Twin(None, "some log weights are −∞, so they jump in z")
        # A built-in twin on a built-in model is proved right, so only the others are tested.
        users = self.problem.model.runs_users_code(estimator)
        if users and twin.estimator and self.count >= FEWEST_REPLICATES:
            summary = summary or self.gradients.summary()
            own, other = (self._series(one, summary) for one in (estimator, twin.estimator))
            if differ(own, other, self.problem.parts["phi"]):
                return Twin(None, "its twin has another mean on this model, as a jump would cause")
        return twin

    def signals(self, estimators: Sequence[Estimator]) -> list[Signal]:
        summary, is_phi, signals = self.gradients.summary(), self.problem.roles == "phi", []
        for one in estimators:
            twin = self.twin(one, summary).estimator or one
            t = critical_value(int(self.gradients.counts[self._drawn.index(one)]))
            signals.append(
                Signal(self._series(one, summary), self._series(twin, summary), is_phi, t)
            )
        return signals

    def _within(self, precision: float) -> bool:
        for signal in self.signals(self.estimators):
            for role in set(self.problem.roles):
                part = self.problem.parts[role]
                value, low, high = signal.summaries(part)["snr_mean"]
                if (
                    signal.alive[part].any()
                    and not max(high - value, value - low) <= precision * value
                ):
                    return False
        return True
