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

_PARTS = ("weight", "bias")


class LogWeights(NamedTuple):
    """Two tensors with the same values, log p(x, z) − log q(z|x), and different gradients."""

    total: tf.Tensor
    path: tf.Tensor  # reaches φ only through z


def _dense(inputs: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """inputs [r, t, I] through weight [r, O, I] and bias [r, O]."""
    return tf.matmul(inputs, weight, transpose_b=True) + bias[:, None]


def _log_prob(distribution: tfd.Distribution, value: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(distribution.log_prob(value), -1), tf.float64)


def _held(q: tfd.Normal) -> tfd.Normal:
    return tfd.Normal(tf.stop_gradient(q.loc), tf.stop_gradient(q.scale))


class Latent(NamedTuple):
    """A stochastic layer's sample, its q, and that q with φ held fixed."""

    z: tf.Tensor
    q: tfd.Normal
    held: tfd.Normal


class LinearGaussian:
    def __init__(self, model: Gaussian, weights: Weights):
        self.variance, self.weights = model.variance, weights

    def infer(self, x: tf.Tensor, eps: tf.Tensor) -> list[Latent]:
        loc = _dense(x, self.weights["A"], self.weights["b"])[:, :, None]
        q = tfd.Normal(loc, tf.constant(math.sqrt(self.variance), loc.dtype))
        return [Latent(q.loc + q.scale * eps, q, _held(q))]

    def log_joint(self, x: tf.Tensor, latents: list[Latent]) -> tf.Tensor:
        prior, z = tfd.Normal(self.weights["mu"][:, None, None], 1), latents[0].z
        return _log_prob(prior, z) + _log_prob(tfd.Normal(z, 1), x[:, :, None])


class DeepModel:
    def __init__(self, model: Vae, weights: Weights):
        self.model, self.weights = model, weights

    def _run(self, network: str, inputs: tf.Tensor, *heads: str) -> list[tf.Tensor]:
        """Each head's output [r, n, s, O], for inputs [r or 1, n, s, I]."""

        def layer(name: str | int, values: tf.Tensor) -> tf.Tensor:
            return _dense(values, *(self.weights[f"{network}.{name}.{part}"] for part in _PARTS))

        r, n, s, _ = tf.unstack(tf.shape(inputs))
        hidden = tf.reshape(inputs, [r, n * s, inputs.shape[-1]])
        for i in range(len(self.model.top_hidden if "top" in network else self.model.hidden)):
            hidden = tf.tanh(layer(i, hidden))
        outputs = [layer(head, hidden) for head in heads]
        return [tf.reshape(output, [-1, n, s, output.shape[-1]]) for output in outputs]

    def _normal(self, network: str, inputs: tf.Tensor) -> tfd.Normal:
        loc, log_scale = self._run(network, inputs, "loc", "log_scale")
        return tfd.Normal(loc, tf.exp(log_scale))

    def infer(self, x: tf.Tensor, eps: tf.Tensor) -> list[Latent]:
        q = self._normal("encoder", x[:, :, None])
        if not self.model.top_latent:
            return [Latent(q.loc + q.scale * eps, q, _held(q))]
        lower, upper = tf.split(eps, [self.model.latent, self.model.top_latent], -1)
        z = q.loc + q.scale * lower
        top = self._normal("encoder_top", z)
        # Hold the weights, not the outputs: q(z₂|z₁) also moves with φ through z₁, and that is part
        # of the path. Without it, dreg is biased.
        frozen = DeepModel(self.model, {k: tf.stop_gradient(v) for k, v in self.weights.items()})
        held = frozen._normal("encoder_top", z)
        return [Latent(z, q, _held(q)), Latent(top.loc + top.scale * upper, top, held)]

    def log_joint(self, x: tf.Tensor, latents: list[Latent]) -> tf.Tensor:
        z, top = latents[0].z, latents[-1].z
        if self.model.likelihood == "bernoulli":
            likelihood = tfd.Bernoulli(*self._run("decoder", z, "logits"))
        else:
            scale = tf.exp(self.weights["decoder.log_scale"])[:, None, None]
            likelihood = tfd.Normal(*self._run("decoder", z, "loc"), scale)
        total = _log_prob(likelihood, x[:, :, None])
        if self.model.top_latent:
            total += _log_prob(self._normal("decoder_top", top), z)
        return total + _log_prob(tfd.Normal(tf.zeros([], z.dtype), 1), top)


def _densities(model: Architecture, weights: Weights) -> LinearGaussian | DeepModel:
    return (
        LinearGaussian(model, weights) if isinstance(model, Gaussian) else DeepModel(model, weights)
    )


def log_weights(model: Architecture, weights: Weights, x: tf.Tensor, eps: tf.Tensor) -> LogWeights:
    """log w [r, n, s] in float64, for x [r or 1, n, features] and eps [r, n, s, L]."""
    densities = _densities(model, weights)
    latents = densities.infer(x, eps)
    log_joint = densities.log_joint(x, latents)
    return LogWeights(
        total=log_joint - tf.add_n([_log_prob(one.q, one.z) for one in latents]),
        path=log_joint - tf.add_n([_log_prob(one.held, one.z) for one in latents]),
    )


def posterior_means(
    model: Architecture, weights: Weights, x: tf.Tensor, eps: tf.Tensor
) -> tf.Tensor:
    latents = _densities(model, weights).infer(x, eps)
    return tf.concat([tf.broadcast_to(one.q.loc, tf.shape(one.z)) for one in latents], -1)


def replicate(parameters: Weights, r: tf.Tensor | int) -> Weights:
    return {name: tf.broadcast_to(value, [r, *value.shape]) for name, value in parameters.items()}


def input_specs(model: Architecture, dtype: tf.DType) -> list[tf.TensorSpec]:
    """The signature of x and eps, with open sizes so that a short last block is not retraced."""
    return [
        tf.TensorSpec([None, None, model.features], dtype),
        tf.TensorSpec([None, None, None, model.noise_units], dtype),
    ]
