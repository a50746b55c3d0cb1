"""What a model's cells share: log p(x), its gradient, and the tail of the weights."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xarray as xr

from snrbench.backends.discrete import rows_of
from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.backends.protocol import Backend
from snrbench.core.estimators import Estimator, unbiased_estimator
from snrbench.core.models import Array, diverged
from snrbench.core.progress import progress
from snrbench.core.streams import stream_key
from snrbench.measurement.problem import Problem
from snrbench.measurement.replicates import Replicates
from snrbench.stats.intervals import FEWEST_REPLICATES
from snrbench.stats.moments import Moments
from snrbench.store.layout import describe
from snrbench.theory import exact_theory
from snrbench.training.evaluation import Evaluator

# The points and samples that show the weights' tail. A model with more activations than these gets
# fewer, or they would cost more than its cells do.
_TAIL, _SHORT_TAIL, _SMALL_MODEL = (16, 4096), (8, 512), 512
_SHARP, _MOST_WORK = 0.01, 2e9  # the error to reach, as a share, and the activations to spend on it


class Reference(NamedTuple):
    """log p(x) and its gradient, averaged over the batch."""

    log_p: float
    log_p_se: float
    log_p_gradient: Array  # [C]
    log_p_deviations: Array  # [G, C], each fold's share in that gradient's error


def reference_dataset(backend: Backend, problem: Problem, K: int | None) -> xr.Dataset:
    found = reference(backend, problem, K)
    variables = {
        "log_p": found.log_p,
        "log_p_se": float(found.log_p_se),
        "log_p_gradient": ("coordinate", found.log_p_gradient),
        "log_p_deviations": (("group", "coordinate"), found.log_p_deviations),  # along the folds
        "pareto_k": pareto_k(backend, problem),
    }
    return describe(xr.Dataset(variables, attrs={"reference_K": K} if K else {}))


def reference(backend: Backend, problem: Problem, K: int | None) -> Reference:
    """Exact where there is a theory. Otherwise L_K at a large `K`, or NaN without one."""
    certain = np.zeros((1, len(problem.names)))
    if theory := exact_theory(problem.model, problem.parameters, problem.x):
        return Reference(theory.log_likelihood, 0, problem.flatten(theory.true_gradient), certain)
    is_theta = problem.roles != "phi"  # log p(x) doesn't depend on φ
    if K is None or diverged(problem.parameters) or problem.model.traits.only_elbo:
        return Reference(math.nan, math.nan, np.where(is_theta, np.nan, 0), certain)

    R = FEWEST_REPLICATES
    noise = Noise(backend, stream_key(problem.seed, "reference", K))
    replicates = Replicates(problem, noise, [unbiased_estimator(problem.model.discrete, K)], 1, K)
    gradient, bound = Moments((1, len(is_theta))), Moments(())
    with progress(f"Reference on {backend.name}, K={K}", R * len(problem.x), "point") as bar:
        for gradients, weights, _ in replicates.blocks(0, R, bar.update):
            gradient.add(gradients * is_theta)
            bound.add(weights[:, 0])
    log_p = bound.summary()
    return Reference(
        float(log_p.mean),
        float(log_p.std) / math.sqrt(R),
        gradient.summary().mean[0],
        gradient.deviations(0)[0],
    )


def elbo_reference(backend: Backend, problem: Problem, kl_weight: float, R: int) -> Moments | None:
    """R sharp gradients of the ELBO, on discrete latents. None if no estimator can give those.

    They are sums over the states if those are few, and else vargrad's, with ever more samples.
    """
    model, phi = problem.model, problem.roles != "theta"
    both = (Estimator(name, kl_weight=kl_weight) for name in ("exact", "vargrad"))
    able = [one for one in both if not declined(backend, model, problem.parameters, one, 1, 2)]
    if not (able and model.discrete) or diverged(problem.parameters) or model.traits.only_elbo:
        return None
    certain = rows_of(able[0], model, 2) == rows_of(able[0], model, 1) and not model.traits.random
    K = 2 if able[0].surrogate else 32
    while True:
        noise, found = Noise(backend, stream_key(problem.seed, "ELBO", K)), Moments((1, len(phi)))
        for block in Replicates(problem, noise, able[:1], 1, K).blocks(0, 1 if certain else R):
            found.add(block.gradients.repeat(R if certain else 1, 0))
        mean, std, *_ = found.summary()
        wide = np.linalg.norm(std[0, phi]) > _SHARP * math.sqrt(R) * np.linalg.norm(mean[0, phi])
        K *= 8
        work = R * len(problem.x) * rows_of(able[0], model, K) * max(model.units, 100)
        if not wide or work > _MOST_WORK:
            return found


def pareto_k(backend: Backend, problem: Problem) -> float:
    """The median over some points of the weights' Pareto k̂. Moments from 1/k̂ up are infinite."""
    if problem.model.discrete and problem.model.noise_units == 1:
        return math.nan  # the weights take a few values, and have no tail
    if problem.model.traits.only_elbo:
        return math.nan
    from arviz_stats.base import array_stats  # takes seconds, so only this function pays

    evaluator = Evaluator(backend, problem.model, problem.seed)
    shapes, (points, samples) = [], _TAIL if problem.model.units <= _SMALL_MODEL else _SHORT_TAIL
    for _, block in evaluator.log_weights(problem.parameters, problem.x[:points], samples):
        # Weights that are equal but for rounding have no tail to fit.
        finite = block[np.isfinite(block).all(1)]
        for log_w in finite[finite.std(1) > 1e-4]:
            # On a few discrete latents the largest weights may all be equal, which raises.
            with np.errstate(all="ignore"), suppress(ValueError):
                shape = float(array_stats.psislw(-log_w)[1])  # it takes log likelihoods, −log w
                # The fit fails where all weights but the largest underflow.
                shapes.append(math.inf if math.isnan(shape) else shape)
    return float(np.median(shapes)) if shapes else math.nan
