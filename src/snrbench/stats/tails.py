"""How far an importance-sampling estimate of log p(x) may be short, to judge by its weights."""

import math

import numpy as np

from snrbench.core.models import Array

FEWEST_SAMPLES = 25  # fewer show no tail
_MOST_UNSEEN = 0.95


def shortfall(log_w: Array) -> Array:
    """In nats for each point, from its log weights [n, K]. It is meant to err on the high side.

    L_K lacks the weights that are too rare to be drawn. Hill's estimate k of the Pareto tail of the
    m largest says that about m^(k − 1) of their mass lies beyond them all. From k = 1 on there is
    no such bound, and log-normal weights with that tail would be about 3k² short.
    """
    K = log_w.shape[-1]
    if K < FEWEST_SAMPLES:
        return np.full(len(log_w), math.inf)
    m, log_w = int(min(K / 5, 3 * math.sqrt(K))), log_w - log_w.max(-1, keepdims=True)
    tail, w = np.partition(log_w, -m - 1)[:, -m - 1 :], np.exp(log_w)
    k, total = (
        np.nan_to_num(tail[:, 1:].mean(-1) - tail[:, 0], nan=math.inf, posinf=math.inf),
        w.sum(-1),
    )
    unseen = np.minimum(m ** (k.clip(max=1) - 1), _MOST_UNSEEN)
    lacking = np.exp(tail[:, 1:]).sum(-1) / total * (unseen - 1 / m) / (1 - unseen)
    spread = ((w**2).sum(-1) / total**2 - 1 / K) / 2  # the bias of a logarithm of a noisy mean
    return np.asarray(np.where(k < 1, np.log1p(lacking) + spread, 3 * k**2))
