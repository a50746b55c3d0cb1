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

from snrbench.estimators import Estimator


class Coefficients(NamedTuple):
    a: Tensor
    p: Tensor
    s: Tensor


def vae(log_w: Tensor) -> Coefficients:
    c = torch.full_like(log_w, 1 / log_w.shape[-1])
    return Coefficients(c, c, -c)


def iwae(log_w: Tensor) -> Coefficients:
    v = log_w.softmax(-1)
    return Coefficients(v, v, -v)


def ciwae(log_w: Tensor, beta: float) -> Coefficients:
    c = beta / log_w.shape[-1] + (1 - beta) * log_w.softmax(-1)
    return Coefficients(c, c, -c)


def piwae(log_w: Tensor) -> Coefficients:
    v = log_w.softmax(-1)
    pooled = log_w.flatten(-2).softmax(-1).view_as(log_w)
    return Coefficients(log_w.shape[-2] * pooled, v, -v)


def dreg(log_w: Tensor) -> Coefficients:
    v = log_w.softmax(-1)
    return Coefficients(v, v * v, torch.zeros_like(v))


def stl(log_w: Tensor) -> Coefficients:
    v = log_w.softmax(-1)
    return Coefficients(v, v, torch.zeros_like(v))


RULES: dict[str, Callable[..., Coefficients]] = {
    rule.__name__: rule for rule in (vae, iwae, ciwae, piwae, dreg, stl)
}


def coefficients(estimators: Sequence[Estimator], log_w: Tensor, dtype: torch.dtype) -> Tensor:
    """a, p and s, divided by M, as [3, r, E, n, M·K], from log_w [r, n, M, K] in float64."""
    r, n, M, K = log_w.shape
    stacked = log_w.new_empty((3, r, len(estimators), n, M, K), dtype=dtype)
    for e, estimator in enumerate(estimators):
        for i, values in enumerate(RULES[estimator.name](log_w, **estimator.options)):
            stacked[i, :, e] = values
    return stacked.flatten(-2).div_(M)


def bound(log_w: Tensor) -> Tensor:
    """Each replicate's estimate of L_K [r], summed over the points, from log_w [r, n, M, K]."""
    return (log_w.logsumexp(-1) - math.log(log_w.shape[-1])).mean(-1).sum(-1)
