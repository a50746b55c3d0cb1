"""q's density at a fixed z, for a transformed q.

`log_prob` finds a sample's origin in the bijector's cache, which `tf.stop_gradient(z)` misses. It
then inverts the bijector, but a flow may have no inverse, and a tanh that has rounded to 1 has
lost it.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tensorflow as tf
from tensorflow_probability.python import distributions as tfd
from tensorflow_probability.python.bijectors import chain
from tensorflow_probability.python.distributions import independent, transformed_distribution

from snrbench.core.errors import UserError

# The public classes miss a distribution whose bijector is the user's own.
_TRANSFORMED = transformed_distribution._TransformedDistribution
_WIDEST_JACOBIAN = 256  # each of a flow's units takes one more pass through it


def held_log_prob(q: tfd.Distribution, held: tfd.Distribution, z: tf.Tensor) -> list[tf.Tensor]:
    """The terms of log held(z), each [s, rows, ...]. z is a sample of q, and `held` is q with the
    earlier latents held fixed.
    """
    return [*_terms(q, held, z, tf.stop_gradient(z))]


def is_transformed(q: Any) -> bool:
    """Whether its density is that of a continuous base, carried through a true bijection."""
    return bool(
        getattr(type(q), "_log_prob", None) is _TRANSFORMED._log_prob
        and q.bijector._is_injective
        and q.reparameterization_type == tfd.FULLY_REPARAMETERIZED
    )


def _terms(q: Any, held: Any, z: tf.Tensor, y: tf.Tensor) -> Iterator[tf.Tensor]:
    if isinstance(q, independent._Independent):
        yield from _terms(q.distribution, held.distribution, z, y)
    elif is_transformed(q):
        for cached, bijector in zip(parts(q.bijector), parts(held.bijector), strict=True):
            z = cached.inverse(z)
            y = _inverse(bijector, y, tf.stop_gradient(z))
            growth = bijector.forward_log_det_jacobian(y, event_ndims=y.shape.rank - 2)
            yield tf.zeros(tf.shape(y)[:2], y.dtype) - growth
        yield from _terms(q.distribution, held.distribution, z, y)
    else:
        yield held.log_prob(y)


def parts(bijector: Any) -> Iterator[Any]:
    """From the one that acts last."""
    if isinstance(bijector, chain._Chain):
        for one in bijector.bijectors:
            yield from parts(one)
    else:
        yield bijector


def _inverse(bijector: Any, y: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """The inverse at y, whose value is known to be x.

    Only its first derivatives are needed, and x + J⁻¹(y − T(x)) has those, where J = ∂T/∂x.
    """
    if axes := bijector.forward_min_event_ndims:
        with suppress(NotImplementedError):
            return bijector.inverse(y)
    event = x.shape[x.shape.rank - axes :].as_list()
    if (units := math.prod(event)) > _WIDEST_JACOBIAN:
        raise UserError(f"{type(bijector).__name__} has no inverse, and is too wide to solve for")
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(x)
        again = bijector.forward(x)
    directions = tf.unstack(tf.reshape(tf.eye(units, dtype=x.dtype), [units, *event]))
    rows = [tape.gradient(again, x, one + tf.zeros_like(x)) for one in directions]
    gap = y - again
    gap -= tf.stop_gradient(gap)
    if not event:  # a slope that has rounded to zero is that of a saturated tanh or sigmoid
        return x + gap / tf.stop_gradient(tf.where(rows[0] == 0, tf.ones_like(x), rows[0]))
    jacobian = tf.stop_gradient(tf.stack([tf.reshape(row, [-1, units]) for row in rows], 1))
    return x + tf.reshape(tf.linalg.solve(jacobian, tf.reshape(gap, [-1, units, 1])), tf.shape(x))


def stand_in_log_prob(q: tfd.Distribution, z: tf.Tensor) -> tf.Tensor:
    """log q(z). For a transformed q it is a value [rows, ...] that depends on just as much.

    That is the density of a fixed point near the origin of q's samples, plus its image. The
    checks ask only whether such a value changes, and this one needs no inverse.
    """
    while isinstance(q, independent._Independent):
        q = q.distribution
    if not is_transformed(q):
        return q.log_prob(z)
    rows, bijectors = tf.shape(z)[0], list[Any]()
    while is_transformed(q):
        q, bijectors = q.distribution, [q.bijector, *bijectors]
    shape, to_support = tf.shape(z), q.experimental_default_event_space_bijector()
    for bijector in [*bijectors[::-1], to_support]:
        shape = bijector.inverse_event_shape_tensor(shape)
    point = to_support(tf.fill(shape, tf.cast(0.1, q.dtype)))
    terms = [q.log_prob(point)]
    for bijector in bijectors:
        point = bijector.forward(point)
    return tf.concat([tf.reshape(term, [rows, -1]) for term in (*terms, point)], 1)
