"""Adam, on variables by name."""

import numpy as np
import tensorflow as tf

from snrbench.backends.protocol import ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON, TrainingState
from snrbench.backends.tfp.models.variables import Tensors, assign
from snrbench.core.models import Parameters


class Adam:
    def __init__(self, variables: Tensors):
        self.variables, self.steps = variables, tf.Variable(0, trainable=False, dtype=tf.int64)
        self._first, self._second = (
            {k: tf.Variable(tf.zeros_like(v), trainable=False) for k, v in variables.items()}
            for _ in range(2)
        )

    def load(self, state: TrainingState) -> None:
        assign(self._first, state.first_moment)
        assign(self._second, state.second_moment)
        self.steps.assign(state.step)

    def moments(self) -> tuple[Parameters, Parameters]:
        first, second = (
            {name: np.asarray(one.numpy()) for name, one in part.items()}
            for part in (self._first, self._second)
        )
        return first, second

    def descend(self, gradients: Tensors, rate: tf.Tensor | float) -> None:
        # TensorFlow adds ε before the bias correction, and Kingma and Ba after it, so it is scaled.
        t = tf.cast(self.steps.assign_add(1), tf.float64)
        betas = tf.constant([ADAM_BETA1, ADAM_BETA2], tf.float64)
        powers = tf.unstack(betas**t)
        epsilon = ADAM_EPSILON * tf.sqrt(1 - powers[1])
        values = tf.stack([*powers, rate, *tf.unstack(betas), epsilon])
        names = "beta1_power", "beta2_power", "lr", "beta1", "beta2", "epsilon"
        settings = {
            dtype: dict(zip(names, tf.unstack(tf.cast(values, dtype)), strict=True))
            for dtype in {one.dtype for one in gradients.values()}
        }
        with tf.control_dependencies(list(gradients.values())):
            for name, g in gradients.items():
                var, m, v = (
                    one[name].handle for one in (self.variables, self._first, self._second)
                )
                tf.raw_ops.ResourceApplyAdam(var=var, m=m, v=v, grad=g, **settings[g.dtype])
