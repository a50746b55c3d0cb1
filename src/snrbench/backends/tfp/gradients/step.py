"""The gradients of one training step, in a job and in `snrbench.loss`."""

from functools import partial
from typing import NamedTuple

import tensorflow as tf

from snrbench.backends.blocks import spans
from snrbench.backends.discrete import rows_of
from snrbench.backends.sparse import BUDGET, PIECE, may_skip, require_room
from snrbench.backends.tfp.estimators import discrete
from snrbench.backends.tfp.estimators.built_in import Surrogate
from snrbench.backends.tfp.gradients.general import differentiate, surrogate
from snrbench.backends.tfp.gradients.sparse import Sparsity
from snrbench.backends.tfp.models.adapter import Adapter, LogWeights, Terms
from snrbench.backends.tfp.models.variables import Tensors, restored
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model


class Step(NamedTuple):
    """What one batch gives. Short groups are left out, and the others scaled up for them."""

    gradients: Tensors  # summed over the points
    log_w: LogWeights
    short: tf.Tensor  # [1, n, M], 1 for a group that is left out
    scale: tf.Tensor


def objective_gradients(
    model: Model, adapter: Adapter, estimator: Estimator, x: tf.Tensor, eps: tf.Tensor
) -> tuple[Tensors, tf.Tensor]:
    """Of an estimator that draws the latents itself, with its values. eps is [n, S, L]."""
    rows = (eps.shape[0] or 1) * rows_of(estimator, model, eps.shape[1])
    require_room(rows * model.units, f"{estimator.label} takes all its samples at once")
    with tf.GradientTape() as tape:
        values = discrete.objective(model, adapter, estimator, x, eps)
    found = tape.gradient(values, adapter.trained, unconnected_gradients="zero")
    return {name: tf.convert_to_tensor(slope) for name, slope in found.items()}, values


class Stepper(NamedTuple):
    """For the `points` [1, n, features]. An estimator that learns is shown x."""

    model: Model
    adapter: Adapter
    estimator: Estimator
    points: tf.Tensor
    M: int
    K: int
    x: tf.Tensor | None
    sparsity: Sparsity | None = None

    def step(self, eps: tf.Tensor) -> Step:
        """With eps [1, n, M·K, L]. An estimator that learns takes its own step afterwards."""
        model, adapter, estimator, points, M, K, x, _ = self
        if estimator.surrogate:
            gradients, _ = objective_gradients(model, adapter, estimator, points[0], eps[0])
            with restored(adapter.buffers.values()):
                log_w = adapter.weigh(points, eps, True).log_weights.grouped(M, K)
            return Step(
                gradients, log_w, tf.zeros_like(log_w.total[..., 0]), tf.ones([], "float64")
            )
        # A graph that doesn't know its batch's size is cut for a usual one.
        S, each = eps.shape[2], (eps.shape[1] or 32) * model.units
        if whole := model.traits.whole_point or model.traits.own_draws:
            require_room(S * each, "TensorFlow can't make its random numbers repeat")
        this = self if may_skip(model, S) else self._replace(sparsity=None)
        if S * each > BUDGET and not whole:
            found = this._in_two_passes(eps, max(1, 4 * PIECE // each))
        elif this.sparsity:
            found = tf.cond(
                this.sparsity.pays, lambda: this._in_two_passes(eps, S), lambda: this._at_once(eps)
            )
        else:
            found = this._at_once(eps)
        if learner := estimator.learner:
            learner.learn(*learner.inputs(found.log_w.total, x))
        return found

    def _at_once(self, eps: tf.Tensor) -> Step:
        model, adapter, estimator, points, M, K, x, sparsity = self
        with tf.GradientTape(persistent=True) as tape:
            terms = adapter.weigh(points, eps, kl_weight=estimator.kl_weight)
            log_w = (flat := terms.log_weights).grouped(M, K)
            if sparsity:
                slopes, short = self._slopes(flat.total)
                objective = _linear(slopes * sparsity.chosen(self._sizes(slopes), eps[0])[0], flat)
            else:
                objective, short = surrogate(estimator, log_w, x)
        return _scaled_up(
            differentiate(tape, objective, terms, model, adapter.trained), log_w, short
        )

    def _in_two_passes(self, eps: tf.Tensor, size: int) -> Step:
        """The first finds the weights. The second carries their slopes back, `size` at a time."""
        model, adapter, estimator, points, M, K, _, sparsity = self
        S, start = eps.shape[2], [*map(tf.identity, buffers := [*adapter.buffers.values()])]

        def weigh(piece: tf.Tensor, after: object, scoring: bool = False) -> Terms:
            with tf.control_dependencies(tf.nest.flatten(after)):  # so that one is held at a time
                for buffer, value in zip(buffers, start, strict=True):
                    buffer.assign(value)
                return adapter.weigh(points, tf.identity(piece), scoring, estimator.kl_weight)

        totals: list[tf.Tensor] = []
        for piece in spans(S, size):
            totals.append(weigh(eps[:, :, piece], totals[-1:], True).log_weights.total)
        slopes, short = self._slopes(total := tf.stop_gradient(tf.concat(totals, 2)))
        if sparsity:
            factors, kept = sparsity.chosen(self._sizes(slopes), eps[0])
            slopes = tf.transpose(slopes * factors, [2, 3, 0, 1])
            slopes = tf.transpose(tf.gather(slopes, kept, batch_dims=1), [2, 3, 0, 1])
            eps = tf.gather(eps[0], kept, batch_dims=1)[None]

        def added(sums: Tensors, piece: slice) -> Tensors:
            with tf.GradientTape(persistent=True) as tape:
                terms = weigh(eps[:, :, piece], sums)
                objective = _linear(slopes[..., piece], terms.log_weights)
            found = differentiate(tape, objective, terms, model, adapter.trained)
            return {name: sums.get(name, 0) + slope for name, slope in found.items()}

        sums: Tensors = {}
        for piece in spans(S, size):
            more = partial(added, sums, piece)
            sums = tf.cond(piece.start < tf.shape(eps)[2], more, sums.copy) if sums else more()
        return _scaled_up(sums, LogWeights(total, total, tf.zeros_like(total)).grouped(M, K), short)

    def _slopes(self, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """∂surrogate/∂log w as [role, field of LogWeights, n, S], and the short groups."""
        total = tf.stop_gradient(total)
        flat = LogWeights(total, tf.identity(total) + 0, tf.zeros_like(total))
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(flat)
            targets, short = surrogate(self.estimator, flat.grouped(self.M, self.K), self.x)
        found = [tape.gradient(one, flat, unconnected_gradients="zero") for one in targets]
        return tf.stop_gradient(tf.stack([tf.concat(one, 0) for one in found])), short

    def _sizes(self, slopes: tf.Tensor) -> tf.Tensor:
        """Each sample's largest coefficient: of log p, of the path, or of the score."""
        (total, path, score), a = tf.unstack(slopes[1]), slopes[0, 0] + slopes[0, 1]
        each = [a, total + path, score + self.estimator.kl_weight * path]
        return tf.reduce_max(tf.abs(tf.stack(each)), 0)


def _linear(slopes: tf.Tensor, log_w: LogWeights) -> Surrogate:
    """A surrogate with those slopes, as `Stepper._slopes` gives them."""
    terms = tf.math.multiply_no_nan(tf.concat(log_w, 0), tf.stop_gradient(slopes))
    return Surrogate(*tf.unstack(tf.reduce_sum(terms, [1, 3])))


def _scaled_up(gradients: Tensors, log_w: LogWeights, short: tf.Tensor) -> Step:
    left_out = tf.cast(short, tf.float64)
    scale = 1 / (1 - tf.reduce_mean(left_out))
    found = {name: tf.cast(scale, slope.dtype) * slope for name, slope in gradients.items()}
    return Step(found, log_w, left_out, scale)
