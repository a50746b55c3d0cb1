"""Sums over log weights [r, n, M, K]."""

import math

import tensorflow as tf
from tensorflow_probability.python import math as tfm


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
