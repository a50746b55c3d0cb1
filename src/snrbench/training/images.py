"""Samples and reconstructions of a model of images, from its `p_z` and `p_x`."""

import math
from contextlib import suppress

import numpy as np
import xarray as xr

from snrbench.backends.protocol import Backend
from snrbench.core.models import Array, Model, Parameters, diverged
from snrbench.core.streams import stream

_SHOWN, _LEAST_SIDE = 10, 8
_DIMS = "image", "image_row", "image_column"


def pictures(backend: Backend, model: Model, parameters: Parameters, x: Array, seed: int) -> Array:
    """The mean of p(x|z) [2, n, features], at a z that q draws for x and at one from the prior.

    NumPy draws the noise, so the backends make the same ones.
    """
    scorer, shape = backend.scorer(model.scored), (2, len(x), 1, 2 * model.noise_units)
    scorer.load(parameters)
    eps = stream(seed, "images").standard_normal(shape)  # the prior may take more than q does
    return scorer.pictures(backend.tensor(x), backend.tensor(eps))


def images(
    backend: Backend, model: Model, parameters: Parameters, test: Array, seed: int
) -> xr.Dataset:
    """Empty unless the points are square, at least 8 × 8, and lie in [0, 1].

    Runs with one seed share the noise. A run that diverged has blank ones, and `images` is 0.
    """
    side, x = math.isqrt(test.shape[1]), np.array(test[:_SHOWN], float)
    square = side >= _LEAST_SIDE and side**2 == test.shape[1]
    if model.synthetic or model.traits.bare or not (square and ((x >= 0) & (x <= 1)).all()):
        return xr.Dataset()
    made = {"test_image": x}
    # A Pyro program has no p_x, and a user's distribution may have no mean, or no way to sample.
    with suppress(*[Exception] * model.users_code):
        found = pictures(backend, model, parameters, x, seed)
        made |= dict(zip(("reconstructed_image", "sampled_image"), found, strict=True))
    if len(made) == 1:
        return xr.Dataset()
    failed = diverged(parameters | made)
    levels = {name: np.zeros(x.shape) if failed else 255 * v.clip(0, 1) for name, v in made.items()}
    return xr.Dataset(
        {k: (_DIMS, v.round().astype(np.int16).reshape(-1, side, side)) for k, v in levels.items()}
    ).assign(images=0 if failed else len(x))
