"""Estimators as surrogate objectives, from log weights [r, n, M, K] to a value for each point."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tensorflow_probability import math as tfm

from snrbench.backends.tfp.models import LogWeights
from snrbench.estimators import Estimator


class Surrogate(NamedTuple):
    """What θ climbs and what φ climbs, each [r, n]."""

    theta: tf.Tensor
    phi: tf.Tensor


def elbo(log_w: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(log_w, [-2, -1])


def iwae_bound(log_w: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(tfm.reduce_logmeanexp(log_w, -1), -1)


def vae(log_w: LogWeights) -> Surrogate:
    objective = elbo(log_w.total)
    return Surrogate(objective, objective)


def iwae(log_w: LogWeights) -> Surrogate:
    objective = iwae_bound(log_w.total)
    return Surrogate(objective, objective)


def ciwae(log_w: LogWeights, beta: float) -> Surrogate:
    objective = beta * elbo(log_w.total) + (1 - beta) * iwae_bound(log_w.total)
    return Surrogate(objective, objective)


def piwae(log_w: LogWeights) -> Surrogate:
    return Surrogate(tfm.reduce_logmeanexp(log_w.total, [-2, -1]), iwae_bound(log_w.total))


def dreg(log_w: LogWeights) -> Surrogate:
    squared = tf.stop_gradient(tf.nn.softmax(log_w.path) ** 2)
    phi = tf.reduce_mean(tf.reduce_sum(squared * log_w.path, -1), -1)
    return Surrogate(iwae_bound(log_w.total), phi)


def stl(log_w: LogWeights) -> Surrogate:
    objective = iwae_bound(log_w.path)
    return Surrogate(objective, objective)


def ciwae_twin(log_w: LogWeights, beta: float) -> Surrogate:
    """The ELBO's path derivative, mixed with dreg."""
    phi = beta * elbo(log_w.path) + (1 - beta) * dreg(log_w).phi
    return Surrogate(ciwae(log_w, beta).theta, phi)


SURROGATES: dict[str, Callable[..., Surrogate]] = {
    build.__name__: build for build in (vae, iwae, ciwae, piwae, dreg, stl, ciwae_twin)
}


def grouped(log_w: LogWeights, M: int, K: int) -> LogWeights:
    """From [r, n, M·K] to [r, n, M, K]."""
    r, n, _ = tf.unstack(tf.shape(log_w.total))
    return LogWeights(*(tf.reshape(value, [r, n, M, K]) for value in log_w))


def surrogate(estimator: Estimator, log_w: LogWeights) -> Surrogate:
    return SURROGATES[estimator.name](log_w, **estimator.options)
