"""A user's TFP model: any object whose attributes hold its variables, modules or Keras layers.

It sees flat batches: a row for each sample of each point, with the points varying fastest.
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow_probability.python import distributions as tfd

from snrbench.backends.own_model import MOST_NOISE_UNITS, role_value, stored_name
from snrbench.backends.protocol import Facts
from snrbench.backends.tfp.latents import LatentSampler, centre
from snrbench.backends.tfp.runner import Runner, Work
from snrbench.backends.tfp.variables import find_variables, holds_variables
from snrbench.backends.tfp.weights import LogWeights, Tensors
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Parameters
from snrbench.plugins.calls import check_log_density, check_rows, users_code

_MARKED_ROWS = 37  # an unusual size, by which `facts` finds the tensors with a row a sample


class Inferred(NamedTuple):
    log_q: tf.Tensor  # reaches φ directly and through z
    score: tf.Tensor  # the same values, with z held fixed
    z: list[tf.Tensor]
    sampler: LatentSampler
    centres: list[tf.Tensor]


class TfpWrapped(Runner):
    """It is both the `Wrapped` that the checks question, and the model's `Runner`."""

    def __init__(
        self,
        tensor: Callable[[Array], tf.Tensor],
        model: Any,
        shape: tuple[int, ...],
        x: Array,
        kind: Any,
    ):
        self.tensor, self.model, self.shape, self.kind = tensor, model, shape, kind
        self._shapes: list[list[int]] = []
        self.runner, dtype = self, self.tensor(x).dtype
        self._check_dtype(dtype)
        self._log_joint(self.tensor(x), self.sample(x))  # Keras makes its variables on first use
        self._check_dtype(dtype)
        self.state = {name: v for name, v, _ in find_variables(model)}
        self.trained = {name: v for name, v, trains in find_variables(model) if trains}

    def _check_dtype(self, dtype: tf.DType) -> None:
        for name, variable, trains in find_variables(self.model):
            if trains and variable.dtype != dtype:
                raise UserError(
                    f"{name} is {variable.dtype.name}, but this job needs {dtype.name}. Set dtype "
                    "to match, or let the model's constructor take dtype"
                )

    def variables(self, dtype: tf.DType) -> Tensors:
        return dict(self.trained)

    def use(self, parameters: Tensors) -> None:
        for name, value in parameters.items():
            self.trained[name].assign(value)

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
        return list(tf.vectorized_map(one, (each, eps), warn=False))

    def _call(self, method: str, x: tf.Tensor, *z: Any) -> Any:
        with users_code(method, f"Its x has the shape {[x.shape[0], *self.shape]}."):
            points = tf.reshape(x, [-1, *self.shape])
            return getattr(self.model, method)(tf.cast(points, self.kind or x.dtype), *z)

    def _layers(self, x: tf.Tensor) -> list[Any]:
        found = self._call("q", x)
        self._single = not isinstance(found, tuple | list)
        return [found] if self._single else list(found)

    def _infer(self, x: tf.Tensor, eps: tf.Tensor, centres: bool = False) -> Inferred:
        """Sample q for x [n, features], from the noise eps [n, s, L]."""
        eps, layers = tf.transpose(eps, [1, 0, 2]), self._layers(x)
        if any(map(callable, layers)):
            # A layer that depends on a sample needs a row of x for each.
            x, eps = tf.tile(x, [tf.shape(eps)[0], 1]), tf.reshape(eps, [1, -1, eps.shape[-1]])
            layers = self._layers(x)
        sampler, latents, means = LatentSampler(eps, self._shapes), list[tf.Tensor](), []
        rows, log_q, score = tf.shape(eps)[0] * tf.shape(eps)[1], 0.0, 0.0
        for layer in layers:
            q = layer(*latents) if callable(layer) else layer
            if not isinstance(q, tfd.Distribution):
                raise UserError(
                    f"q must return a tfp.distributions object, or a tuple of them, not a "
                    f"{type(q).__name__}. For a mean and a scale, return Normal(mean, scale)"
                )
            if tf.executing_eagerly():
                check_rows(q.batch_shape, q.event_shape, len(x))
            held = layer(*map(tf.stop_gradient, latents)) if callable(layer) else q
            z = sampler.sample(q)
            log_q += _by_row(q.log_prob(z), rows)
            score += _by_row(held.log_prob(tf.stop_gradient(z)), rows)
            units = z.shape[2:] if z.shape[2:].is_fully_defined() else tf.unstack(tf.shape(z))[2:]
            latents.append(tf.reshape(z, [rows, *units]))
            means += [centre(q, z, x.dtype)] if centres else []
        return Inferred(log_q, score, latents, sampler, means)

    def _log_joint(self, x: tf.Tensor, z: list[tf.Tensor]) -> tf.Tensor:
        log_p = self._call("log_joint", x, z[0] if self._single else tuple(z))
        if tf.executing_eagerly():
            check_log_density(log_p.shape if tf.is_tensor(log_p) else None, len(x))
        return tf.cast(log_p, tf.float64)

    def log_weights(
        self, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor, scoring: bool = False
    ) -> LogWeights:
        x, eps = x[0], eps[0]  # the model reads its own variables, so there is one replicate
        found, rows = self._infer(x, eps), tf.tile(x, [tf.shape(eps)[1], 1])
        log_p = self._log_joint(rows, found.z)
        if not scoring:
            # Where log p is −∞ its gradient may be NaN, so the best sample is decoded in its place.
            dead, best = log_p == -math.inf, tf.argmax(log_p)

            def alive(values: tf.Tensor) -> tf.Tensor:
                mask = dead[(..., *[None] * (values.shape.rank - 1))]
                return tf.where(mask, tf.stop_gradient(tf.gather(values, best)), values)

            again = self._log_joint(alive(rows), [*map(alive, found.z)])
            log_p = tf.where(dead, tf.stop_gradient(log_p), again)
        held = found.log_q - (found.score - tf.stop_gradient(found.score))
        by_point = (
            tf.transpose(tf.reshape(values, [tf.shape(eps)[1], tf.shape(eps)[0]]))[None]
            for values in (log_p, found.log_q, held)
        )
        return LogWeights.of(*by_point)

    def posterior_means(self, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        means = tf.concat(self._infer(x[0], eps[0], centres=True).centres, -1)
        by_sample = tf.reshape(means, [tf.shape(eps)[2], tf.shape(eps)[1], -1])
        return tf.transpose(by_sample, [1, 0, 2])[None]

    def parameters(self) -> Parameters:
        return {name: np.asarray(variable.numpy()) for name, variable in self.trained.items()}

    def members(self, role: str) -> set[str]:
        value = getattr(self.model, role, None)
        value = role_value(self.model, role, type(value) if holds_variables(value) else ())
        value = list(value) if isinstance(value, Iterator) else value
        given = {id(variable) for _, variable, _ in find_variables(value)}
        return {name for name, variable in self.trained.items() if id(variable) in given}

    def load(self, weights: Path) -> None:
        from safetensors.numpy import load_file

        if weights.suffix.lower() != ".safetensors":
            raise UserError(f"a TFP model takes its weights as .safetensors, not as {weights.name}")
        values = {stored_name(name): value for name, value in load_file(weights).items()}
        if wrong := sorted((self.trained.keys() - values) | (values.keys() - self.state)):
            raise UserError(
                f"{weights.name} and the model differ in {', '.join(wrong)}. "
                f"The model has {', '.join(self.trained)}"
            )
        for name, value in values.items():
            self.state[name].assign(value.astype(self.state[name].dtype.as_numpy_dtype))

    def _trial(self, x: tf.Tensor) -> Inferred:
        # A sample's number of normals is not known yet, so each row repeats one value many times.
        eps = tf.cast(tf.linspace(-1.0, 1.0, x.shape[0]), x.dtype)[:, None, None]
        return self._infer(x, tf.tile(eps, [1, 1, MOST_NOISE_UNITS]))

    def sample(self, x: Array) -> list[Any]:
        return self._trial(self.tensor(x)).z

    def _at(self, x: Array, z: list[tf.Tensor]) -> list[tf.Tensor]:
        points, terms = self.tensor(x), []
        for i, layer in enumerate(self._layers(points)):
            terms.append(
                _by_row((layer(*z[:i]) if callable(layer) else layer).log_prob(z[i]), len(x))
            )
        return [tf.add_n(terms), self._log_joint(points, z)]

    def densities(self, x: Array, z: list[Any]) -> list[Array]:
        return [values.numpy() for values in self._at(x, z)]

    def reached(self, x: Array, z: list[Any]) -> list[set[str]]:
        with tf.GradientTape(persistent=True) as tape:
            densities = self._at(x, z)
        slopes = (tape.gradient(values, self.trained) for values in densities)
        return [{name for name, slope in one.items() if slope is not None} for one in slopes]

    def suspects(self) -> list[str]:
        return []  # a Keras layer's mode is an argument of each call

    def complaint(self, x: Array, z: list[Any]) -> str:
        return ""  # TFP validates only where the user asks, and then raises

    def facts(self, x: Array) -> Facts:
        def both(points: tf.Tensor) -> tf.Tensor:
            return self._log_joint(points, self._trial(points).z)

        points = self.tensor(x)
        spec = tf.TensorSpec([_MARKED_ROWS, x.shape[1]], points.dtype)
        graph = tf.function(both, autograph=False).get_concrete_function(spec).graph
        shapes = [output.shape for op in graph.get_operations() for output in op.outputs]
        sizes = [
            shape.num_elements() // _MARKED_ROWS
            for shape in shapes
            if shape.is_fully_defined()
            and _MARKED_ROWS in shape[:2]
            and MOST_NOISE_UNITS not in shape
        ]
        sampler = self._trial(points).sampler
        # A layer's product, bias and activation are three tensors.
        return Facts(sampler.used, max(sum(sizes) // 3, x.shape[1]), sampler.discrete)


def _by_row(log_prob: tf.Tensor, rows: tf.Tensor | int) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(tf.reshape(log_prob, [rows, -1]), 1), tf.float64)
