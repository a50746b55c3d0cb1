"""`snrbench.loss` on a caller's TFP model, under the caller's `GradientTape` or `tf.function`."""

import math
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from snrbench.backends.given import Given, batch_data, given_weight
from snrbench.backends.live import memory_of, weighted
from snrbench.backends.own_model import TRIAL_ROWS, borrowed
from snrbench.backends.protocol import Backend
from snrbench.backends.tfp.backend import TfpBackend
from snrbench.backends.tfp.estimators.built_in import SURROGATES, iwae
from snrbench.backends.tfp.estimators.discrete import objective
from snrbench.backends.tfp.gradients.sparse import Sparsity
from snrbench.backends.tfp.gradients.step import Step, Stepper, objective_gradients
from snrbench.backends.tfp.models.adapter import Adapter, LogWeights
from snrbench.backends.tfp.models.variables import find_layers, find_variables, restored
from snrbench.core.batches import count_rows, named_arrays
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Own
from snrbench.core.streams import stream


@tf.autograph.experimental.do_not_convert
def loss(
    model: Any, x: Any, estimator: Given, M: int, K: int, kl_weight: Any, sparse: bool
) -> tf.Tensor:
    def examine(check: bool) -> tuple[Backend, Own]:
        # Graphs and tapes belong to a thread. `init_scope` would pause the check's own tapes too.
        with ThreadPoolExecutor(1) as outside:
            return outside.submit(_examined, model, x, check).result()

    def work(backend: Backend, own: Own) -> tf.Tensor:
        batch = backend.live_batch(x)
        arrays = [one for one in named_arrays(batch).values() if one.dtype != tf.string]
        sizes = (one.shape[1:].num_elements() for one in arrays)
        with tf.init_scope():
            chosen = memory.estimator(backend, own, estimator, M, K, lambda: sum(sizes) or 1)
        chosen = weighted(own, chosen, weight)
        shown = _matrix(arrays or [tf.zeros([1, 1])]) if chosen.learns else None
        adapter = replace(own.adapter, model=model, live=[batch])
        sparsity = memory.sparsity(Sparsity, chosen, M, K) if sparse else None
        return _loss(own, adapter, chosen, M, K, shown, sparsity)

    # A tensor lets the weight change with no new trace. In a graph, it has no value to check.
    in_graph = tf.is_tensor(kl_weight) and not tf.executing_eagerly()
    weight = tf.cast(kl_weight, tf.float64) if in_graph else given_weight(kl_weight)
    memory = memory_of(model)
    return memory.call(work, examine, _has_missing(x), _mode(model))


def _has_missing(x: Any) -> bool:
    """Whether it has a NaN. A graph's input has no values to ask."""
    known = [one for one in tf.nest.flatten(x) if not tf.is_symbolic_tensor(one)]
    return any(one.dtype.kind == "f" and np.isnan(one).any() for one in map(np.asarray, known))


def _loss(
    own: Own,
    adapter: Adapter,
    estimator: Estimator,
    M: int,
    K: int,
    shown: tf.Tensor | None,
    sparsity: Sparsity | None,
) -> tf.Tensor:
    (x,), dtype = adapter.live, next(iter(adapter.trained.values())).dtype
    n = count_rows(x) or tf.shape(next(iter(named_arrays(x).values())))[0]
    eps = tf.random.normal([1, n, M * K, own.noise_units], dtype=dtype)
    rows = tf.range(n)[None, :, None]
    if estimator.surrogate:
        gradients, values = objective_gradients(own, adapter, estimator, rows[0], eps[0])
        if estimator.name == "gumbel":  # its value at a soft z is no bound
            with restored(adapter.buffers.values()):
                values = objective(
                    own, adapter, replace(estimator, name="st", given=()), rows[0], eps[0]
                )
        value, some = tf.reduce_mean(values), True
    else:
        step = Stepper(own, adapter, estimator, rows, M, K, shown, sparsity).step(eps)
        some = tf.math.is_finite(step.scale)  # whether any group is not short
        gradients, value = step.gradients, _bound(step, estimator)
    # θ and φ climb different surrogates, so the caller's tape gets their gradients as constants.
    linear = tf.add_n(
        [
            tf.reduce_sum(tf.stop_gradient(tf.where(some, gradients[name], 0)) * variable)
            for name, variable in adapter.trained.items()
        ]
    )
    bound = tf.stop_gradient(tf.cast(value, dtype))
    return -(bound + (linear - tf.stop_gradient(linear)) / tf.cast(n, dtype))


def _matrix(arrays: list[tf.Tensor]) -> tf.Tensor:
    """The batch's arrays side by side."""
    columns = (tf.reshape(one, [-1, one.shape[1:].num_elements()]) for one in arrays)
    return tf.concat([tf.cast(one, tf.float64) for one in columns], 1)[None]


def _bound(step: Step, estimator: Estimator) -> tf.Tensor:
    """The mean of the estimator's bound. Unlike the gradient, it counts the short groups."""
    pooled = estimator.record.pools_groups
    plain = estimator.own or estimator.learns or pooled or estimator.record.regroups
    build, options = (iwae, {}) if plain else (SURROGATES[estimator.name], estimator.options)
    M, K = step.log_w.total.shape[-2:]
    alone = LogWeights(*(tf.reshape(v, [1, -1, 1, M * K if pooled else K]) for v in step.log_w))
    values = build(alone, **options).theta
    short = tf.reshape(tf.reduce_max(step.short, -1) if pooled else step.short, [1, -1]) > 0
    lost = short & ~tf.math.is_finite(values)
    return tf.reduce_mean(tf.where(lost, tf.constant(-math.inf, values.dtype), values))


def _mode(model: Any) -> Hashable:
    switches = (getattr(one, "training", None) is True for one in find_layers(model, set()))
    return *switches, *((id(variable), trains) for _, variable, trains in find_variables(model))


def _examined(model: Any, x: Any, check: bool) -> tuple[Backend, Own]:
    symbolic = any(map(tf.is_symbolic_tensor, tf.nest.flatten(x)))
    rows = tf.nest.map_structure(_made_up, x) if symbolic else x
    backend = TfpBackend.beside(model, rows)
    data = batch_data(backend.live_batch(rows))
    with borrowed(backend, model, data, check and not symbolic) as (_, own):
        return backend, own


def _made_up(values: Any) -> tf.Tensor:
    """Rows of zeros and ones, in place of a graph's input, whose values aren't known yet."""
    if not tf.TensorShape(values.shape[1:]).is_fully_defined():
        raise UserError("x has sizes that are unknown. Call snrbench.loss once outside tf.function")
    bits = stream(0, "made-up rows").integers(2, size=(TRIAL_ROWS, *values.shape[1:]))
    return tf.as_string(bits) if values.dtype == tf.string else tf.cast(bits, values.dtype)
