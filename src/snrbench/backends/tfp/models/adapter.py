"""Running a user's TFP model: any object whose attributes hold its variables or Keras layers.

It sees flat batches: a row for each sample of each point, with the points varying fastest. Where
that would change its batch statistics, log_joint sees one sample at a time.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow_probability.python import distributions as tfd

from snrbench.backends.tfp.estimators.weights import Tensors, Terms
from snrbench.backends.tfp.models.latents import LatentSampler, centre
from snrbench.backends.tfp.models.runner import Runner, Work
from snrbench.backends.tfp.models.transforms import held_log_prob
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.core.models import Traits
from snrbench.plugins.calls import check_log_density, check_rows, users_code


class Inferred(NamedTuple):
    log_q: tf.Tensor  # reaches φ directly and through z
    score: tf.Tensor  # the same values, with z held fixed
    z: list[tf.Tensor]
    single: bool  # whether q is one distribution, not a tuple
    sampler: LatentSampler
    centres: list[tf.Tensor]


@dataclass
class OwnRunner(Runner):
    model: Any
    layout: Layout
    trained: Tensors = field(default_factory=dict)
    buffers: Tensors = field(default_factory=dict)
    constraints: list[tuple[tf.Variable, Any]] = field(default_factory=list)
    seeds: list[tf.Variable] = field(default_factory=list)  # of Keras's random layers
    evaluating: list[Any] = field(default_factory=list)  # whose `training` is off during a call
    traits: Traits = field(default_factory=Traits)
    shapes: list[list[int]] = field(default_factory=list)  # as for `LatentSampler`

    def variables(self, dtype: tf.DType) -> Tensors:
        return self.trained | self.buffers

    def use(self, parameters: Tensors) -> None:
        for name, value in parameters.items():
            self.trained[name].assign(value)

    def constrain(self) -> None:
        for variable, constraint in self.constraints:
            variable.assign(constraint(variable))

    def over_replicates(
        self, work: Work, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor
    ) -> list[tf.Tensor]:
        # The variables have no axis of replicates, so the whole pass is mapped over those.
        def one(inputs: tuple[tf.Tensor, tf.Tensor]) -> list[tf.Tensor]:
            return [values[0] for values in work(self.trained, inputs[0][None], inputs[1][None])]

        each = tf.broadcast_to(x, [tf.shape(eps)[0], tf.shape(x)[1], x.shape[-1]])
        if tf.executing_eagerly():  # vectorized_map would compile even then
            rows = map(one, zip(each, eps, strict=True))
            return [tf.stack(parts) for parts in zip(*rows, strict=True)]
        if self.traits.random or self.buffers:  # vectorized_map can't assign to a variable
            specs = [tf.TensorSpec(v.shape[1:], v.dtype) for v in (each, eps)]
            graph = tf.function(one, autograph=False).get_concrete_function(tuple(specs))
            dtypes = [values.dtype for values in graph.structured_outputs]
            return list(
                tf.map_fn(graph, (each, eps), parallel_iterations=1, fn_output_signature=dtypes)
            )
        return list(tf.vectorized_map(one, (each, eps), warn=False))

    @contextmanager
    def _mode(self) -> Iterator[None]:
        for one in self.evaluating:
            one.training = False
        try:
            yield
        finally:
            for one in self.evaluating:
                one.training = True

    def batch(self, x: tf.Tensor) -> Any:
        return self.layout.unpack(x, tf.reshape, tf.cast, tf.gather)

    def _call(self, method: str, x: tf.Tensor, *z: Any) -> Any:
        with users_code(method, self.layout), self._mode():
            batch = [self.batch(x)] if self.layout.fields else []
            return getattr(self.model, method)(*batch, *z)

    def layers(self, x: tf.Tensor) -> tuple[list[Any], bool]:
        """q's distributions or functions, and whether there is just one."""
        found = self._call("q", x)
        return (list(found), False) if isinstance(found, tuple | list) else ([found], True)

    def reseed(self, eps: tf.Tensor) -> None:
        """Seed Keras's random layers from the noise, so that a result repeats."""
        bits = tf.bitcast(tf.cast(tf.reshape(eps, [-1])[0], tf.float32), tf.int32) % 2**30
        for i, state in enumerate(self.seeds):
            state.assign(tf.cast(tf.stack([bits, i * 2**20]), state.dtype))

    def infer(self, x: tf.Tensor, eps: tf.Tensor, score: bool, centres: bool = False) -> Inferred:
        """Sample q for x [n, features], from the noise eps [n, s, L]."""
        eps, (layers, single) = tf.transpose(eps, [1, 0, 2]), self.layers(x)
        if any(map(callable, layers)):
            if self.traits.random_q or self.traits.batch_q:
                raise UserError(
                    "in TFP, a q with a layer that is a function can't have dropout or batch "
                    "statistics. Turn those off, or write the model in PyTorch"
                )
            # A layer that depends on a sample needs a row of x for each.
            x, eps = tf.tile(x, [tf.shape(eps)[0], 1]), tf.reshape(eps, [1, -1, eps.shape[-1]])
            layers, _ = self.layers(x)
        sampler, latents, means = LatentSampler(eps, self.shapes), list[tf.Tensor](), []
        rows, log_q, fixed = tf.shape(eps)[0] * tf.shape(eps)[1], 0.0, 0.0
        for layer in layers:
            q = layer(*latents) if callable(layer) else layer
            if not isinstance(q, tfd.Distribution):
                raise UserError(
                    f"q must return a tfp.distributions object, or a tuple of them, not a "
                    f"{type(q).__name__}. For a mean and a scale, return Normal(mean, scale)"
                )
            sampler.has_rows = bool(self.layout.fields) or callable(layer)
            if tf.executing_eagerly() and sampler.has_rows:
                check_rows(q.batch_shape, q.event_shape, len(x))
            z = sampler.sample(q)
            log_q += by_row(q.log_prob(z), rows)
            if score:
                held = layer(*map(tf.stop_gradient, latents)) if callable(layer) else q
                fixed += sum(by_row(term, rows) for term in held_log_prob(q, held, z))
            units = z.shape[2:] if z.shape[2:].is_fully_defined() else tf.unstack(tf.shape(z))[2:]
            latents.append(tf.reshape(z, [rows, *units]))
            means += [centre(q, z, x.dtype, sampler.has_rows)] if centres else []
        fixed = fixed if score else tf.stop_gradient(log_q)
        return Inferred(log_q, fixed, latents, single, sampler, means)

    def log_joint(self, x: tf.Tensor, z: list[tf.Tensor], single: bool) -> tf.Tensor:
        log_p = self._call("log_joint", x, z[0] if single else tuple(z))
        if tf.executing_eagerly():
            check_log_density(log_p.shape if tf.is_tensor(log_p) else None, len(x))
        return tf.cast(log_p, tf.float64)

    def log_terms(
        self, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor, scoring: bool = False
    ) -> Terms:
        x, eps = x[0], eps[0]  # the model reads its own variables, so there is one replicate
        self.reseed(eps)
        found = self.infer(x, eps, score=not (scoring or self.traits.no_score))
        n, s = tf.shape(eps)[0], tf.shape(eps)[1]
        z, found = found.z, found._replace(z=[*map(tf.identity, found.z)])
        if self.traits.batch_p:
            by_sample = [tf.reshape(one, [s, n, *one.shape[1:]]) for one in found.z]
            log_p = tf.map_fn(
                lambda sample: self.log_joint(x, sample, found.single),
                by_sample,
                parallel_iterations=1,
                fn_output_signature=tf.float64,
            )
            log_p = tf.reshape(log_p, [-1])
        else:
            rows = tf.tile(x, [s, 1])
            log_p = self.log_joint(rows, found.z, found.single)
            if not scoring and not self.traits.random_p:
                log_p = self._without_dead(log_p, rows, found)
        held = found.log_q - (found.score - tf.stop_gradient(found.score))
        by_point = (tf.transpose(tf.reshape(v, [s, n]))[None] for v in (log_p, found.log_q, held))
        return Terms._make([*by_point, z, found.z])

    def _without_dead(self, log_p: tf.Tensor, rows: tf.Tensor, found: Inferred) -> tf.Tensor:
        """Where log p is −∞ its gradient may be NaN, so the best sample is decoded in its place."""
        dead, best = log_p == -math.inf, tf.argmax(log_p)

        def alive(values: tf.Tensor) -> tf.Tensor:
            mask = dead[(..., *[None] * (values.shape.rank - 1))]
            return tf.where(mask, tf.stop_gradient(tf.gather(values, best)), values)

        again = self.log_joint(alive(rows), [*map(alive, found.z)], found.single)
        return tf.where(dead, tf.stop_gradient(log_p), again)

    def posterior_means(self, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        self.reseed(eps)
        means = tf.concat(self.infer(x[0], eps[0], score=False, centres=True).centres, -1)
        by_sample = tf.reshape(means, [tf.shape(eps)[2], tf.shape(eps)[1], -1])
        return tf.transpose(by_sample, [1, 0, 2])[None]


def by_row(log_prob: tf.Tensor, rows: tf.Tensor | int) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(tf.reshape(log_prob, [rows, -1]), 1), tf.float64)
