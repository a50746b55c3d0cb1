"""From a block's log weights [r, n, M, K], in float64, to coefficients and summaries."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from snrbench.backends.torch.device import may_be_dead
from snrbench.backends.torch.estimators.built_in import COEFFICIENTS, log_rest, normalise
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
        for i, values in enumerate(found):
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


def bounds(log_w: Tensor) -> Tensor:
    """Each group's estimate of L_K."""
    return log_w.logsumexp(-1) - math.log(log_w.shape[-1])


def _renyi(log_w: Tensor, alpha: float) -> Tensor:
    return log_w.mean(-1) if alpha == 1 else bounds((1 - alpha) * log_w) / (1 - alpha)


def _mixed(log_w: Tensor, beta: float) -> Tensor:
    return bounds(log_w).lerp(log_w.mean(-1), beta) if beta else bounds(log_w)


def _jackknifed(log_w: Tensor) -> Tensor:
    """L_{−k} is L + log(1 − v_k) + log(K / (K − 1))."""
    K = log_w.shape[-1]
    return bounds(log_w) - (K - 1) * (log_rest(log_w).mean(-1) + math.log(K / (K - 1)))


def _thermodynamic(log_w: Tensor, beta: float) -> Tensor:
    return beta * log_w.mean(-1) + (1 - beta) * ((beta * log_w).softmax(-1) * log_w).sum(-1)


# The bound that θ climbs, for each group, where it is not L_K.
_OTHER_BOUNDS: dict[str, Callable[..., Tensor]] = {
    "vae": lambda log_w: log_w.mean(-1),
    "ciwae": _mixed,
    "piwae": lambda log_w: bounds(log_w.flatten(-2))[..., None].expand(log_w.shape[:-1]),
    "vr_iwae": _renyi,
    "vr_dreg": _renyi,
    "jvi": _jackknifed,
    "vargrad": lambda log_w: log_w.mean(-1),
    "vr_vimco": _renyi,
    "tvo": _thermodynamic,
}


def own_bounds(estimator: Estimator, log_w: Tensor) -> Tensor:
    """Each group's estimate of the estimator's own bound. For a user's estimator, that is L_K."""
    other = None if estimator.own else _OTHER_BOUNDS.get(estimator.name)
    return other(log_w, **estimator.options) if other else bounds(log_w)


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
