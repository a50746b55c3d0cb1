"""From a block's log weights [r, n, M, K], in float64, to coefficients and summaries."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from snrbench.backends.torch.device import may_be_dead
from snrbench.backends.torch.estimators.built_in import (
    BOUNDS,
    COEFFICIENTS,
    Coefficients,
    bounds,
    normalise,
)
from snrbench.backends.torch.estimators.own import own_coefficients
from snrbench.core.estimators import Estimator


def coefficients(
    estimators: Sequence[Estimator], log_w: Tensor, dtype: torch.dtype, x: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """a, p and s, divided by M, as [3, r, E, n, M·K], and the short groups [r, E, n, M].

    A group is short if it has too few finite weights for the estimator. Its coefficients are zero,
    and the caller leaves it out of the mean. An estimator that learns needs the points x.
    """
    r, n, M, K = log_w.shape
    stacked = log_w.new_empty((3, r, len(estimators), n, M, K), dtype=dtype)
    for e, one in enumerate(estimators):
        found = (
            own_coefficients(one, log_w, x)
            if one.own or one.learns
            else COEFFICIENTS[one.name](log_w, **one.options)
        )
        for i, values in enumerate(found if one.kl_weight == 1 else _with_kl_weight(one, found)):
            stacked[i, :, e] = values
    short = stacked.new_zeros(stacked.shape[1:-1], dtype=torch.bool)
    if may_be_dead(log_w):
        dead = log_w.isneginf().unsqueeze(1)
        # A sample with no weight has no G or P, so its a and p must be zero.
        failed = (dead & (stacked[:2] != 0).any(0)) | ~stacked.isfinite().all(0)
        short = dead.all(-1) | (dead.any(-1) & failed.any(-1))
        stacked.masked_fill_(short.unsqueeze(-1), 0)
    # Tiny coefficients are set to zero. They can't change a sum, and their products are subnormal
    # numbers, which slow some processors threefold.
    negligible = math.sqrt(torch.finfo(dtype).tiny)
    kept = torch.hardshrink(stacked, negligible, out=stacked).flatten(-2)
    return (kept if M == 1 else kept.div_(M)), short


def _with_kl_weight(estimator: Estimator, found: Coefficients) -> Coefficients:
    """With the weight β, the direct term −a·h becomes −βa·h.

    A pass adds p·h to the slope of its log w to get P, which is right only without a weight. The
    rest of βp·h goes into s.
    """
    (a, p, s), weight, form = found, estimator.kl_weight, estimator.record.kl_form
    s = weight * s if form == "direct" else s
    p = (1 - weight) * a + weight * p if form == "doubly" else p
    s = s + (1 - weight) * a if form == "scored" else s
    return Coefficients(a, p, s + (weight - 1) * p)


def own_bounds(estimator: Estimator, log_w: Tensor) -> Tensor:
    """Each group's estimate of the estimator's own bound. For a user's estimator, that is L_K."""
    return bounds(log_w) if estimator.own else BOUNDS[estimator.name](log_w, **estimator.options)


def weight_summary(log_w: Tensor) -> Tensor:
    """The `WEIGHT_SUMMARIES` [r, 4], summed over the points."""
    v, K = normalise(log_w), log_w.shape[-1]
    largest, top = v.amax(-1), log_w.amax(-1)
    # Σ w is the largest weight over its v, which saves a second pass of exponentials.
    bound = torch.where(top.isinf(), top, top - (K * largest).log())
    dead = torch.zeros_like(top)
    if may_be_dead(log_w):
        dead = log_w.isneginf().sum(-1, dtype=v.dtype) / K
    by_group = [bound, torch.linalg.vector_norm(v, dim=-1).pow_(-2), largest, dead]
    return torch.stack([values.mean(-1).sum(-1) for values in by_group], -1)
