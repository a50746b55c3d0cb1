"""Estimators as functions from log weights [..., M, K] to coefficients of the same shape.

For each sample, G = ∇θ log p(x, z), P is the path derivative of log w with respect to φ, and
h = ∇φ log q(z|x) at fixed z. An estimator is the mean over the M groups of

    Δθ = Σ_k a_k G_k        Δφ = Σ_k (p_k P_k + s_k h_k)
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import hardshrink

from snrbench.estimators import Estimator


class Coefficients(NamedTuple):
    a: Tensor
    p: Tensor
    s: Tensor


def normalise(log_w: Tensor) -> Tensor:
    """v, the weights as shares of their group's sum."""
    # softmax is slow on rows of one, and every cell along the M axis has those.
    return torch.ones_like(log_w) if log_w.shape[-1] == 1 else log_w.softmax(-1)


def vae(log_w: Tensor) -> Coefficients:
    c = torch.full_like(log_w, 1 / log_w.shape[-1])
    return Coefficients(c, c, -c)


def iwae(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, v, -v)


def ciwae(log_w: Tensor, beta: float) -> Coefficients:
    c = beta / log_w.shape[-1] + (1 - beta) * normalise(log_w)
    return Coefficients(c, c, -c)


def piwae(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    pooled = log_w.flatten(-2).softmax(-1).view_as(log_w)
    return Coefficients(log_w.shape[-2] * pooled, v, -v)


def dreg(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, v * v, torch.zeros_like(v))


def stl(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, v, torch.zeros_like(v))


def ciwae_twin(log_w: Tensor, beta: float) -> Coefficients:
    """ciwae with its score term moved onto the path: p + ∂s/∂log w, and s = 0."""
    v, even = normalise(log_w), beta / log_w.shape[-1]
    return Coefficients(even + (1 - beta) * v, even + (1 - beta) * v * v, torch.zeros_like(v))


RULES: dict[str, Callable[..., Coefficients]] = {
    rule.__name__: rule for rule in (vae, iwae, ciwae, piwae, dreg, stl, ciwae_twin)
}


def coefficients(estimators: Sequence[Estimator], log_w: Tensor, dtype: torch.dtype) -> Tensor:
    """a, p and s, divided by M, as [3, r, E, n, M·K], from log_w [r, n, M, K] in float64."""
    r, n, M, K = log_w.shape
    stacked = log_w.new_empty((3, r, len(estimators), n, M, K), dtype=dtype)
    for e, estimator in enumerate(estimators):
        for i, values in enumerate(RULES[estimator.name](log_w, **estimator.options)):
            stacked[i, :, e] = values
    # Far too small to change a sum, and their products are subnormal numbers, which slow some
    # processors threefold.
    negligible = math.sqrt(torch.finfo(dtype).tiny)
    return hardshrink(stacked.flatten(-2), negligible).div_(M)


def bound(log_w: Tensor) -> Tensor:
    """Each replicate's estimate of L_K [r], summed over the points, from log_w [r, n, M, K]."""
    return (log_w.logsumexp(-1) - math.log(log_w.shape[-1])).mean(-1).sum(-1)


def weight_summary(log_w: Tensor) -> Tensor:
    """The bound, the effective sample size and the largest weight [r, 3], summed over points."""
    v = normalise(log_w)
    ess, largest = v.square().sum(-1).reciprocal(), v.amax(-1)
    return torch.stack([bound(log_w), ess.mean(-1).sum(-1), largest.mean(-1).sum(-1)], -1)
