"""Estimators as functions from log weights [..., M, K] to coefficients of the same shape.

For each sample, G = ∇θ log p(x, z), P is the path derivative of log w with respect to φ, and
h = ∇φ log q(z|x) at fixed z. An estimator is the mean over the M groups of

    Δθ = Σ_k a_k G_k        Δφ = Σ_k (p_k P_k + s_k h_k)

A twin has p + ∂s/∂log w in place of p, and no s.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from snrbench.backends.torch.estimators.nvil import Nvil
from snrbench.core.partitions import partitions

F = TypeVar("F", bound=Callable[..., Any])

_REGROUPED_AT_ONCE = 2**20  # log weights

# The estimators of a block share v, so none may change it or the log weights in place.
_normalised = WeakIdKeyDictionary()


class Coefficients(NamedTuple):
    a: Tensor
    p: Tensor
    s: Tensor


COEFFICIENTS: dict[str, Any] = {}
BOUNDS: dict[str, Callable[..., Tensor]] = {}


def entry(bound: Callable[..., Tensor]) -> Callable[[F], F]:
    """List an estimator under its name, with the `bound` that θ climbs, which `loss` reports.

    The bound takes log_w and the options, and gives a value [..., M] for each group.
    """

    def listed(function: F) -> F:
        name = function.__name__.lower()
        COEFFICIENTS[name], BOUNDS[name] = function, bound
        return function

    return listed


def normalise(log_w: Tensor) -> Tensor:
    """v, the weights as shares of their group's sum."""
    if log_w not in _normalised:
        # softmax is slow on rows of one, and every cell along the M axis has those.
        _normalised[log_w] = torch.ones_like(log_w) if log_w.shape[-1] == 1 else log_w.softmax(-1)
    v: Tensor = _normalised[log_w]
    return v


def log_rest(log_w: Tensor) -> Tensor:
    """log(1 − v). The largest v may round to 1, so its 1 − v is the sum of the others."""
    log_v = log_w.log_softmax(-1)
    top = log_v.argmax(-1, keepdim=True)
    others = log_v.scatter(-1, top, -math.inf).logsumexp(-1, keepdim=True)
    return torch.log1p(-log_v.exp()).scatter_(-1, top, others)


def _sum_of_others(values: Tensor) -> Tensor:
    """Each entry's sum of the others. Subtracting it from the total would turn −∞ into NaN."""

    def before(row: Tensor) -> Tensor:
        return torch.nn.functional.pad(row.cumsum(-1), (1, -1))

    return before(values) + before(values.flip(-1)).flip(-1)


def _jackknife(log_w: Tensor, power: int) -> Tensor:
    """K·vⁿ less (K − 1) times the mean of vⁿ over the K groups that leave one sample out."""
    K, v, top = log_w.shape[-1], normalise(log_w), log_w.argmax(-1, keepdim=True)
    # Leaving sample j out divides the others' v by 1 − v_j, which is safe but for the largest.
    growth = (1 - v).pow_(-power).scatter_(-1, top, 0)
    without_top = log_w.scatter(-1, top, -math.inf).softmax(-1)
    left_out = v**power * (growth.sum(-1, keepdim=True) - growth) + without_top**power
    return K * v**power - (K - 1) / K * left_out


def bounds(log_w: Tensor, **_: float) -> Tensor:
    """Each group's estimate of L_K."""
    return log_w.logsumexp(-1) - math.log(log_w.shape[-1])


def _elbo(log_w: Tensor) -> Tensor:
    return log_w.mean(-1)


@entry(_elbo)
def vae(log_w: Tensor) -> Coefficients:
    c = torch.full_like(log_w, 1 / log_w.shape[-1])
    return Coefficients(c, c, -c)


@entry(bounds)
def iwae(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, v, -v)


def _mixed(log_w: Tensor, beta: float) -> Tensor:
    return bounds(log_w).lerp(log_w.mean(-1), beta) if beta else bounds(log_w)


@entry(_mixed)
def ciwae(log_w: Tensor, beta: float) -> Coefficients:
    c = beta / log_w.shape[-1] + (1 - beta) * normalise(log_w)
    return Coefficients(c, c, -c)


@entry(_mixed)
def ciwae_twin(log_w: Tensor, beta: float) -> Coefficients:
    v, even = normalise(log_w), beta / log_w.shape[-1]
    return Coefficients(even + (1 - beta) * v, even + (1 - beta) * v * v, torch.zeros_like(v))


def _pooled(log_w: Tensor) -> Tensor:
    return bounds(log_w.flatten(-2))[..., None].expand(log_w.shape[:-1])


@entry(_pooled)
def piwae(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    pooled = log_w.flatten(-2).softmax(-1).view_as(log_w)
    # Count only the groups with some weight, since the caller leaves the others out of the mean.
    groups = (log_w.amax(-1, keepdim=True) != -math.inf).sum(-2, keepdim=True)
    return Coefficients(groups * pooled, v, -v)


@entry(bounds)
def dreg(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, v * v, torch.zeros_like(v))


@entry(bounds)
def stl(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, v, torch.zeros_like(v))


@entry(bounds)
def rws(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, torch.zeros_like(v), v)


@entry(bounds)
def rws_dreg(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, v * log_rest(log_w).exp_(), torch.zeros_like(v))


def _renyi(log_w: Tensor, alpha: float) -> Tensor:
    return log_w.mean(-1) if alpha == 1 else bounds((1 - alpha) * log_w) / (1 - alpha)


@entry(_renyi)
def vr_iwae(log_w: Tensor, alpha: float) -> Coefficients:
    return iwae((1 - alpha) * log_w)


@entry(_renyi)
def vr_dreg(log_w: Tensor, alpha: float) -> Coefficients:
    u = normalise((1 - alpha) * log_w)
    return Coefficients(u, alpha * u + (1 - alpha) * u * u, torch.zeros_like(u))


def _jackknifed(log_w: Tensor) -> Tensor:
    """L_{−k} is L + log(1 − v_k) + log(K / (K − 1))."""
    K = log_w.shape[-1]
    return bounds(log_w) - (K - 1) * (log_rest(log_w).mean(-1) + math.log(K / (K - 1)))


@entry(_jackknifed)
def jvi(log_w: Tensor) -> Coefficients:
    c = _jackknife(log_w, 1)
    return Coefficients(c, c, -c)


@entry(_jackknifed)
def jvi_twin(log_w: Tensor) -> Coefficients:
    return Coefficients(_jackknife(log_w, 1), _jackknife(log_w, 2), torch.zeros_like(log_w))


@entry(bounds)
def reinforce(log_w: Tensor) -> Coefficients:
    v = normalise(log_w)
    L = log_w.logsumexp(-1, keepdim=True) - math.log(log_w.shape[-1])
    return Coefficients(v, torch.zeros_like(v), L - v)


@entry(bounds)
def vimco(log_w: Tensor) -> Coefficients:
    """L − L′ is −log(1 − v + g), where g is the geometric mean of the others' v."""
    v, log_g = normalise(log_w), _sum_of_others(log_w.log_softmax(-1)) / (log_w.shape[-1] - 1)
    return Coefficients(v, torch.zeros_like(v), -torch.logaddexp(log_rest(log_w), log_g) - v)


@entry(bounds)
def ovis(log_w: Tensor, gamma: float) -> Coefficients:
    v = normalise(log_w)
    s = gamma * math.log1p(-1 / log_w.shape[-1]) - log_rest(log_w) - (1 - gamma) * v
    return Coefficients(v, torch.zeros_like(v), s)


@entry(bounds)
def ovis_twin(log_w: Tensor, gamma: float) -> Coefficients:
    v = normalise(log_w)
    return Coefficients(v, gamma * v + (1 - gamma) * v * v, torch.zeros_like(v))


@entry(_elbo)
def vargrad(log_w: Tensor) -> Coefficients:
    K = log_w.shape[-1]
    s = (log_w - log_w.mean(-1, keepdim=True)) / (K - 1)
    return Coefficients(torch.full_like(s, 1 / K), torch.zeros_like(s), s)


@lru_cache(16)
def _orders(M: int, K: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Each partition's order of the samples, and the indices that undo all of them."""
    order = partitions(M, K).reshape(-1, M * K)
    return torch.tensor(order, device=device), torch.tensor(order.argsort(1), device=device)


def _regrouped(log_w: Tensor, *powers: int) -> list[Tensor]:
    """The mean of vⁿ over the partitions, for each power n."""
    *lead, M, K = log_w.shape
    flat, totals = log_w.flatten(-2), [torch.zeros_like(log_w) for _ in powers]
    orders, inverses = _orders(M, K, log_w.device)
    at_once = max(1, _REGROUPED_AT_ONCE // log_w.numel())
    plain = (log_w.amax(-1) != -math.inf).sum(-1, dtype=log_w.dtype)[..., None, None, None]
    for order, inverse in zip(orders.split(at_once), inverses.split(at_once), strict=True):
        groups = flat[..., order].unflatten(-1, (M, K))
        # A group with no weight is left out. The caller counts those of the plain partition.
        dead = groups.amax(-1, keepdim=True) == -math.inf
        share = plain / (~dead).sum(-2, keepdim=True).clamp(min=1) / len(orders)
        v = groups.softmax(-1).masked_fill_(dead, 0)
        for total, power in zip(totals, powers, strict=True):
            terms = (share * v**power).flatten(-2).gather(-1, inverse.expand(*lead, -1, -1))
            total += terms.sum(-2).view_as(total)
    return totals


@entry(bounds)
def u_iwae(log_w: Tensor) -> Coefficients:
    (v,) = _regrouped(log_w, 1)
    return Coefficients(v, v, -v)


@entry(bounds)
def u_dreg(log_w: Tensor) -> Coefficients:
    v, squares = _regrouped(log_w, 1, 2)
    return Coefficients(v, squares, torch.zeros_like(v))


@entry(_renyi)
def vr_vimco(log_w: Tensor, alpha: float) -> Coefficients:
    """The baseline swaps a tempered weight for α times the others' mean. Its limit is vargrad."""
    if alpha == 1:
        return vargrad(log_w)
    tempered = (1 - alpha) * log_w
    u, swapped = normalise(tempered), math.log1p(alpha / (log_w.shape[-1] - 1))
    return Coefficients(u, torch.zeros_like(u), -u - (log_rest(tempered) + swapped) / (1 - alpha))


def _thermodynamic(log_w: Tensor, beta: float) -> Iterator[tuple[float, float, Tensor, Tensor]]:
    """For each step of {0, β, 1}: its start, its width, u, and log w less its mean under u."""
    log_w = log_w - log_w.amax(-1, keepdim=True)
    for start, width in ((0, beta), (beta, 1 - beta)):
        u = (start * log_w).softmax(-1)
        yield start, width, u, log_w - (u * log_w).sum(-1, keepdim=True)


def _tvo_bound(log_w: Tensor, beta: float) -> Tensor:
    return beta * log_w.mean(-1) + (1 - beta) * ((beta * log_w).softmax(-1) * log_w).sum(-1)


@entry(_tvo_bound)
def tvo(log_w: Tensor, beta: float) -> Coefficients:
    """The covariance form of the gradient, with Bessel's correction."""
    K, (a, p, s) = log_w.shape[-1], log_w.new_zeros((3, *log_w.shape))
    for start, width, u, d in _thermodynamic(log_w, beta):
        c = d * (K / (K - 1))
        a += width * u * (1 + start * c)
        s += width * u * ((1 - start) * c - 1)
    return Coefficients(a, p, s)


@entry(_tvo_bound)
def tvo_twin(log_w: Tensor, beta: float) -> Coefficients:
    K, (a, p, s) = log_w.shape[-1], tvo(log_w, beta)
    for start, width, u, d in _thermodynamic(log_w, beta):
        gain = (1 - start) * K / (K - 1)
        p += width * u * (start * (1 - u) * (gain * d - 1) + gain * (1 - u * (1 + start * d)))
    return Coefficients(a, p, torch.zeros_like(s))


entry(bounds)(Nvil)  # one that learns is a class
