"""The built-in models, written as a user would write them. core/models.py describes each.

Each is also an example, and works in any call: `snrbench.loss(Vae(784), x)`. They index only their
arrays' last axes, so that the fast path can give each parameter a first axis of replicates.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import tensorflow as tf
from tensorflow_probability.python import distributions as tfd


def _affine(inputs: tf.Tensor, weight: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    return tf.matmul(inputs, weight, transpose_b=True) + bias


class Gaussian(tf.Module):
    def __init__(self, features: int, variance: float = 2 / 3, dtype: tf.DType = tf.float32):
        self.mu, self.b = (tf.Variable(tf.zeros(features, dtype)) for _ in range(2))
        self.A, self.scale = tf.Variable(tf.eye(features, dtype=dtype) / 2), variance**0.5

    def q(self, x: tf.Tensor) -> tfd.Normal:
        return tfd.Normal(_affine(x, self.A, self.b), tf.constant(self.scale, x.dtype))

    def p_z(self, x: tf.Tensor) -> tfd.Normal:
        return tfd.Normal(self.mu, 1)

    def p_x(self, x: tf.Tensor, z: tf.Tensor) -> tfd.Normal:
        return tfd.Normal(z, 1)


class Gmm(tf.Module):
    def __init__(self, features: int = 2, components: int = 3, dtype: tf.DType = tf.float32):
        self.logits, self.b = (tf.Variable(tf.zeros(components, dtype)) for _ in range(2))
        self.means, self.A = (
            tf.Variable(tf.random.normal([components, features], dtype=dtype)) for _ in range(2)
        )

    def q(self, x: tf.Tensor) -> tfd.OneHotCategorical:
        return tfd.OneHotCategorical(_affine(x, self.A, self.b), dtype=x.dtype)

    def p_z(self, x: tf.Tensor) -> tfd.OneHotCategorical:
        return tfd.OneHotCategorical(self.logits, dtype=x.dtype)

    def p_x(self, x: tf.Tensor, z: tf.Tensor) -> tfd.Normal:
        return tfd.Normal(z @ self.means, 1)


class _Dense(tf.Module):
    def __init__(self, inputs: int, outputs: int, dtype: tf.DType):
        self.weight = tf.Variable(tf.random.normal([outputs, inputs], 0, inputs**-0.5, dtype))
        self.bias = tf.Variable(tf.zeros(outputs, dtype))

    def __call__(self, inputs: tf.Tensor) -> tf.Tensor:
        return _affine(inputs, self.weight, self.bias)


def _network(widths: Sequence[int], dtype: tf.DType, *heads: str) -> dict[str, Any]:
    """tanh layers named 0, 1, …, and then a linear head for each name in `heads`."""
    *hidden, last = pairwise(widths)
    sizes = {str(i): pair for i, pair in enumerate(hidden)} | dict.fromkeys(heads, last)
    return {name: _Dense(*pair, dtype) for name, pair in sizes.items()}


def _hidden(network: dict[str, Any], values: tf.Tensor) -> tf.Tensor:
    for name in filter(str.isdigit, network):
        values = tf.tanh(network[name](values))
    return values


def _normal(network: dict[str, Any], inputs: tf.Tensor) -> tfd.Normal:
    hidden = _hidden(network, inputs)
    return tfd.Normal(network["loc"](hidden), tf.exp(network["log_scale"](hidden)))


class Vae(tf.Module):
    def __init__(
        self,
        features: int,
        latent: int = 50,
        hidden: Sequence[int] = (200, 200),
        top_latent: int = 0,
        top_hidden: Sequence[int] = (),
        likelihood: str = "bernoulli",
        dtype: tf.DType = tf.float32,
    ):
        self.top_latent, self.binary = top_latent, likelihood == "bernoulli"
        lower, upper = [features, *hidden, latent], [latent, *top_hidden, top_latent]
        self.encoder = _network(lower, dtype, "loc", "log_scale")
        if top_latent:
            self.encoder_top = _network(upper, dtype, "loc", "log_scale")
            self.decoder_top = _network(upper[::-1], dtype, "loc", "log_scale")
        self.decoder = _network(lower[::-1], dtype, "logits" if self.binary else "loc")
        if not self.binary:
            self.decoder["log_scale"] = tf.Variable(tf.zeros(features, dtype))

    def q(self, x: tf.Tensor) -> Any:
        lower = _normal(self.encoder, x)
        return (lower, partial(_normal, self.encoder_top)) if self.top_latent else lower

    def p_z(self, x: tf.Tensor) -> Any:
        top = tfd.Normal(tf.zeros([], x.dtype), 1)
        return (partial(_normal, self.decoder_top), top) if self.top_latent else top

    def p_x(self, x: tf.Tensor, z: Any) -> tfd.Distribution:
        hidden = _hidden(self.decoder, z[0] if self.top_latent else z)
        if self.binary:
            return tfd.Bernoulli(self.decoder["logits"](hidden))
        return tfd.Normal(self.decoder["loc"](hidden), tf.exp(self.decoder["log_scale"]))


class Sbn(tf.Module):
    def __init__(self, features: int, layers: Sequence[int] = (200,), dtype: tf.DType = tf.float32):
        steps = [*pairwise([features, *layers])]
        self.encoder = [_Dense(below, above, dtype) for below, above in steps]
        self.decoder = [_Dense(above, below, dtype) for below, above in steps]
        self.prior = {"logits": tf.Variable(tf.zeros(layers[-1], dtype))}

    def q(self, x: tf.Tensor) -> Any:
        lowest, above = _given(self.encoder[0], 0, x), self.encoder[1:]
        return (lowest, *(partial(_given, one, -1) for one in above)) if above else lowest

    def p_z(self, x: tf.Tensor) -> Any:
        # Layer i's function gets all the other layers, in which layer i + 1 has the place i.
        below = [partial(_given, one, i) for i, one in enumerate(self.decoder[1:])]
        return *below, tfd.Bernoulli(self.prior["logits"])

    def p_x(self, x: tf.Tensor, z: Any) -> tfd.Bernoulli:
        return _given(self.decoder[0], 0, *(z if self.decoder[1:] else [z]))


def _given(layer: _Dense, place: int, *latents: tf.Tensor) -> tfd.Bernoulli:
    return tfd.Bernoulli(layer(latents[place]), dtype=latents[place].dtype)


class Categorical(tf.Module):
    def __init__(
        self,
        features: int,
        latent: int = 20,
        classes: int = 10,
        hidden: Sequence[int] = (200, 200),
        dtype: tf.DType = tf.float32,
    ):
        self.latent, self.classes, widths = latent, classes, [features, *hidden, latent * classes]
        self.encoder = _network(widths, dtype, "logits")
        self.decoder = _network(widths[::-1], dtype, "logits")

    def q(self, x: tf.Tensor) -> tfd.OneHotCategorical:
        logits = self.encoder["logits"](_hidden(self.encoder, x))
        return tfd.OneHotCategorical(tf.stack(tf.split(logits, self.latent, -1), -2), dtype=x.dtype)

    def p_z(self, x: tf.Tensor) -> tfd.OneHotCategorical:
        return tfd.OneHotCategorical(tf.zeros(self.classes, x.dtype), dtype=x.dtype)

    def p_x(self, x: tf.Tensor, z: tf.Tensor) -> tfd.Bernoulli:
        flat = tf.concat(tf.unstack(z, self.latent, -2), -1)
        return tfd.Bernoulli(self.decoder["logits"](_hidden(self.decoder, flat)))


MODELS = {"gaussian": Gaussian, "gmm": Gmm, "vae": Vae, "sbn": Sbn, "categorical": Categorical}
