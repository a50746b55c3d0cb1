"""One pass of a model, whose terms the audit weights as each of its hypotheses says."""

from dataclasses import replace
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow_probability.python import distributions as tfd

from snrbench.backends.auditing import Amended, Relaxed, Rescaled
from snrbench.backends.tfp.gradients.general import surrogate
from snrbench.backends.tfp.models.adapter import Adapter, LogWeights
from snrbench.backends.tfp.models.their_loss import kept_entries
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array


class TfpParts:
    def __init__(
        self,
        adapter: Adapter,
        x: tf.Tensor,
        eps: tf.Tensor,
        kept: dict[str, Array],
        change: Rescaled | Relaxed | None,
    ):
        with tf.GradientTape(persistent=True, watch_accessed_variables=bool(kept)) as self._tape:
            if isinstance(change, Rescaled):
                (normal,), _ = adapter.layers(x)
                normal = getattr(normal, "distribution", normal)
                scale = change.scale(own := normal.stddev(), tf.math.log)
                if change.everywhere:
                    other = Amended(adapter.model, q=lambda *_: tfd.Normal(normal.mean(), scale))
                    adapter = replace(adapter, model=other, shapes=[])
                else:
                    eps *= tf.reshape(scale / own, [-1, 1, eps.shape[-1]])
            # A KL weight that is a tensor takes the prior apart.
            drawing = partial(_gumbel_softmax, change) if isinstance(change, Relaxed) else None
            found = adapter.weigh(x[None], eps[None], not kept, tf.constant(1, tf.float64), drawing)
            kl = tf.reduce_sum(adapter.unit_kl(x, eps[None, :, :1]), 1)[None, :, None]
        self._terms = found.likelihood, found.prior, found.log_q, kl, found.score
        self._z = [z for z in found.entering if z.dtype.is_floating]
        self._own, self._kept = adapter.trained, kept
        self.likelihood, self.prior, self.log_q, self.kl, _ = (np.array(v)[0] for v in self._terms)

    def coefficients(self, estimator: Estimator, log_w: Array) -> tuple[Array, Array]:
        forms = LogWeights(*(tf.constant(one[None]) for one in (log_w, log_w, 0 * log_w)))
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(forms)
            found, _ = surrogate(estimator, forms, None)
        theta, phi = (tape.gradient(one, forms, unconnected_gradients="zero") for one in found)
        on_score = estimator.kl_weight * phi.path + phi.score
        stacked = np.stack([theta.total + theta.path, phi.total + phi.path, on_score])
        return stacked.reshape(3, len(log_w), -1), found.theta.numpy()[0]

    def gradient(self, coefficients: Array, kl_weight: float, closed: bool) -> Array:
        (likelihood, prior, log_q, kl, score), tape = self._terms, self._tape
        a, p, on_score = tf.unstack(coefficients[:, None])
        outputs, weights = [likelihood, prior], (1, 0 if closed else kl_weight)
        slopes = [one * a for one in weights]
        # log p has the weight a for θ, but p at z.
        at_z = tape.gradient(outputs, self._z, [one * (p - a) for one in weights], "zero")
        outputs += [kl] if closed else [log_q, score]
        on_kl = -kl_weight * tf.reduce_sum(a, -1, keepdims=True)
        slopes += [on_kl] if closed else [-kl_weight * p, on_score]
        found = tape.gradient([*outputs, *self._z], self._own, [*slopes, *at_z])
        return kept_entries(found, self._kept)


def _gumbel_softmax(given: Relaxed, a: tf.Tensor, noise: tf.Tensor) -> list[tf.Tensor]:
    z = tf.nn.softmax((a + given.gumbels.reshape(*noise.shape, -1)) / given.tau)
    hard = tf.one_hot(tf.argmax(z, -1), z.shape[-1], dtype=z.dtype)
    z += tf.stop_gradient(hard - z) if given.straight else 0
    return [z, -tfd.Categorical(a).entropy(), tf.zeros_like(noise)]
