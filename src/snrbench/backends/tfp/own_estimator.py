"""A user's function from log weights to coefficients, and its twin by `GradientTape`."""

import tensorflow as tf

from snrbench.core.estimators import Estimator
from snrbench.plugins.calls import call_estimator


def own_coefficients(estimator: Estimator, log_w: tf.Tensor) -> list[tf.Tensor]:
    """a, p and s, in the shape of log_w."""

    def call(values: tf.Tensor) -> list[tf.Tensor]:
        zeros = tf.zeros_like(values)
        return [
            zeros + tf.cast(c, zeros.dtype) if tf.is_tensor(c) else zeros + c
            for c in call_estimator(estimator, values, tf.Tensor)
        ]

    def slope(k: tf.Tensor) -> tf.Tensor:
        # Groups are independent, so one backward pass gives ∂s_k/∂log w_k in all of them.
        with tf.GradientTape() as tape:
            tape.watch(log_w)
            s = call(log_w)[2][..., k]
        return tape.gradient(s, log_w, unconnected_gradients="zero")[..., k]

    a, p, s = call(log_w)
    assert estimator.own is not None
    if not estimator.own.derived:
        return [a, p, s]
    slopes = tf.map_fn(slope, tf.range(log_w.shape[-1]), fn_output_signature=log_w.dtype)
    return [a, p + tf.transpose(slopes, [1, 2, 3, 0]), tf.zeros_like(s)]
