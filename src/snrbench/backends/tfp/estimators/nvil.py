"""NVIL (Mnih and Gregor 2014), written as a user would write an estimator that learns."""

import math

import tensorflow as tf
from tensorflow_probability.python import math as tfm

from snrbench.backends.learning import NVIL_DECAY, nvil_start


class Nvil(tf.Module):
    """Its learning signal is the bound, less a running mean and a network's guess at the rest."""

    def __init__(self, features: int):
        super().__init__()
        self.weight, self.bias, self.output = map(tf.Variable, nvil_start(features).values())
        self.count, self.mean, self.variance = (
            tf.Variable(0.0, trainable=False, dtype=tf.float64) for _ in range(3)
        )

    def _guess(self, x: tf.Tensor) -> tf.Tensor:
        """[..., 1], in units of the bound's running spread."""
        known = tf.where(tf.math.is_nan(x), tf.zeros_like(x), x)
        hidden = tf.tanh(tf.tensordot(known, self.weight, 1) + self.bias)
        return tf.reduce_sum(hidden * self.output, -1, keepdims=True)

    def __call__(self, log_w: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, float, tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(log_w)
            bound = tfm.reduce_logmeanexp(log_w, -1)
        slope = tape.gradient(bound, log_w)
        signal = bound - (self.mean + tf.sqrt(1 + self.variance) * self._guess(x))
        return slope, 0, signal[..., None] - slope

    def loss(self, log_w: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        live = tf.reduce_max(log_w, -1) != -math.inf
        bound = tf.where(live, tfm.reduce_logmeanexp(log_w, -1), tf.zeros([], tf.float64))
        counted = tf.cast(live, tf.float64)

        def average(values: tf.Tensor) -> tf.Tensor:
            return tf.math.divide_no_nan(tf.reduce_sum(counted * values), tf.reduce_sum(counted))

        kept = tf.minimum(1 - 1 / self.count.assign_add(1), NVIL_DECAY)
        centred = bound - self.mean.assign(kept * self.mean + (1 - kept) * average(bound))
        variance = self.variance.assign(kept * self.variance + (1 - kept) * average(centred**2))
        return average((centred / tf.sqrt(1 + variance) - self._guess(x)) ** 2)
