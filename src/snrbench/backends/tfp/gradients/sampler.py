"""Per-replicate gradients: one forward pass, then a backward pass for each surrogate."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from snrbench.backends.discrete import rows_of
from snrbench.backends.protocol import BlockResult, Footprint, Pieces
from snrbench.backends.tfp.estimators.built_in import Surrogate
from snrbench.backends.tfp.estimators.learner import with_learner
from snrbench.backends.tfp.estimators.own import own_bytes
from snrbench.backends.tfp.estimators.weights import weight_summary
from snrbench.backends.tfp.gradients.fast_path import shared_gradients
from snrbench.backends.tfp.gradients.general import (
    Objectives,
    differentiate,
    gathered,
    surrogate,
)
from snrbench.backends.tfp.gradients.step import objective_gradients
from snrbench.backends.tfp.models.adapter import LogWeights, adapter_of, input_specs
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model, Parameters
from snrbench.core.partitions import partitions


class TfpSampler:
    def __init__(
        self,
        tensor: Callable[[Array], tf.Tensor],
        model: Model,
        parameters: Parameters,
        estimators: Sequence[Estimator],
        M: int,
        K: int,
        kept: dict[str, Array],
    ):
        self.model, self.M, self.K, self._kl_weight = model, M, K, estimators[0].kl_weight
        self._drawing = {e: one for e, one in enumerate(estimators) if one.surrogate}
        usual = [one for one in estimators if not one.surrogate] or [Estimator("rws")]
        self._count, estimators = len(estimators), usual  # one of those gives the weights' summary
        self.estimators = [with_learner(one, model.features) for one in estimators]
        self.parameters = {name: tensor(parameters[name]) for name in kept}
        dtype = next(iter(self.parameters.values())).dtype
        self.kept, self.adapter = kept, adapter_of(model, dtype)

        inputs = input_specs(model, dtype)
        slopes = tf.TensorSpec(
            [len(estimators), 2, None, len(LogWeights._fields), None], tf.float64
        )
        self._whole = tf.function(self._whole_block, inputs, autograph=False)
        self._of_objectives = tf.function(self._objective_gradients, inputs, autograph=False)
        self._forward = tf.function(self._piece_log_weights, inputs, autograph=False)
        self._backward = tf.function(self._piece_gradients, [*inputs, slopes], autograph=False)

        # The fast path holds one backward pass at a time, and the general path several. That count
        # must not depend on E: a gamma q seeds its draws anew for each block.
        E, C = len(estimators), sum(len(index) for index in kept.values())
        passes, weighing, copies = (1, 2 * E, 3) if self.adapter.built_in else (4, 4, 1 + E)
        regrouped = sum(partitions(M, K).size for one in estimators if one.record.regroups)
        more = own_bytes(estimators, M, K) + 128 * regrouped
        rows = max((rows_of(one, model, M * K) for one in self._drawing.values()), default=0)
        more += 32 * model.units * rows
        self.footprint = Footprint(
            sample=dtype.size * (8 + 3 * passes) * model.units + 8 * (8 + 4 * weighing),
            point=dtype.size * (4 + 3 * passes) * model.units + more,
            replicate=dtype.size * copies * model.parameter_count + 24 * E * C,
        )

    def gradients(self, x: tf.Tensor, noise: Pieces) -> BlockResult:
        points = x if x.ndim == 3 else tf.expand_dims(x, 0)
        for name, value in self.parameters.items():
            self.adapter.trained[name].assign(value)
        found = self._of_surrogates(points, noise)
        if not self._drawing:
            return found
        usual = [e for e in range(self._count) if e not in self._drawing]
        order = np.argsort([*usual, *self._drawing])
        more = self._of_objectives(points, tf.concat([eps for _, eps in noise], 2)).numpy()
        gradients = np.concatenate([found.gradients[:, : len(usual)], more], 1)
        short = np.pad(found.short[:, : len(usual)], [(0, 0), (0, len(self._drawing))])
        return BlockResult(gradients[:, order], found.weights, short[:, order])

    def _objective_gradients(self, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        """[r, E, C], of the estimators that draw the latents themselves."""

        def one(inputs: Sequence[tf.Tensor]) -> tf.Tensor:
            points, noise = inputs[0], tf.ensure_shape(inputs[1], [None, self.M * self.K, None])
            each = (
                objective_gradients(self.model, self.adapter, estimator, points, noise)[0]
                for estimator in self._drawing.values()
            )
            rows = [gathered(gradients, self.model, self.kept)[0] for gradients in each]
            return tf.cast(tf.stack(rows), tf.float64)

        points = tf.broadcast_to(x, [tf.shape(eps)[0], tf.shape(x)[1], x.shape[-1]])
        one = tf.autograph.experimental.do_not_convert(one)
        return tf.map_fn(one, (points, eps), parallel_iterations=1, fn_output_signature=tf.float64)

    def _of_surrogates(self, points: tf.Tensor, noise: Pieces) -> BlockResult:
        if len(noise) == 1:
            ((_, eps),) = noise
            return BlockResult(*(values.numpy() for values in self._whole(points, eps)))

        # The samples don't fit at once, so the chain rule is cut at the log weights: one pass
        # finds them, and a second carries the surrogates' slopes back to the parameters.
        values = np.empty((1, points.shape[1], self.M * self.K))
        for piece, eps in noise:
            values[..., piece] = self._forward(points, eps)
        slopes, rest = self._slopes(values, points)
        total = sum(self._backward(points, eps, slopes[..., piece]).numpy() for piece, eps in noise)
        return BlockResult(np.asarray(total), *(one.numpy() for one in rest))

    def _objectives(
        self, flat: LogWeights, x: tf.Tensor
    ) -> tuple[list[Surrogate], list[tf.Tensor]]:
        log_w = flat.grouped(self.M, self.K)
        targets, short = zip(*(surrogate(one, log_w, x) for one in self.estimators), strict=True)
        counts = tf.reduce_sum(tf.cast(tf.stack(short, 1), tf.int64), [2, 3])
        return list(targets), [weight_summary(tf.stop_gradient(log_w.total)), counts]

    def _whole_block(self, x: tf.Tensor, eps: tf.Tensor) -> list[tf.Tensor]:
        return self._differentiate(x, eps, self._objectives)

    def _piece_log_weights(self, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        return self.adapter.weigh(x, eps, True, self._kl_weight).log_weights.total

    def _slopes(self, values: Array, x: tf.Tensor) -> tuple[Array, list[tf.Tensor]]:
        """∂surrogate/∂log w as [E, role, n, field of LogWeights, S], and the other results."""
        flat = LogWeights(*map(tf.constant, (values, values, np.zeros_like(values))))
        slopes = np.zeros((len(self.estimators), 2, values.shape[1], len(flat), values.shape[2]))
        counts = []
        for e, estimator in enumerate(self.estimators):
            for role in range(2):
                with tf.GradientTape() as tape:
                    tape.watch(flat)
                    targets, short = surrogate(estimator, flat.grouped(self.M, self.K), x)
                for kind, slope in enumerate(tape.gradient(targets[role], flat)):
                    if slope is not None:
                        slopes[e, role, :, kind] = slope[0]
            counts.append(tf.math.count_nonzero(short))
        return slopes, [weight_summary(flat.grouped(self.M, self.K).total), tf.stack(counts)[None]]

    def _piece_gradients(self, x: tf.Tensor, eps: tf.Tensor, slopes: tf.Tensor) -> tf.Tensor:
        def objectives(log_w: LogWeights, _: tf.Tensor) -> tuple[list[Surrogate], list[tf.Tensor]]:
            def linearised(slope: tf.Tensor) -> tf.Tensor:
                return tf.reduce_sum(slope * tf.stack(log_w, -2), [-2, -1])

            return [Surrogate(linearised(s[0]), linearised(s[1])) for s in tf.unstack(slopes)], []

        return self._differentiate(x, eps, objectives)[0]

    def _differentiate(
        self, x: tf.Tensor, eps: tf.Tensor, objectives: Objectives
    ) -> list[tf.Tensor]:
        """The gradients [r, E, C], and what else `objectives` gave."""
        if self.adapter.built_in:
            given = self.model, self.adapter, self.kept, x, eps, objectives, self._kl_weight
            return self._finish(*shared_gradients(*given))

        # A user's variables have no axis of replicates, so the whole pass is mapped over those.
        def one(inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
            return self._general(objectives, inputs)

        each = tf.broadcast_to(x, [tf.shape(eps)[0], tf.shape(x)[1], x.shape[-1]])
        if tf.executing_eagerly():  # vectorized_map would compile even then
            rows = map(one, zip(each, eps, strict=True))
            return [tf.stack(parts) for parts in zip(*rows, strict=True)]
        if (
            self.model.traits.random or self.model.buffers
        ):  # vectorized_map can't assign to a variable
            specs = [tf.TensorSpec(v.shape[1:], v.dtype) for v in (each, eps)]
            graph = tf.function(one, autograph=False).get_concrete_function(tuple(specs))
            dtypes = [values.dtype for values in graph.structured_outputs]
            return list(
                tf.map_fn(graph, (each, eps), parallel_iterations=1, fn_output_signature=dtypes)
            )
        return list(tf.vectorized_map(one, (each, eps), warn=False))

    def _general(self, objectives: Objectives, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The general path, for one replicate: a whole backward pass for each surrogate."""
        (x, eps), parameters = (one[None] for one in inputs), self.adapter.trained
        with tf.GradientTape(persistent=True) as tape:
            terms = self.adapter.weigh(x, eps, kl_weight=self._kl_weight)
            targets, rest = objectives(log_w := terms.log_weights, x)
        whole = (differentiate(tape, target, terms, self.model, parameters) for target in targets)
        rows = [gathered(gradients, self.model, self.kept) for gradients in whole]
        return [values[0] for values in self._finish(tf.stack(rows, 1), log_w.total, rest)]

    def _finish(
        self, gradients: tf.Tensor, log_w: tf.Tensor, rest: list[tf.Tensor]
    ) -> list[tf.Tensor]:
        # If every log weight of a replicate is −∞, its gradient for θ may come out as NaN, not 0.
        lost = tf.reduce_all(log_w == -math.inf, [1, 2])[:, None, None]
        of_theta = [self.model.role(k) == "theta" for k, index in self.kept.items() for _ in index]
        gradients = tf.where(lost & np.array(of_theta), tf.zeros([], gradients.dtype), gradients)
        return [tf.cast(gradients, tf.float64), *rest]
