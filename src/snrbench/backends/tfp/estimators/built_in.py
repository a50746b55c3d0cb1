"""Estimators as surrogate objectives, from log weights [r, n, M, K] to a value for each point.

The value of θ's surrogate is the estimator's bound, which `loss` reports. Of φ's, only the gradient
has a meaning.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf
from tensorflow_probability.python import math as tfm

from snrbench.backends.tfp.estimators.nvil import Nvil
from snrbench.backends.tfp.estimators.weights import weighted
from snrbench.backends.tfp.models.adapter import LogWeights
from snrbench.core.partitions import partitions

F = TypeVar("F", bound=Callable[..., Any])


class Surrogate(NamedTuple):
    """What θ climbs and what φ climbs, each [r, n]."""

    theta: tf.Tensor
    phi: tf.Tensor


SURROGATES: dict[str, Any] = {}


def entry(build: F) -> F:
    """List an estimator under its name."""
    SURROGATES[build.__name__.lower()] = build
    return build


def elbo(log_w: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(log_w, [-2, -1])


def iwae_bound(log_w: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tf.reduce_logsumexp(log_w, -1), -1) - math.log(log_w.shape[-1])


def _renyi_bound(log_w: tf.Tensor, alpha: float) -> tf.Tensor:
    return elbo(log_w) if alpha == 1 else iwae_bound((1 - alpha) * log_w) / (1 - alpha)


def _centred(log_w: tf.Tensor) -> tf.Tensor:
    """log w less its largest value, so that a difference of two bounds keeps its digits."""
    return log_w - tf.stop_gradient(tf.reduce_max(log_w, -1, keepdims=True))


def _log_sum(log_w: tf.Tensor) -> tf.Tensor:
    return tf.reduce_logsumexp(log_w, -1, keepdims=True)


def _log_sum_without(log_w: tf.Tensor) -> tf.Tensor:
    """log Σ w with each sample left out in turn. Subtracting the largest would cancel."""
    top = tf.range(log_w.shape[-1], dtype=tf.int64) == tf.argmax(log_w, -1)[..., None]
    others, whole = tf.where(top, tf.constant(-math.inf, log_w.dtype), log_w), _log_sum(log_w)
    return tf.where(top, _log_sum(others), whole + tf.math.log1p(-tf.exp(others - whole)))


def _doubly(log_sum: Callable[[tf.Tensor], tf.Tensor], path: tf.Tensor) -> tf.Tensor:
    """Σ v² ∇ log w is Σ v² times the gradient of ½ log Σ w². `log_sum` may give several sums."""
    of_squares = log_sum(2 * path)
    share = tf.stop_gradient(tf.exp(of_squares - 2 * log_sum(path)))
    return tf.reduce_mean(share * of_squares / 2, [-2, -1])


def _at_fixed_z(log_w: LogWeights) -> tf.Tensor:
    """The bound as φ moves it through q's density alone."""
    return iwae_bound(tf.stop_gradient(log_w.total) - log_w.score)


def _score_function(log_w: LogWeights, signal: tf.Tensor) -> Surrogate:
    """`signal` is the bound less each sample's baseline."""
    return Surrogate(iwae_bound(log_w.total), weighted(signal, log_w.score) + _at_fixed_z(log_w))


@entry
def vae(log_w: LogWeights) -> Surrogate:
    objective = elbo(log_w.total)
    return Surrogate(objective, objective)


@entry
def iwae(log_w: LogWeights) -> Surrogate:
    objective = iwae_bound(log_w.total)
    return Surrogate(objective, objective)


@entry
def ciwae(log_w: LogWeights, beta: float) -> Surrogate:
    objective = beta * elbo(log_w.total) + (1 - beta) * iwae_bound(log_w.total)
    return Surrogate(objective, objective)


@entry
def ciwae_twin(log_w: LogWeights, beta: float) -> Surrogate:
    """The ELBO's path derivative, mixed with dreg."""
    phi = beta * elbo(log_w.path) + (1 - beta) * dreg(log_w).phi
    return Surrogate(ciwae(log_w, beta).theta, phi)


@entry
def piwae(log_w: LogWeights) -> Surrogate:
    # The caller divides by the share of groups that have some weight. The pooled bound needs no
    # such correction, so this undoes it.
    live = tf.reduce_mean(tf.cast(tf.reduce_max(log_w.total, -1) != -math.inf, tf.float64), -1)
    return Surrogate(live * tfm.reduce_logmeanexp(log_w.total, [-2, -1]), iwae_bound(log_w.total))


@entry
def dreg(log_w: LogWeights) -> Surrogate:
    return Surrogate(iwae_bound(log_w.total), weighted(tf.nn.softmax(log_w.path) ** 2, log_w.path))


@entry
def stl(log_w: LogWeights) -> Surrogate:
    objective = iwae_bound(log_w.path)
    return Surrogate(objective, objective)


@entry
def rws(log_w: LogWeights) -> Surrogate:
    return Surrogate(iwae_bound(log_w.total), -_at_fixed_z(log_w))


@entry
def rws_dreg(log_w: LogWeights) -> Surrogate:
    path = _centred(log_w.path)
    both = tf.exp(path + _log_sum_without(path) - 2 * _log_sum(path))
    return Surrogate(iwae_bound(log_w.total), weighted(both, log_w.path))


@entry
def vr_iwae(log_w: LogWeights, alpha: float) -> Surrogate:
    objective = _renyi_bound(log_w.total, alpha)
    return Surrogate(objective, objective)


@entry
def vr_dreg(log_w: LogWeights, alpha: float) -> Surrogate:
    tempered = _doubly(_log_sum, (1 - alpha) * _centred(log_w.path))
    phi = alpha * _renyi_bound(log_w.path, alpha) + tempered
    return Surrogate(_renyi_bound(log_w.total, alpha), phi)


@entry
def jvi(log_w: LogWeights) -> Surrogate:
    total, K = _centred(log_w.total), log_w.total.shape[-1]
    objective = K * iwae_bound(total) - (K - 1) * (elbo(_log_sum_without(total)) - math.log(K - 1))
    objective += tf.stop_gradient(elbo(tf.reduce_max(log_w.total, -1, keepdims=True)))
    return Surrogate(objective, objective)


@entry
def jvi_twin(log_w: LogWeights) -> Surrogate:
    """jvi's jackknife, applied to dreg."""
    path, K = _centred(log_w.path), log_w.path.shape[-1]
    phi = K * _doubly(_log_sum, path) - (K - 1) * _doubly(_log_sum_without, path)
    return Surrogate(jvi(log_w).theta, phi)


@entry
def reinforce(log_w: LogWeights) -> Surrogate:
    return _score_function(log_w, tfm.reduce_logmeanexp(log_w.total, -1, keepdims=True))


@entry
def vimco(log_w: LogWeights) -> Surrogate:
    total, K = _centred(log_w.total), log_w.total.shape[-1]
    others = sum(tf.cumsum(total, -1, exclusive=True, reverse=way) for way in (False, True))
    swapped = tfm.log_add_exp(_log_sum_without(total), others / (K - 1))
    return _score_function(log_w, _log_sum(total) - swapped)


@entry
def ovis(log_w: LogWeights, gamma: float) -> Surrogate:
    total, K = _centred(log_w.total), log_w.total.shape[-1]
    baseline = _log_sum_without(total) - math.log(K - 1)
    baseline += (1 - gamma) * math.log1p(-1 / K) - gamma * tf.nn.softmax(total)
    return _score_function(log_w, tfm.reduce_logmeanexp(total, -1, keepdims=True) - baseline)


@entry
def ovis_twin(log_w: LogWeights, gamma: float) -> Surrogate:
    return Surrogate(iwae(log_w).theta, gamma * stl(log_w).phi + (1 - gamma) * dreg(log_w).phi)


@entry
def vargrad(log_w: LogWeights) -> Surrogate:
    """φ lowers half the sample variance of log w, at fixed z."""
    held, K = tf.stop_gradient(_centred(log_w.total)) - log_w.score, log_w.total.shape[-1]
    variance = tf.math.reduce_variance(held, -1) * K / (K - 1)
    return Surrogate(elbo(log_w.total), -tf.reduce_mean(variance, -1) / 2)


def _over_partitions(build: Callable[[LogWeights], Surrogate], log_w: LogWeights) -> Surrogate:
    """The mean of a surrogate over the groups of every partition that have some weight."""
    M, K = log_w.total.shape[-2:]
    r, n = tf.unstack(tf.shape(log_w.total)[:2])
    groups = LogWeights(
        *(tf.gather(tf.reshape(v, [r, n, M * K]), partitions(M, K), axis=2) for v in log_w)
    )
    live = tf.reduce_max(groups.total, -1) != -math.inf  # [r, n, partitions, M]
    # A group with no weight gets log weights of zero, so that its gradient is not NaN.
    alone = (tf.where(live[..., None], v, tf.zeros_like(v))[..., None, :] for v in groups)
    counted = tf.cast(live, tf.float64)
    shares = tf.math.divide_no_nan(counted, tf.reduce_sum(counted, -1, keepdims=True))
    # The caller divides by the share of the plain partition's groups that have weight.
    shares *= tf.reduce_mean(counted[:, :, :1], -1, keepdims=True)
    each = build(LogWeights(*alone))
    return Surrogate(*(tf.reduce_mean(tf.reduce_sum(shares * one, -1), -1) for one in each))


@entry
def u_iwae(log_w: LogWeights) -> Surrogate:
    objective = _over_partitions(iwae, log_w).theta
    return Surrogate(objective, objective)


@entry
def u_dreg(log_w: LogWeights) -> Surrogate:
    return _over_partitions(dreg, log_w)


@entry
def vr_vimco(log_w: LogWeights, alpha: float) -> Surrogate:
    if alpha == 1:
        return vargrad(log_w)
    tempered, K = (1 - alpha) * _centred(log_w.total), log_w.total.shape[-1]
    baseline = _log_sum_without(tempered) + math.log((K - 1 + alpha) / (K - 1))
    phi = weighted((_log_sum(tempered) - baseline) / (1 - alpha), log_w.score)
    phi += _renyi_bound(tf.stop_gradient(log_w.total) - log_w.score, alpha)
    return Surrogate(_renyi_bound(log_w.total, alpha), phi)


def _riemann_sum(integrand: Callable[[float], tf.Tensor], beta: float) -> tf.Tensor:
    """The left sum on {0, β, 1}, of values for each sample. They are summed in each group."""
    return tf.reduce_mean(tf.reduce_sum(beta * integrand(0) + (1 - beta) * integrand(beta), -1), -1)


@entry
def tvo(log_w: LogWeights, beta: float) -> Surrogate:
    """The integrand is the mean of log w under p^b·q^(1−b). Its weights move with that density."""
    fixed, K = tf.stop_gradient(_centred(log_w.total)), log_w.total.shape[-1]

    def integrand(b: float, log_density: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
        moving, held = tf.nn.softmax(b * fixed + log_density), tf.nn.softmax(b * fixed)
        return held * value + (moving - tf.stop_gradient(moving)) * fixed * K / (K - 1)

    change = log_w.total - tf.stop_gradient(log_w.total)
    return Surrogate(
        _riemann_sum(lambda b: integrand(b, b * change, log_w.total), beta),
        _riemann_sum(lambda b: integrand(b, (1 - b) * log_w.score, -log_w.score), beta),
    )


@entry
def tvo_twin(log_w: LogWeights, beta: float) -> Surrogate:
    """Each sample's learning signal, as its own path moves it and the other samples stay."""
    path, K = _centred(log_w.path), log_w.path.shape[-1]

    def total(own: tf.Tensor) -> tf.Tensor:
        return tf.stop_gradient(tf.reduce_sum(own, -1, keepdims=True) - own) + own

    def signal(b: float) -> tf.Tensor:
        w = tf.exp(b * path)
        return w / total(w) * ((1 - b) * K / (K - 1) * (path - total(w * path) / total(w)) - 1)

    return Surrogate(tvo(log_w, beta).theta, _riemann_sum(signal, beta))


entry(Nvil)  # one that learns is a class
