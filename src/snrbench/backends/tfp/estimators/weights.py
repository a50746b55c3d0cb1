"""Log weights, in the forms that the surrogates differentiate."""

import math
from typing import NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow_probability.python import math as tfm

Tensors: TypeAlias = dict[str, tf.Tensor]  # by the name of a parameter


class LogWeights(NamedTuple):
    total: tf.Tensor  # log p(x, z) − log q(z|x)
    path: tf.Tensor  # the same values, reaching φ only through z
    score: tf.Tensor  # zero, with the gradient of log q at fixed z

    def grouped(self, M: int, K: int) -> "LogWeights":
        """From [r, n, M·K] to [r, n, M, K]."""
        r, n, _ = tf.unstack(tf.shape(self.total))
        return LogWeights(*(tf.reshape(value, [r, n, M, K]) for value in self))


class Terms(NamedTuple):
    """The first three are [r, n, s], in float64."""

    log_joint: tf.Tensor
    log_q: tf.Tensor
    held: tf.Tensor  # log q, with φ held fixed in its density
    z: list[tf.Tensor]
    entering: list[tf.Tensor]  # copies of z that only log_joint reads

    @property
    def log_weights(self) -> LogWeights:
        log_p, log_q, held = self[:3]
        return LogWeights(log_p - log_q, log_p - held, log_q - held)


def weighted(coefficients: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """The mean over the groups of Σ coefficient · value, with the coefficients held fixed."""
    return tf.reduce_mean(tf.reduce_sum(tf.stop_gradient(coefficients) * values, -1), -1)


def weight_summary(log_w: tf.Tensor) -> tf.Tensor:
    """The `WEIGHT_SUMMARIES` [r, 4] of log w [r, n, M, K], summed over the points."""
    log_sum = tf.reduce_logsumexp(log_w, -1)
    by_group = [
        tfm.reduce_logmeanexp(log_w, -1),
        tf.exp(2 * log_sum - tf.reduce_logsumexp(2 * log_w, -1)),
        tf.exp(tf.reduce_max(log_w, -1) - log_sum),
        tf.reduce_mean(tf.cast(log_w == -math.inf, log_w.dtype), -1),
    ]
    return tf.reduce_sum(tf.reduce_mean(tf.stack(by_group, -1), 2), 1)
