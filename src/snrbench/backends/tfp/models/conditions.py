"""What `checks/conditions.py` asks about a `tfp.distributions` q."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import tensorflow as tf
from tensorflow_probability.python import distributions as tfd
from tensorflow_probability.python.distributions import independent

from snrbench.backends.checks.inspector import Change
from snrbench.backends.tfp.models.transforms import is_transformed, parts
from snrbench.core.models import Array


def support_edges(q: tfd.Distribution, z: tf.Tensor) -> list[Array]:
    """TFP describes a support by a bijector onto it, which sends ±∞ to the edges."""
    if isinstance(q, independent._Independent):
        return support_edges(q.distribution, z)
    if isinstance(q, tfd.MixtureSameFamily):
        return support_edges(
            q.components_distribution, q.components_distribution.sample(seed=(0, 0))
        )
    with suppress(Exception):  # a q need not have one, and a bijector may refuse ∞
        if onto := q.experimental_default_event_space_bijector():
            far = tf.fill(onto.inverse_event_shape_tensor(tf.shape(z)), tf.cast(math.inf, z.dtype))
            return [np.sort([onto(-far), onto(far)], 0)]
    return []


def changes(q: tfd.Distribution, z: tf.Tensor) -> Iterator[Change]:
    """z is q's sample [1, rows, ...]."""
    if isinstance(q, independent._Independent):
        yield from changes(q.distribution, z)
    elif is_transformed(q):
        for bijector in parts(q.bijector):
            z = bijector.inverse(z)  # from its cache
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(x := tf.identity(z))
                y = bijector.forward(x)
            if (units := x.shape[2:].num_elements()) != y.shape[2:].num_elements():
                continue
            # A bijector may have written each of the two, and each is used somewhere.
            for claimed in (
                bijector.forward_log_det_jacobian(x, event_ndims=x.shape.rank - 2),
                -bijector.inverse_log_det_jacobian(y, event_ndims=y.shape.rank - 2),
            ):
                by_row = np.broadcast_to(claimed, x.shape[:2]).ravel()
                yield Change(type(bijector).__name__, by_row, units, partial(_pulled, tape, x, y))
        yield from changes(q.distribution, z)


def _pulled(tape: tf.GradientTape, x: tf.Tensor, y: tf.Tensor, direction: Array) -> Array:
    slope = tf.zeros_like(y) + direction.reshape(y.shape[2:])
    return np.asarray(tape.gradient(y, x, slope, "zero"), float).reshape(-1, len(direction))
