"""The models, as `tfp.distributions`.

Every parameter has a leading axis of replicates, so that one backward pass gives each replicate
its own gradient.
"""

import math
from typing import NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from snrbench.architectures import Architecture, Gaussian, Vae

Weights: TypeAlias = dict[str, tf.Tensor]


class LogWeights(NamedTuple):
    """Two tensors with the same values, log p(x, z) − log q(z|x), and different gradients."""

    total: tf.Tensor
    path: tf.Tensor  # reaches φ only through z


def _dense(inputs: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """inputs [r, t, I] through weight [r, O, I] and bias [r, O]."""
    return tf.matmul(inputs, weight, transpose_b=True) + bias[:, None]


class LinearGaussian:
    def __init__(self, model: Gaussian, weights: Weights):
        self.variance, self.weights = model.variance, weights

    def encode(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        loc = _dense(x, self.weights["A"], self.weights["b"])
        return loc, tf.fill(tf.shape(loc), tf.constant(math.sqrt(self.variance), loc.dtype))

    def log_joint(self, x: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        prior = tfd.Normal(self.weights["mu"][:, None, None], 1)
        return tf.reduce_sum(prior.log_prob(z) + tfd.Normal(z, 1).log_prob(x[:, :, None]), -1)


class BernoulliVae:
    def __init__(self, model: Vae, weights: Weights):
        self.model, self.weights = model, weights

    def _layer(self, name: str, inputs: tf.Tensor) -> tf.Tensor:
        return _dense(inputs, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _trunk(self, network: str, inputs: tf.Tensor) -> tf.Tensor:
        for i in range(len(self.model.hidden)):
            inputs = tf.tanh(self._layer(f"{network}.{i}", inputs))
        return inputs

    def encode(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        hidden = self._trunk("encoder", x)
        return self._layer("encoder.loc", hidden), tf.exp(self._layer("encoder.log_scale", hidden))

    def log_joint(self, x: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        r, n, s, _ = tf.unstack(tf.shape(z))
        hidden = self._trunk("decoder", tf.reshape(z, [r, n * s, self.model.latent]))
        logits = tf.reshape(self._layer("decoder.logits", hidden), [r, n, s, self.model.features])
        likelihood = tfd.Bernoulli(logits=logits).log_prob(x[:, :, None])
        prior = tfd.Normal(tf.zeros([], z.dtype), 1).log_prob(z)
        return tf.reduce_sum(prior, -1) + tf.reduce_sum(likelihood, -1)


def log_weights(model: Architecture, weights: Weights, x: tf.Tensor, eps: tf.Tensor) -> LogWeights:
    """log w [r, n, s] in float64, for x [n, features] and eps [r, n, s, L]."""
    densities = (
        LinearGaussian(model, weights)
        if isinstance(model, Gaussian)
        else BernoulliVae(model, weights)
    )
    loc, scale = (value[:, :, None] for value in densities.encode(x[None]))
    z = loc + scale * eps
    log_joint = tf.cast(densities.log_joint(x[None], z), tf.float64)

    def against(q: tfd.Distribution) -> tf.Tensor:
        return log_joint - tf.cast(tf.reduce_sum(q.log_prob(z), -1), tf.float64)

    return LogWeights(
        total=against(tfd.Normal(loc, scale)),
        path=against(tfd.Normal(tf.stop_gradient(loc), tf.stop_gradient(scale))),
    )


def replicate(parameters: Weights, r: tf.Tensor | int) -> Weights:
    return {name: tf.broadcast_to(value, [r, *value.shape]) for name, value in parameters.items()}


def input_specs(model: Architecture, dtype: tf.DType) -> list[tf.TensorSpec]:
    """The signature of x and eps, with open sizes so that a short last block is not retraced."""
    features = model.latent if isinstance(model, Gaussian) else model.features
    return [
        tf.TensorSpec([None, features], dtype),
        tf.TensorSpec([None, None, None, model.latent], dtype),
    ]
