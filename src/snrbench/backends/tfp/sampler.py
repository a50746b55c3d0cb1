"""Per-replicate gradients: one forward pass, then a backward pass for each surrogate."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from snrbench.architectures import Architecture, Array, Parameters, parameter_count
from snrbench.backends import Footprint, Pieces
from snrbench.backends.tfp.estimators import Surrogate, grouped, iwae_bound, surrogate
from snrbench.backends.tfp.gradients import differentiate
from snrbench.backends.tfp.models import LogWeights, input_specs, log_weights, replicate
from snrbench.estimators import Estimator


class TfpSampler:
    def __init__(
        self,
        tensor: Callable[[Array], tf.Tensor],
        model: Architecture,
        parameters: Parameters,
        estimators: Sequence[Estimator],
        M: int,
        K: int,
        kept: dict[str, Array],
    ):
        self.tensor, self.model, self.estimators, self.M, self.K = tensor, model, estimators, M, K
        self.parameters = {name: tensor(parameters[name]) for name in kept}
        self.kept = kept

        dtype = next(iter(self.parameters.values())).dtype
        inputs = input_specs(model, dtype)
        slopes = tf.TensorSpec([len(estimators), 2, 2, None], tf.float64)
        self._whole = tf.function(self._whole_block, inputs, autograph=False)
        self._forward = tf.function(self._piece_log_weights, inputs, autograph=False)
        self._backward = tf.function(self._piece_gradients, [*inputs, slopes], autograph=False)

        # The graph may have every estimator's backward pass in flight at once.
        E, C = len(estimators), sum(len(index) for index in kept.values())
        self.footprint = Footprint(
            sample=dtype.size * (8 + 3 * E) * model.units + 8 * (8 + 4 * E),
            point=dtype.size * (4 + 3 * E) * model.units,
            replicate=dtype.size * (1 + E) * parameter_count(model) + 24 * E * C,
        )

    def gradients(self, x: Array, noise: Pieces) -> tuple[Array, Array]:
        points = self.tensor(x if x.ndim == 3 else x[None])
        if len(noise) == 1:
            ((_, eps),) = noise
            gradients, summary = self._whole(points, eps)
            return gradients.numpy(), summary.numpy()

        # The samples don't fit at once, so the chain rule is cut at the log weights: one pass
        # finds them, and a second carries the surrogates' slopes back to the parameters.
        values = np.empty((1, 1, self.M * self.K))
        for piece, eps in noise:
            values[..., piece] = self._forward(points, eps)
        slopes, summary = self._slopes(values)
        total = sum(self._backward(points, eps, slopes[..., piece]).numpy() for piece, eps in noise)
        return np.asarray(total), summary.numpy()

    def _whole_block(self, x: tf.Tensor, eps: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def objectives(flat: LogWeights) -> list[Surrogate]:
            log_w = grouped(flat, self.M, self.K)
            return [surrogate(estimator, log_w) for estimator in self.estimators]

        gradients, log_w = self._differentiate(x, eps, objectives)
        return gradients, self._summary(log_w)

    def _piece_log_weights(self, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        return log_weights(self.model, replicate(self.parameters, 1), x, eps).total

    def _slopes(self, values: Array) -> tuple[Array, tf.Tensor]:
        """∂surrogate/∂log w as [E, role, kind of log weight, S], and the summary."""
        flat = LogWeights(tf.constant(values), tf.constant(values))
        slopes = np.zeros((len(self.estimators), 2, 2, values.size))
        for e, estimator in enumerate(self.estimators):
            for role in range(2):
                with tf.GradientTape() as tape:
                    tape.watch(flat)
                    target = surrogate(estimator, grouped(flat, self.M, self.K))[role]
                for kind, slope in enumerate(tape.gradient(target, flat)):
                    if slope is not None:
                        slopes[e, role, kind] = slope[0, 0]
        return slopes, self._summary(flat)

    def _piece_gradients(self, x: tf.Tensor, eps: tf.Tensor, slopes: tf.Tensor) -> tf.Tensor:
        def objectives(log_w: LogWeights) -> list[Surrogate]:
            def linearised(slope: tf.Tensor) -> tf.Tensor:
                return tf.reduce_sum(slope[0] * log_w.total + slope[1] * log_w.path, -1)

            return [Surrogate(linearised(s[0]), linearised(s[1])) for s in tf.unstack(slopes)]

        return self._differentiate(x, eps, objectives)[0]

    def _differentiate(
        self, x: tf.Tensor, eps: tf.Tensor, objectives: Callable[[LogWeights], list[Surrogate]]
    ) -> tuple[tf.Tensor, LogWeights]:
        r = tf.shape(eps)[0]
        weights = replicate(self.parameters, r)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(weights)
            log_w = log_weights(self.model, weights, x, eps)
            targets = objectives(log_w)
        rows = []
        for target in targets:
            whole = differentiate(tape, target, self.model, weights)
            parts = [
                tf.gather(tf.reshape(whole[name], [r, -1]), index, axis=1)
                for name, index in self.kept.items()
            ]
            rows.append(tf.concat(parts, 1))
        return tf.cast(tf.stack(rows, 1), tf.float64), log_w

    def _summary(self, flat: LogWeights) -> tf.Tensor:
        log_w = grouped(flat, self.M, self.K).total
        log_sum = tf.reduce_logsumexp(log_w, -1)
        ess = tf.exp(2 * log_sum - tf.reduce_logsumexp(2 * log_w, -1))
        largest = tf.exp(tf.reduce_max(log_w, -1) - log_sum)
        per_point = [iwae_bound(log_w), tf.reduce_mean(ess, -1), tf.reduce_mean(largest, -1)]
        return tf.reduce_sum(tf.stack(per_point, -1), 1)
