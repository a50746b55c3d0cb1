"""What the sampler, the trainer and the scorer ask of a model, built-in or the user's."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any, Protocol, TypeAlias

import tensorflow as tf

from snrbench.backends.tfp.estimators.weights import Tensors, Terms
from snrbench.backends.tfp.models.built_in import LAYERS, log_prob_of
from snrbench.core.models import Model, Parameters

Work: TypeAlias = Callable[[Tensors, tf.Tensor, tf.Tensor], list[tf.Tensor]]


class Runner(Protocol):
    """x is [r or 1, n, features] and eps [r, n, s, L]. `parameters` are those of `replicate`."""

    has_fast_path: bool = False  # it needs parameters with an axis of replicates

    def variables(self, dtype: tf.DType) -> Tensors:
        """The variables to assign parameters to. A user's model has one set, for all callers."""

    def use(self, parameters: Tensors) -> None:
        """Called before `over_replicates`, outside any graph."""

    def constrain(self) -> None:
        """Apply the variables' constraints, after their values have changed."""

    def over_replicates(
        self, work: Work, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor
    ) -> list[tf.Tensor]:
        """`work(parameters, x, eps)`, so that each replicate gets a gradient of its own."""

    def log_terms(
        self, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor, scoring: bool = False
    ) -> Terms:
        """For `scoring`, no gradient is needed."""

    def posterior_means(self, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor: ...


class BuiltIn:
    has_fast_path = True

    def __init__(self, model: Model):
        self.model, self.layers = model, partial(LAYERS[model.family], model)

    def variables(self, dtype: tf.DType) -> Tensors:
        return {k: tf.Variable(tf.zeros(shape, dtype)) for k, shape in self.model.shapes.items()}

    def use(self, parameters: Tensors) -> None:
        pass

    def constrain(self) -> None:
        pass

    def over_replicates(
        self, work: Work, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor
    ) -> list[tf.Tensor]:
        return work(replicate(parameters, tf.shape(eps)[0]), x, eps)

    def log_terms(
        self, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor, scoring: bool = False
    ) -> Terms:
        layers = self.layers(parameters)
        latents = layers.infer(x, eps)
        entering = [one._replace(z=tf.identity(one.z)) for one in latents]
        return Terms(
            layers.log_joint(x, entering),
            tf.add_n([log_prob_of(one.q, one.z) for one in latents]),
            tf.add_n([log_prob_of(one.held, one.z) for one in latents]),
            *([one.z for one in each] for each in (latents, entering)),
        )

    def posterior_means(self, parameters: Tensors, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        layers, zeros = self.layers(parameters), tf.zeros_like(eps[..., :1])
        return tf.concat([layers.mean(one.q) + zeros for one in layers.infer(x, eps)], -1)


RUNNERS: dict[str, Callable[[Any], Runner]] = {
    **dict.fromkeys(LAYERS, BuiltIn),
    "own": attrgetter("runner"),
}


def runner_of(model: Model) -> Runner:
    return RUNNERS[model.family](model)


def assign(variables: Tensors, values: Parameters) -> None:
    """Values from the other backend may have buffers that this one's model lacks."""
    for name in variables.keys() & values.keys():
        variables[name].assign(values[name].astype(variables[name].dtype.as_numpy_dtype))


def replicate(parameters: Tensors, r: tf.Tensor | int) -> Tensors:
    """The parameters, with a leading axis of r replicates."""
    if isinstance(r, int) and r == 1:
        return {name: tf.expand_dims(value, 0) for name, value in parameters.items()}
    return {name: tf.broadcast_to(value, [r, *value.shape]) for name, value in parameters.items()}


def input_specs(model: Model, dtype: tf.DType) -> list[tf.TensorSpec]:
    """The signature of x and eps, with open sizes so that a short last block is not retraced."""
    return [
        tf.TensorSpec([None, None, model.features], dtype),
        tf.TensorSpec([None, None, None, model.noise_units], dtype),
    ]
