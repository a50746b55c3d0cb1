"""Measuring one cell: the moments of Δ_{M,K} for several estimators, from the same draws."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snrbench.architectures import Architecture, Array, Parameters
from snrbench.backends.blocks import Blocks, spans
from snrbench.backends.noise import Noise
from snrbench.estimators import Estimator
from snrbench.progress import progress
from snrbench.snr.moments import Moments, Summary

# One point's M·K coefficients are held whole for each estimator. Past this many in all, the
# estimators take turns, on the same noise.
_COEFFICIENTS_AT_ONCE = 2**23


@dataclass(frozen=True)
class Problem:
    """A model at fixed parameters, a fixed batch x [N, features], and the entries to measure."""

    model: Architecture
    parameters: Parameters
    x: Array
    kept: dict[str, Array]


class Measurement(NamedTuple):
    gradient: Summary  # [E, C]
    bound: Summary


def replicate_blocks(
    problem: Problem,
    noise: Noise,
    estimators: Sequence[Estimator],
    M: int,
    K: int,
    replicates: int,
    advance: Callable[[int], None] = lambda _: None,
) -> Iterator[tuple[Array, Array]]:
    """Blocks of gradients [r, E, C] and bounds [r], averaged over the batch.

    `advance` is told how many (replicate, point) pairs were just finished.
    """
    model, x = problem.model, problem.x
    sampler = noise.backend.sampler(model, problem.parameters, estimators, M, K, problem.kept)
    blocks = Blocks(noise, len(x), M * K, model.latent, sampler.footprint)
    for span in blocks.replicate_spans(replicates):
        gradients, bounds = np.zeros(()), np.zeros(())
        for block in blocks.over_points(span):
            gradient, bound = sampler.gradients(x[block.points], block)
            gradients, bounds = gradients + gradient, bounds + bound
            advance(block.shape[0] * block.shape[1])
        gradients /= len(x)
        yield gradients, bounds / len(x)


def measure(
    problem: Problem, noise: Noise, estimators: Sequence[Estimator], M: int, K: int, replicates: int
) -> Measurement:
    C = sum(len(index) for index in problem.kept.values())
    turns = [
        estimators[span]
        for span in spans(len(estimators), max(1, _COEFFICIENTS_AT_ONCE // (M * K)))
    ]
    work = len(turns) * replicates * len(problem.x)
    summaries = []
    with progress(f"SNR on {noise.backend.name}, M={M}, K={K}", work, "point") as bar:
        for turn in turns:
            gradient, bound = Moments((len(turn), C)), Moments(())
            for block in replicate_blocks(problem, noise, turn, M, K, replicates, bar.update):
                gradient.add(block[0])
                bound.add(block[1])
            summaries.append(gradient.summary())
    joined = Summary(*(np.concatenate(parts) for parts in zip(*summaries, strict=True)))
    return Measurement(joined, bound.summary())
