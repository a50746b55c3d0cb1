"""`snrbench.loss` on a caller's TFP model, under the caller's `GradientTape` or `tf.function`."""

from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from snrbench.backends.given import Given, batch_data
from snrbench.backends.live import Known, modes_of
from snrbench.backends.own_model import TRIAL_ROWS, borrowed
from snrbench.backends.tfp.backend import TfpBackend
from snrbench.backends.tfp.estimators import SURROGATES, iwae
from snrbench.backends.tfp.gradients import Step, step_gradients
from snrbench.backends.tfp.own_runner import OwnRunner
from snrbench.backends.tfp.variables import find_layers, find_variables
from snrbench.backends.tfp.weights import LogWeights
from snrbench.core.batches import count_rows, map_arrays, named_arrays
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.streams import stream


@dataclass
class _LiveRunner(OwnRunner):
    """Its x holds the numbers of rows, so that the batch keeps its dtypes."""

    held: Any = None

    def batch(self, x: tf.Tensor) -> Any:
        return map_arrays(lambda _, values: tf.gather(values, x[:, 0]), self.held)


@tf.autograph.experimental.do_not_convert
def loss(model: Any, x: Any, estimator: Given, M: int, K: int) -> tf.Tensor:
    modes = modes_of(model)
    if (known := modes.get(_mode(model))) is None:
        # Graphs and tapes belong to a thread. `init_scope` would pause the check's own tapes too.
        with ThreadPoolExecutor(1) as outside:
            known = outside.submit(_examined, model, x, check=not modes).result()
        modes[_mode(model)] = known  # Keras may only now have made its variables
    x = known.backend.live_batch(x)
    n = count_rows(x) or tf.shape(next(iter(named_arrays(x).values())))[0]
    with tf.init_scope():
        chosen, facts = known.estimator(estimator, M, K), known.facts
    shown = _matrix(x, n) if chosen.learns else None
    if shown is not None:
        with tf.init_scope():
            chosen = known.learning(chosen, M, K, shown.shape[-1])
    runner = _LiveRunner(**vars(known.more) | {"model": model}, held=x)
    dtype = next(iter(runner.trained.values())).dtype
    eps = tf.random.normal([1, n, M * K, facts.noise_units], dtype=dtype)
    rows = tf.range(n)[None, :, None]
    step = step_gradients(
        lambda: runner.log_terms({}, rows, eps), facts, runner.trained, chosen, M, K, shown
    )
    # θ and φ climb different surrogates, so the caller's tape gets their gradients as constants.
    linear = tf.add_n(
        [
            tf.reduce_sum(tf.stop_gradient(step.gradients[name]) * variable)
            for name, variable in runner.trained.items()
        ]
    )
    bound = tf.stop_gradient(tf.cast(_bound(step, chosen), dtype))
    return -(bound + (linear - tf.stop_gradient(linear)) / tf.cast(n, dtype))


def _matrix(batch: Any, n: Any) -> tf.Tensor:
    arrays = named_arrays(batch).values() or [tf.zeros([1, 1])]
    columns = (tf.reshape(one, [n, one.shape[1:].num_elements()]) for one in arrays)
    return tf.concat([tf.cast(one, tf.float64) for one in columns], 1)[None]


def _bound(step: Step, estimator: Estimator) -> tf.Tensor:
    """The mean of the estimator's bound over the groups that aren't short."""
    plain = estimator.own or estimator.learns
    build, options = (iwae, {}) if plain else (SURROGATES[estimator.name], estimator.options)
    if estimator.record.pools_groups:
        values = build(step.log_w).theta
        return (
            tf.reduce_mean(
                tf.where(tf.math.is_nan(values) & (step.scale > 1), 0 * step.scale, values)
            )
            * step.scale
        )
    alone = LogWeights(*(tf.reshape(v, [1, -1, 1, v.shape[-1]]) for v in step.log_w))
    kept = 1 - tf.reshape(step.short, [1, -1])
    return tf.reduce_mean(tf.math.multiply_no_nan(build(alone, **options).theta, kept)) * step.scale


def _mode(model: Any) -> Hashable:
    switches = (getattr(one, "training", None) is True for one in find_layers(model, set()))
    return *switches, *((id(variable), trains) for _, variable, trains in find_variables(model))


def _examined(model: Any, x: Any, check: bool) -> Known:
    symbolic = any(map(tf.is_symbolic_tensor, tf.nest.flatten(x)))
    rows = tf.nest.map_structure(_made_up, x) if symbolic else x
    backend = TfpBackend.beside(model, rows)
    data = batch_data(backend.live_batch(rows))
    with borrowed(backend, model, data, check and not symbolic) as (_, own):
        return Known(backend, own, replace(own.runner, model=None))


def _made_up(values: Any) -> tf.Tensor:
    """Rows of zeros and ones, in place of a graph's input, whose values aren't known yet."""
    if not tf.TensorShape(values.shape[1:]).is_fully_defined():
        raise UserError("x has sizes that are unknown. Call snrbench.loss once outside tf.function")
    bits = stream(0, "made-up rows").integers(2, size=(TRIAL_ROWS, *values.shape[1:]))
    return tf.cast(np.asarray(bits), values.dtype)
