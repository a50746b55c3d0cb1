"""Blocks of per-replicate gradients, from any backend."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import reduce

import numpy as np

from snrbench.backends.blocks import Blocks, spans
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import BlockResult, Footprint
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array
from snrbench.measurement.problem import Problem

# Each estimator holds all M·K coefficients of a point. If that makes more than this many, the
# estimators are run a few at a time, on the same noise.
_COEFFICIENTS_AT_ONCE = 2**23


def _side_by_side(first: BlockResult, second: BlockResult) -> BlockResult:
    """Join the results of two sets of estimators on the same noise."""
    gradients = np.concatenate([first.gradients, second.gradients], 1)
    return BlockResult(gradients, first.weights, np.concatenate([first.short, second.short], 1))


class Replicates:
    """The endless sequence of a cell's replicates."""

    def __init__(
        self,
        problem: Problem,
        noise: Noise,
        estimators: Sequence[Estimator],
        M: int,
        K: int,
    ):
        model, self.x, self._problem = problem.model, problem.x, problem
        self._fresh: Callable[[slice], Array] | None = None
        self._samplers = [
            noise.backend.sampler(model, problem.parameters, estimators[turn], M, K, problem.kept)
            for turn in spans(len(estimators), max(1, _COEFFICIENTS_AT_ONCE // (M * K)))
        ]
        footprint = Footprint(*np.max([one.footprint for one in self._samplers], 0).tolist())
        self._blocks = Blocks(noise, len(self.x), M * K, model, footprint)
        self._M, self._tensor = M, noise.backend.tensor
        self._x = self._tensor(self.x)

    def fresh(self, noise: Noise) -> "Replicates":
        """The same samplers on other noise, with a fresh batch for each replicate."""
        other = copy(self)
        other._fresh, other._blocks = self._problem.fresh, replace(self._blocks, noise=noise)
        return other

    def blocks(
        self, start: int, stop: int, advance: Callable[[int], None] = lambda _: None
    ) -> Iterator[BlockResult]:
        """Gradients and the weights' summaries, averaged over the batch.

        A gradient is the mean over the groups that aren't short. If all are, it is `missing`.
        `advance` is told how many (replicate, point) pairs were just finished.
        """
        told = start * len(self.x)

        def draw(span: slice) -> BlockResult:
            nonlocal told
            total: list[Array] = []
            x = self._tensor(self._fresh(span)) if self._fresh else self._x
            for block in self._blocks.over_points(span):
                points = x if block.shape[1] == len(self.x) else x[..., block.points, :]
                turns = [one.gradients(points, block) for one in self._samplers]
                found = reduce(_side_by_side, turns)
                total = [*map(np.add, total, found)] if total else list(found)
                # A block is done again after memory runs out, but its progress counts once.
                done = max(told, (span.stop - 1) * len(self.x) + block.points.stop)
                advance(done - told)
                told = done
            gradients, weights, short = total
            gradients /= np.maximum(self.groups - short, 1)[..., None] / self._M
            return BlockResult(gradients, weights / len(self.x), short)

        return self._blocks.map_replicates(draw, start, stop)

    @property
    def groups(self) -> int:
        """How many groups a replicate has, over all its points."""
        return len(self.x) * self._M

    def missing(self, block: BlockResult) -> Array:
        """[r, E]: where no group had enough finite weights, so that there is no gradient."""
        return np.asarray(block.short == self.groups)
