"""Samples of `tfp.distributions` from standard normals.

A distribution that isn't known here draws its own samples, with a seed that the noise gives.
"""

import math

import tensorflow as tf
from tensorflow_probability.python import distributions as tfd

_BY_QUANTILE = (tfd.Cauchy, tfd.Exponential, tfd.Laplace, tfd.Uniform)


def uniform(eps: tf.Tensor) -> tf.Tensor:
    """Normals as uniform numbers, in float64 so that none rounds to 0 or 1."""
    return tfd.Normal(tf.constant(0, tf.float64), 1).cdf(tf.cast(eps, tf.float64))


class LatentSampler:
    """Samples each latent from the next units of eps [s, rows, L], and notes if any is discrete.

    A graph may not know a latent's shape. The first run is eager, and fills `shapes`.
    """

    def __init__(self, eps: tf.Tensor, shapes: list[list[int]]):
        self.eps, self.shapes, self.taken = eps, shapes, 0
        self.used, self.discrete = 0, False
        self.has_rows = True  # whether the batch shape of the next latent starts with the rows

    def take(self, shape: tf.TensorShape) -> tf.Tensor:
        """The next normals, as [s, rows, ...]."""
        if self.taken == len(self.shapes):
            self.shapes.append(shape[int(self.has_rows) :].as_list())
        units, self.taken = self.shapes[self.taken], self.taken + 1
        start, self.used = self.used, self.used + math.prod(units)
        s, rows, _ = tf.unstack(tf.shape(self.eps))
        return tf.reshape(self.eps[..., start : self.used], [s, rows, *units])

    def sample(self, q: tfd.Distribution) -> tf.Tensor:
        shape, kind = q.batch_shape + q.event_shape, type(q)
        if isinstance(q, tfd.Independent):
            return self.sample(q.distribution)
        if kind is tfd.Normal:
            return q.loc + q.scale * self.take(shape)
        if isinstance(q, tfd.MultivariateNormalLinearOperator):
            return q.mean() + q.scale.matvec(self.take(shape))
        if kind in _BY_QUANTILE:
            edge = 2.0 ** (-23 if q.dtype == tf.float32 else -52)
            share = tf.clip_by_value(uniform(self.take(shape)), edge, 1 - edge)
            return q.quantile(tf.cast(share, q.dtype))
        if isinstance(q, tfd.TransformedDistribution) and _fills(q.distribution, q):
            return q.bijector.forward(self.sample(q.distribution))

        discrete = q.reparameterization_type != tfd.FULLY_REPARAMETERIZED
        self.discrete |= discrete
        if kind is tfd.Bernoulli:
            chance = tf.cast(q.probs_parameter(), tf.float64)
            return tf.cast(uniform(self.take(shape)) < chance, q.dtype)
        if kind in (tfd.Categorical, tfd.OneHotCategorical):
            edges = tf.cumsum(tf.cast(q.probs_parameter(), tf.float64), -1)
            above = uniform(self.take(q.batch_shape))[..., None] * edges[..., -1:] > edges
            index = tf.reduce_sum(tf.cast(above, tf.int32), -1)
            one_hot = kind is tfd.OneHotCategorical
            return tf.cast(tf.one_hot(index, tf.shape(edges)[-1]) if one_hot else index, q.dtype)
        noise = self.take(tf.TensorShape([None] * self.has_rows + [2]))
        seed = tf.bitcast(tf.cast(noise[0, 0], tf.float32), tf.int32)
        z = q.sample(tf.shape(self.eps)[: 2 - self.has_rows], seed=seed)
        return tf.stop_gradient(z) if discrete else z


def _fills(base: tfd.Distribution, q: tfd.Distribution) -> bool:
    """Whether the base has all of q's rows. If not, every row would get the same sample."""
    return bool(base.batch_shape.as_list() == q.batch_shape.as_list())


def centre(q: tfd.Distribution, z: tf.Tensor, dtype: tf.DType, has_rows: bool) -> tf.Tensor:
    """q's mean as [s, rows, units], or the samples z where there is no formula for it."""
    while isinstance(q, tfd.Independent):
        q = q.distribution
    s, rows = tf.shape(z)[0], tf.shape(z)[1]
    try:
        mean = q.probs_parameter() if isinstance(q, tfd.Categorical) else q.mean()
    except NotImplementedError:
        return tf.cast(tf.reshape(z, [s, rows, -1]), dtype)
    return tf.tile(
        tf.reshape(mean, [1, rows if has_rows else 1, -1]), [s, 1 if has_rows else rows, 1]
    )
