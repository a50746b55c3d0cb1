"""Measuring one cell: Δ_{M,K} for several estimators and their twins, from the same draws."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from snrbench.architectures import ROLES, Own
from snrbench.backends import WEIGHT_SUMMARIES
from snrbench.backends.noise import Noise
from snrbench.estimators import Estimator
from snrbench.progress import progress
from snrbench.snr.intervals import FEWEST_REPLICATES, critical_value
from snrbench.snr.moments import Moments, Summary
from snrbench.snr.sampling import Problem, Replicates
from snrbench.snr.shapes import Shapes
from snrbench.snr.signal import Series, Signal, differ
from snrbench.snr.twins import Twin, find_twin, unbiased_estimator

_FIRST_STAGE = 100


@dataclass(frozen=True)
class Sampling:
    """Draw `replicates`, or stop once each role's mean SNR is known to within `precision`."""

    replicates: int
    precision: float | None = None

    @property
    def stages(self) -> list[int]:
        """Where each stage ends. Each about doubles the count, and there are at least two."""
        ends = [self.replicates // 2, self.replicates]
        while self.precision is not None and ends[0] // 2 >= _FIRST_STAGE:
            ends.insert(0, ends[0] // 2)
        return ends


class Measurement:
    """Draws a cell's replicates when it is made, on the fixed batch."""

    def __init__(
        self,
        problem: Problem,
        noise: Noise,
        estimators: Sequence[Estimator],
        M: int,
        K: int,
        sampling: Sampling,
    ):
        self.problem, self.estimators = problem, estimators
        self.unbiased = unbiased_estimator(problem.model, K)
        self._twins = {
            one: find_twin(noise.backend, problem, one, M, K)
            for one in (*estimators, self.unbiased)
        }
        twins = [twin.estimator for twin in self._twins.values() if twin.estimator]
        self._drawn = list(dict.fromkeys([*self._twins, *twins]))
        self._title = f"SNR on {noise.backend.name}, M={M}, K={K}"
        self._replicates = Replicates(problem, noise, self._drawn, M, K)
        self._draw(self._replicates, sampling, self._title)

    def on_fresh_batches(self, noise: Noise) -> "Measurement":
        """As many replicates again, with the samplers that are already compiled."""
        other = copy(self)
        other._draw(self._replicates.fresh(noise), Sampling(self.count), f"Total {self._title}")
        return other

    def _draw(self, replicates: Replicates, sampling: Sampling, title: str) -> None:
        problem, estimators = self.problem, self.estimators
        self.gradients = Moments((len(self._drawn), len(problem.names)))
        self.weights = Moments((len(WEIGHT_SUMMARIES),))
        self.short = np.zeros(len(self._drawn), np.int64)
        self.stopped_by = "count" if sampling.precision is None else "cap"

        work, E = sampling.replicates * len(problem.x), len(estimators)
        with progress(title, work, "point") as bar:
            for stage, end in enumerate(sampling.stages):
                if stage:
                    pilots = self.signals(estimators)
                    self.shapes = Shapes(pilots, self.count, list(problem.parts.values()))
                for drawn in replicates.blocks(self.count, end, bar.update):
                    missing = replicates.missing(drawn)
                    self.gradients.add(drawn.gradients, missing)
                    self.weights.add(drawn.weights)
                    self.short += drawn.short.sum(0).astype(np.int64)
                    if stage:
                        self.shapes.add(drawn.gradients[:, :E], missing[:, :E])
                if stage and sampling.precision is not None and self._within(sampling.precision):
                    self.stopped_by = "precision"
                    break

    @property
    def count(self) -> int:
        return self.gradients.count

    def _series(self, estimator: Estimator, summary: Summary) -> Series:
        e = self._drawn.index(estimator)
        return Series(summary.mean[e], summary.std[e], *self.gradients.deviations(e))

    def twin(self, estimator: Estimator, summary: Summary | None = None) -> Twin:
        """The estimator's twin, unless these draws show that its identity doesn't hold here."""
        twin = self._twins[estimator]
        if twin.estimator in (None, estimator):
            return twin
        if self.weights.summary().mean[WEIGHT_SUMMARIES.index("dead")] > 0:
            return Twin(None, "some log weights are −∞, so they jump in z")
        # The identities of built-in estimators on built-in models are proved, and tested.
        users = estimator.rule or isinstance(self.problem.model, Own)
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
            for role in ROLES:
                part = self.problem.parts[role]
                value, low, high = signal.summaries(part)["snr_mean"]
                if (
                    signal.alive[part].any()
                    and not max(high - value, value - low) <= precision * value
                ):
                    return False
        return True
