"""Measuring one cell: Δ_{M,K} for several estimators and their twins, from the same draws."""

from collections.abc import Sequence
from dataclasses import dataclass

from snrbench.backends.noise import Noise
from snrbench.estimators import Estimator
from snrbench.progress import progress
from snrbench.snr.intervals import critical_value
from snrbench.snr.moments import Moments
from snrbench.snr.sampling import ROLES, Problem, Replicates
from snrbench.snr.shapes import Shapes
from snrbench.snr.signal import Series, Signal

# Its mean is ∇L_K, against which every estimator's bias is measured.
UNBIASED = Estimator("iwae")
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
    """Draws a cell's replicates when it is made: on the fixed batch, or on `fresh` ones."""

    def __init__(
        self,
        problem: Problem,
        noise: Noise,
        estimators: Sequence[Estimator],
        M: int,
        K: int,
        sampling: Sampling,
        fresh: bool = False,
    ):
        self.problem, self.estimators = problem, estimators
        twins = [estimator.twin for estimator in (*estimators, UNBIASED)]
        self._drawn = list(dict.fromkeys([*estimators, UNBIASED, *twins]))
        self.gradients = Moments((len(self._drawn), len(problem.names)))
        self.weights = Moments((3,))
        self.stopped_by = "count" if sampling.precision is None else "cap"

        replicates = Replicates(problem, noise, self._drawn, M, K, fresh)
        first, *later = sampling.stages
        work = sampling.replicates * len(problem.x)
        title = f"{'Total SNR' if fresh else 'SNR'} on {noise.backend.name}, M={M}, K={K}"
        with progress(title, work, "point") as bar:
            for gradients, weights in replicates.blocks(0, first, bar.update):
                self.gradients.add(gradients)
                self.weights.add(weights)
            for end in later:
                pilots = self.signals(estimators)
                self.shapes = Shapes(pilots, self.count, list(problem.parts.values()))
                for gradients, weights in replicates.blocks(self.count, end, bar.update):
                    self.gradients.add(gradients)
                    self.weights.add(weights)
                    self.shapes.add(gradients[:, : len(estimators)])
                if sampling.precision is not None and self._within(sampling.precision):
                    self.stopped_by = "precision"
                    break

    @property
    def count(self) -> int:
        return self.gradients.count

    def signals(self, estimators: Sequence[Estimator]) -> list[Signal]:
        summary = self.gradients.summary()
        is_phi, t = self.problem.roles == "phi", critical_value(self.count)

        def series(estimator: Estimator) -> Series:
            e = self._drawn.index(estimator)
            return Series(summary.mean[e], summary.std[e], *self.gradients.deviations(e))

        return [Signal(series(one), series(one.twin), is_phi, t) for one in estimators]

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
