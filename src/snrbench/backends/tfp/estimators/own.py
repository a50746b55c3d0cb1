"""A user's function from log weights to coefficients, and its twin by `GradientTape`."""

from collections.abc import Sequence
from functools import lru_cache

import tensorflow as tf

from snrbench.backends.needs import Need, estimate_need, points_at_once
from snrbench.core.estimators import Estimator
from snrbench.plugins.calls import call_estimator


@lru_cache(1024)
def coefficients_need(estimator: Estimator, M: int, K: int) -> Need:
    def trial(m: int, k: int, found: list[int]) -> None:
        # Tracing gives the shapes, and computes nothing.
        call = tf.function(lambda x: call_estimator(estimator, x, tf.Tensor), autograph=False)
        graph = call.get_concrete_function(tf.TensorSpec([1, 1, m, k], tf.float64)).graph
        made = (one for operation in graph.get_operations() for one in operation.outputs)
        found += [one.shape.num_elements() or 0 for one in made]

    return estimate_need(estimator.label, trial, M, K)


def own_bytes(estimators: Sequence[Estimator], M: int, K: int) -> int:
    """What the user's functions add for a point, where that is more than usual.

    They can't be given a block in parts, since a user's model is vectorised over its replicates.
    """
    needs = [coefficients_need(one, M, K) for one in estimators if one.own and not one.learns]
    return sum(int(8 * need.total) for need in needs if points_at_once(need, M * K))


def own_coefficients(estimator: Estimator, log_w: tf.Tensor, x: tf.Tensor) -> list[tf.Tensor]:
    """a, p and s, in the shape of log_w. Only an estimator that learns is shown x."""
    if not estimator.learns:
        coefficients_need(estimator, *log_w.shape[-2:])  # which raises if one point is too much

    def call(values: tf.Tensor) -> list[tf.Tensor]:
        zeros = tf.zeros_like(values)
        return [
            zeros + tf.cast(c, zeros.dtype) if tf.is_tensor(c) else zeros + c
            for c in call_estimator(estimator, values, tf.Tensor, x)
        ]

    def slope(k: tf.Tensor) -> tf.Tensor:
        # Groups are independent, so one backward pass gives ∂s_k/∂log w_k in all of them.
        with tf.GradientTape() as tape:
            tape.watch(log_w)
            s = call(log_w)[2][..., k]
        return tape.gradient(s, log_w, unconnected_gradients="zero")[..., k]

    a, p, s = call(log_w)
    if not (estimator.own and estimator.own.derived):
        return [a, p, s]
    each = tf.range(log_w.shape[-1])
    slopes = tf.map_fn(slope, each, fn_output_signature=log_w.dtype, parallel_iterations=1)
    return [a, p + tf.transpose(slopes, [1, 2, 3, 0]), tf.zeros_like(s)]
