"""Each built-in model family, as `tfp.distributions`.

Every parameter has a leading axis of replicates, so that one backward pass gives each replicate
its own gradient.
"""

import math
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow_probability.python import distributions as tfd

from snrbench.backends.tfp.estimators.weights import Tensors
from snrbench.backends.tfp.models.latents import uniform
from snrbench.core.models import Gaussian, Gmm, Sbn, Vae

_PARTS = ("weight", "bias")


def _dense(inputs: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """inputs [r, t, I] through weight [r, O, I] and bias [r, O]."""
    if weight.shape[0] == 1:  # as in training. Plain matrices have faster kernels
        rows, matrix = (tf.squeeze(one, 0) for one in (inputs, weight))
        outputs = tf.matmul(rows, matrix, transpose_b=True)
        return tf.expand_dims(tf.nn.bias_add(outputs, tf.squeeze(bias, 0)), 0)
    return tf.matmul(inputs, weight, transpose_b=True) + bias[:, None]


def log_prob_of(distribution: tfd.Distribution, value: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.reduce_sum(distribution.log_prob(value), -1), tf.float64)


def _held(q: tfd.Normal) -> tfd.Normal:
    return tfd.Normal(tf.stop_gradient(q.loc), tf.stop_gradient(q.scale))


class Latent(NamedTuple):
    """A stochastic layer's sample, its q, and that q with φ held fixed."""

    z: tf.Tensor
    q: tfd.Distribution
    held: tfd.Distribution


class Layers:
    """A family's densities at the given parameters."""

    def __init__(self, model: Any, parameters: Tensors):
        self.model, self.parameters = model, parameters

    def infer(self, x: tf.Tensor, eps: tf.Tensor) -> list[Latent]:
        """Each stochastic layer, for x [r or 1, n, features] and eps [r, n, s, L]."""
        raise NotImplementedError

    def log_joint(self, x: tf.Tensor, latents: list[Latent]) -> tf.Tensor:
        """log p(x, z) as [r, n, s], in float64."""
        raise NotImplementedError

    def mean(self, q: tfd.Distribution) -> tf.Tensor:
        return q.mean()


class LinearGaussian(Layers):
    model: Gaussian

    def infer(self, x: tf.Tensor, eps: tf.Tensor) -> list[Latent]:
        loc = _dense(x, self.parameters["A"], self.parameters["b"])[:, :, None]
        q = tfd.Normal(loc, tf.constant(math.sqrt(self.model.variance), loc.dtype))
        return [Latent(q.loc + q.scale * eps, q, _held(q))]

    def log_joint(self, x: tf.Tensor, latents: list[Latent]) -> tf.Tensor:
        prior, z = tfd.Normal(self.parameters["mu"][:, None, None], 1), latents[0].z
        return log_prob_of(prior, z) + log_prob_of(tfd.Normal(z, 1), x[:, :, None])


class DeepModel(Layers):
    model: Vae

    def _run(self, network: str, inputs: tf.Tensor, *heads: str) -> list[tf.Tensor]:
        """Each head's output [r, n, s, O], for inputs [r or 1, n, s, I]."""

        def layer(name: str | int, values: tf.Tensor) -> tf.Tensor:
            return _dense(values, *(self.parameters[f"{network}.{name}.{part}"] for part in _PARTS))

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
        frozen = DeepModel(self.model, {k: tf.stop_gradient(v) for k, v in self.parameters.items()})
        held = frozen._normal("encoder_top", z)
        return [Latent(z, q, _held(q)), Latent(top.loc + top.scale * upper, top, held)]

    def log_joint(self, x: tf.Tensor, latents: list[Latent]) -> tf.Tensor:
        z, top = latents[0].z, latents[-1].z
        if self.model.likelihood == "bernoulli":
            likelihood = tfd.Bernoulli(*self._run("decoder", z, "logits"))
        else:
            scale = tf.exp(self.parameters["decoder.log_scale"])[:, None, None]
            likelihood = tfd.Normal(*self._run("decoder", z, "loc"), scale)
        total = log_prob_of(likelihood, x[:, :, None])
        if self.model.top_latent:
            total += log_prob_of(self._normal("decoder_top", top), z)
        return total + log_prob_of(tfd.Normal(tf.zeros([], z.dtype), 1), top)


class Mixture(Layers):
    """z is the component's index, with a last axis of one."""

    model: Gmm

    def mean(self, q: tfd.Distribution) -> tf.Tensor:
        return q.probs_parameter()[..., 0, :]

    def infer(self, x: tf.Tensor, eps: tf.Tensor) -> list[Latent]:
        logits = _dense(x, self.parameters["A"], self.parameters["b"])[:, :, None, None]
        below = tf.cumsum(tf.nn.softmax(tf.cast(logits, tf.float64)), -1)[..., :-1]
        z = tf.reduce_sum(tf.cast(below < uniform(eps)[..., None], tf.int32), -1)
        return [Latent(z, tfd.Categorical(logits), tfd.Categorical(tf.stop_gradient(logits)))]

    def log_joint(self, x: tf.Tensor, latents: list[Latent]) -> tf.Tensor:
        z, prior = latents[0].z, tfd.Categorical(self.parameters["logits"][:, None, None, None])
        mean = tf.gather(self.parameters["means"], z[..., 0], batch_dims=1)
        return log_prob_of(prior, z) + log_prob_of(tfd.Normal(mean, 1), x[:, :, None])


class BeliefNetwork(Layers):
    model: Sbn

    def _layer(self, name: str, inputs: tf.Tensor) -> tfd.Bernoulli:
        r, n, s, _ = tf.unstack(tf.shape(inputs))
        rows = tf.reshape(inputs, [r, n * s, inputs.shape[-1]])
        logits = _dense(rows, *(self.parameters[f"{name}.{part}"] for part in _PARTS))
        return tfd.Bernoulli(tf.reshape(logits, [-1, n, s, logits.shape[-1]]), dtype=logits.dtype)

    def infer(self, x: tf.Tensor, eps: tf.Tensor) -> list[Latent]:
        latents, z = [], x[:, :, None]
        for i, noise in enumerate(tf.split(eps, self.model.layers, -1)):
            q = self._layer(f"encoder.{i}", z)
            z = tf.cast(uniform(noise) < tf.cast(q.mean(), tf.float64), x.dtype)
            latents.append(Latent(z, q, q.copy(logits=tf.stop_gradient(q.logits))))
        return latents

    def log_joint(self, x: tf.Tensor, latents: list[Latent]) -> tf.Tensor:
        chain = [x[:, :, None], *(one.z for one in latents)]
        prior = tfd.Bernoulli(self.parameters["prior.logits"][:, None, None])
        terms = [
            log_prob_of(self._layer(f"decoder.{i}", chain[i + 1]), chain[i])
            for i in range(len(latents))
        ]
        return tf.add_n([*terms, log_prob_of(prior, chain[-1])])


LAYERS: dict[str, type[Layers]] = {
    "gaussian": LinearGaussian,
    "vae": DeepModel,
    "gmm": Mixture,
    "sbn": BeliefNetwork,
}
