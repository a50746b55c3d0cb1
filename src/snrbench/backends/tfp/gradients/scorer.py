"""A model's log weights and latents at given parameters, for scoring it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from snrbench.backends.auditing import Relaxed, Rescaled
from snrbench.backends.tfp.gradients.parts import TfpParts
from snrbench.backends.tfp.models.adapter import Adapter, adapter_of, input_specs
from snrbench.backends.tfp.models.variables import assign
from snrbench.core.models import Array, Model, Parameters


class TfpScorer:
    def __init__(self, tensor: Callable[[Array], tf.Tensor], model: Model):
        adapter = self._adapter = adapter_of(model, dtype := tensor(np.zeros(())).dtype)
        self.parameters, inputs = adapter.trained | adapter.buffers, input_specs(model, dtype)

        def score(x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
            return adapter.weigh(x, eps, scoring=True).log_weights.total

        def slopes(x: tf.Tensor, eps: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(eps)
                log_w = score(x, eps)
            return [log_w[0], tape.gradient(log_w, eps, unconnected_gradients="zero")[0]]

        self._slopes = tf.function(slopes, inputs, autograph=False)
        self._score = tf.function(score, inputs, autograph=False)
        self._means = tf.function(
            partial(Adapter.posterior_means, adapter), inputs, autograph=False
        )

    def load(self, parameters: Parameters) -> None:
        assign(self.parameters, parameters)

    def log_weights(self, x: tf.Tensor, eps: tf.Tensor) -> Array:
        return np.asarray(self._score(tf.expand_dims(x, 0), eps))

    def posterior_means(self, x: tf.Tensor, eps: tf.Tensor) -> Array:
        return np.asarray(self._means(tf.expand_dims(x, 0), eps))

    def slopes(self, x: tf.Tensor, eps: tf.Tensor) -> tuple[Array, Array]:
        log_w, slope = self._slopes(tf.expand_dims(x, 0), eps)
        return np.asarray(log_w), np.asarray(slope)

    def unit_kl(self, x: tf.Tensor, eps: tf.Tensor) -> Array:
        return np.asarray(self._adapter.unit_kl(x, eps))

    def pictures(self, x: tf.Tensor, eps: tf.Tensor) -> Array:
        return np.asarray(self._adapter.pictures(x, eps), float)

    def parts(
        self,
        x: tf.Tensor,
        eps: tf.Tensor,
        kept: dict[str, Array],
        change: Rescaled | Relaxed | None,
    ) -> TfpParts:
        return TfpParts(self._adapter, x, eps, kept, change)
