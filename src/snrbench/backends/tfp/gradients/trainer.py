"""Adam steps on a surrogate objective."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np
import tensorflow as tf
from tensorflow_probability.python import math as tfm

from snrbench.backends.protocol import Choice, Manner, TrainingState
from snrbench.backends.tfp.adam import Adam
from snrbench.backends.tfp.estimators.learner import with_learner
from snrbench.backends.tfp.gradients.sparse import Sparsity
from snrbench.backends.tfp.gradients.step import Stepper
from snrbench.backends.tfp.models.adapter import adapter_of
from snrbench.backends.tfp.models.variables import assign
from snrbench.core.models import Array, Model

# A graph for one size of batch is faster, but takes seconds to compile, so it is used from this
# step on. The switch depends on the step alone, so a resumed run rounds as an unbroken one does.
FIXED_FROM_STEP = 5000


class TfpTrainer:
    def __init__(
        self,
        tensor: Callable[[Array], tf.Tensor],
        model: Model,
        states: Sequence[TrainingState],
        choices: Sequence[Choice],
        manner: Manner = Manner(),  # noqa: B008
    ):
        self.model, (state,), ((estimator, self.M, self.K),) = model, states, choices
        self.estimator = with_learner(estimator, model.features)
        self.dtype = tensor(np.zeros(())).dtype
        self.adapter = adapter_of(model, self.dtype)
        self.parameters = {name: self.adapter.trained[name] for name in model.shapes}
        self._state = self.parameters | self.adapter.buffers
        assign(self._state, state.parameters)
        self._adam = Adam(self.parameters)
        self._adam.load(state)
        if state.estimator:
            self.estimator.learner.load(state.estimator)
        self._done = state.step
        # A user's code may hold what XLA can't compile, and on a GPU, XLA needs the CUDA toolkit.
        self._xla = "CPU" in self._adam.steps.device and not model.runs_users_code(estimator)
        self._manner, self._sparsity = manner, Sparsity(self.M * self.K) if manner.sparse else None
        self._xla &= not manner.sparse  # whose shapes change from step to step
        self._graph = cache(self._trace)
        self._settings = lru_cache(1)(lambda *values: tf.constant(values, tf.float64))

    def step(
        self,
        x: Sequence[tf.Tensor],
        eps: Sequence[tf.Tensor],
        rates: Sequence[float],
        seed: int = 0,
        kl_weight: float | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        graph = self._graph(x[0].shape[0] if self._done >= FIXED_FROM_STEP else None)
        weight = self.estimator.kl_weight if kl_weight is None else kl_weight
        bound, short = graph(x[0], eps[0], self._settings(rates[0], weight))
        self._done += 1
        return bound, short

    def _trace(self, points: int | None) -> Callable[..., list[tf.Tensor]]:
        signature = [
            tf.TensorSpec([points, self.model.features], self.dtype),
            tf.TensorSpec([1, points, self.M * self.K, self.model.noise_units], self.dtype),
            tf.TensorSpec([2], tf.float64),
        ]
        xla = self._xla and points is not None
        step = tf.function(self._update, signature, autograph=False, jit_compile=xla)
        eager = tf.config.functions_run_eagerly()
        graph: Callable[..., list[tf.Tensor]] = step if eager else step.get_concrete_function()
        return graph

    def _update(self, x: tf.Tensor, eps: tf.Tensor, settings: tf.Tensor) -> list[tf.Tensor]:
        (learning_rate, weight), estimator = tf.unstack(settings), self.estimator
        estimator = estimator if estimator.kl_weight == 1 else replace(estimator, kl_weight=weight)
        given = self.model, self.adapter, estimator, x[None], self.M, self.K, x[None]
        gradients, log_w, left_out, scale = Stepper(*given, self._sparsity).step(eps)
        _, decay, most = self._manner
        if most:
            norm = tf.linalg.global_norm([*gradients.values()]) / tf.cast(tf.shape(x)[0], x.dtype)
            gradients = {
                k: one * tf.minimum(most / (norm + 1e-6), 1) for k, one in gradients.items()
            }
        with tf.control_dependencies([*gradients.values()]):
            for variable in self.parameters.values() if decay else ():
                variable.assign(variable * tf.cast(1 - decay * learning_rate, self.dtype))
        self._adam.descend(gradients, -learning_rate)  # negative, to climb
        self.adapter.constrain()
        bounds = tf.math.multiply_no_nan(tfm.reduce_logmeanexp(log_w.total, -1), 1 - left_out)
        return [tf.reduce_sum(bounds, [1, 2]) * scale / self.M, tf.reduce_sum(left_out, [1, 2])]

    def states(self) -> list[TrainingState]:
        dtype, learner = self.dtype.as_numpy_dtype, self.estimator.learner
        parameters = {name: np.asarray(one.numpy(), dtype) for name, one in self._state.items()}
        own = learner.state() if learner else None
        return [TrainingState(parameters, *self._adam.moments(), int(self._adam.steps), own)]
