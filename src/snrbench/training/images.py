"""Samples and reconstructions of a built-in model of images.

They take a few small matrix products, so NumPy makes them, alike for both backends. A user's model
gives densities only, and no way to draw an x.
"""

import math

import numpy as np
import xarray as xr
from numpy.random import Generator
from scipy.special import expit

from snrbench.core.models import Array, Model, Parameters, Sbn, Vae, diverged
from snrbench.core.streams import stream

_SHOWN, _LEAST_SIDE = 10, 8
_DIMS = "image", "image_row", "image_column"


def _linear(parameters: Parameters, name: str, inputs: Array) -> Array:
    return np.asarray(inputs @ parameters[f"{name}.weight"].T + parameters[f"{name}.bias"])


def _hidden(parameters: Parameters, name: str, inputs: Array) -> Array:
    depth = 0
    while f"{name}.{depth}.weight" in parameters:
        inputs, depth = np.tanh(_linear(parameters, f"{name}.{depth}", inputs)), depth + 1
    return inputs


def _normal(parameters: Parameters, name: str, inputs: Array, random: Generator) -> Array:
    hidden = _hidden(parameters, name, inputs)
    loc, log_scale = (_linear(parameters, f"{name}.{h}", hidden) for h in ("loc", "log_scale"))
    return np.asarray(random.normal(loc, np.exp(log_scale)))


def _binary(logits: Array, random: Generator) -> Array:
    return np.asarray(random.random(logits.shape) < expit(logits), float)


def encoded(model: Vae | Sbn, parameters: Parameters, x: Array, random: Generator) -> Array:
    """A sample from q of the layer next to x, for each point of x [n, features]."""
    if isinstance(model, Sbn):
        return _binary(_linear(parameters, "encoder.0", x), random)
    return _normal(parameters, "encoder", x, random)


def from_prior(model: Vae | Sbn, parameters: Parameters, count: int, random: Generator) -> Array:
    """Samples from the generative model of the layer next to x."""
    if isinstance(model, Sbn):
        z = _binary(np.tile(parameters["prior.logits"], (count, 1)), random)
        for i in range(len(model.layers) - 1, 0, -1):
            z = _binary(_linear(parameters, f"decoder.{i}", z), random)
        return z
    z = random.standard_normal((count, model.top_latent or model.latent))
    return _normal(parameters, "decoder_top", z, random) if model.top_latent else z


def decoded(model: Vae | Sbn, parameters: Parameters, z: Array) -> Array:
    """The mean of p(x|z)."""
    if isinstance(model, Sbn):
        return np.asarray(expit(_linear(parameters, "decoder.0", z)))
    hidden = _hidden(parameters, "decoder", z)
    if model.likelihood == "bernoulli":
        return np.asarray(expit(_linear(parameters, "decoder.logits", hidden)))
    return _linear(parameters, "decoder.loc", hidden)


def images(model: Model, parameters: Parameters, test: Array, seed: int) -> xr.Dataset:
    """Empty unless the points are square, at least 8 × 8, and lie in [0, 1].

    Runs with one seed share the noise. A run that diverged has blank ones, and `images` is 0.
    """
    side, x = math.isqrt(test.shape[1]), test[:_SHOWN].astype(float)
    square = side >= _LEAST_SIDE and side**2 == test.shape[1]
    if not (isinstance(model, Vae | Sbn) and square and ((x >= 0) & (x <= 1)).all()):
        return xr.Dataset()
    with np.errstate(all="ignore"):
        drawn = from_prior(model, parameters, len(x), stream(seed, "sampled images"))
        inferred = encoded(model, parameters, x, stream(seed, "reconstructed images"))
        made = {
            "test_image": x,
            "reconstructed_image": decoded(model, parameters, inferred),
            "sampled_image": decoded(model, parameters, drawn),
        }
    failed = diverged(parameters | made)
    levels = {name: np.zeros(x.shape) if failed else 255 * v.clip(0, 1) for name, v in made.items()}
    return xr.Dataset(
        {k: (_DIMS, v.round().astype(np.int16).reshape(-1, side, side)) for k, v in levels.items()}
    ).assign(images=0 if failed else len(x))
