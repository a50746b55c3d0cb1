"""Samples of `tfp.distributions` from standard normals.

A distribution that isn't known here draws its own samples, with a seed that the noise gives.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import tensorflow as tf
from tensorflow_probability.python import distributions as tfd
from tensorflow_probability.python.distributions.batch_broadcast import _BatchBroadcast
from tensorflow_probability.python.distributions.independent import _Independent
from tensorflow_probability.python.distributions.sample import _Sample
from tensorflow_probability.python.distributions.transformed_distribution import (
    _TransformedDistribution,
)

from snrbench.backends.discrete import replaced
from snrbench.backends.tfp.models.transforms import parts
from snrbench.core.models import BINARY, INDEX, ONE_HOT, SMOOTH, Kind, no_path
from snrbench.core.streams import MIXES, STEP

# TFP's public classes miss a distribution with a part that isn't a composite tensor, such as a
# RealNVP or the user's own bijector. These private ones are their parents.
_WRAPPERS = (_BatchBroadcast, _Independent, _Sample, _TransformedDistribution)
_BY_QUANTILE = (tfd.Cauchy, tfd.Exponential, tfd.Laplace, tfd.Uniform)
_CHOICES = (tfd.Categorical, tfd.OneHotCategorical)
_COUNTS = (tfd.Binomial, tfd.Geometric, tfd.Multinomial, tfd.NegativeBinomial, tfd.Poisson)

Take = Callable[[tf.TensorShape], tf.Tensor]  # normals for a batch, from the shape of an event

# How an estimator draws a discrete latent. From its log probabilities [..., classes] and a normal
# for each choice, it gives z [..., classes], and what stands for each choice's log q and its score.
Drawing = Callable[[tf.Tensor, tf.Tensor], list[tf.Tensor]]


def uniform(eps: tf.Tensor) -> tf.Tensor:
    """Normals as uniform numbers, in float64 so that none rounds to 0 or 1."""
    return tfd.Normal(tf.constant(0, tf.float64), 1).cdf(tf.cast(eps, tf.float64))


def uniforms_from(noise: tf.Tensor, count: int) -> tf.Tensor:
    """[..., count] uniform numbers in float64, by hashing each normal."""
    seed = tf.cast(tf.cast(tf.stop_gradient(noise), tf.float32), tf.float64) * 2**50
    bits = tf.cast(seed, tf.int64)[..., None] + STEP * tf.range(1, count + 1, dtype=tf.int64)

    def shifted(by: int) -> tf.Tensor:
        return tf.bitwise.bitwise_and(tf.bitwise.right_shift(bits, by), 2 ** (64 - by) - 1)

    for shift, factor in MIXES:
        bits = tf.bitwise.bitwise_xor(bits, shifted(shift)) * factor
    return (tf.cast(shifted(24), tf.float64) + 0.5) / 2**40


class LatentSampler:
    """Samples each latent from the next units of eps [s, rows, L], or [s, r, rows, L].

    A graph may not know a latent's shape. The first run is eager, and fills `shapes`.
    """

    def __init__(self, eps: tf.Tensor, shapes: list[list[int]], drawing: Drawing | None = None):
        self.eps, self.shapes, self.taken = eps, shapes, 0
        self.drawing, self.kinds = drawing, list[Kind]()
        self.of_drawing: list[tf.Tensor] = []  # its log q and score, if it drew the last latent
        self.used, self.no_path, self.own_draws = 0, "", False  # the last two are as in `Traits`
        self.latents: list[tuple[tfd.Distribution, tf.Tensor]] = []  # each q, and its sample
        self.has_rows = True  # whether the batch shape of the next latent starts with the rows

    def take(self, shape: tf.TensorShape) -> tf.Tensor:
        """The next normals, as [s, rows, ...]."""
        if self.taken == len(self.shapes):
            self.shapes.append(shape[self.has_rows * (self.eps.shape.rank - 2) :].as_list())
        units, self.taken = self.shapes[self.taken], self.taken + 1
        start, self.used = self.used, self.used + math.prod(units)
        *lead, _ = tf.unstack(tf.shape(self.eps))
        return tf.reshape(self.eps[..., start : self.used], [*lead, *units])

    def sample(self, q: tfd.Distribution) -> tf.Tensor:
        (name, classes), before, inner = _kind(q), self.used, _inner(q)
        self.of_drawing, no_path, self.no_path = [], self.no_path, ""
        if self.drawing and classes:
            logits = inner.logits_parameter()
            # A Bernoulli unit is two classes, of which the first is 1.
            logits = tf.stack([logits, tf.zeros_like(logits)], -1) if name == BINARY else logits
            shape = q.batch_shape + q.event_shape
            noise = self.take(shape[:-1] if name == ONE_HOT else shape)
            z, *terms = self.drawing(tf.maximum(tf.nn.log_softmax(logits), -1e4), noise)
            self.of_drawing = [one + tf.zeros_like(noise) for one in terms]
            z = z[..., 0] if name == BINARY else z
            z = tf.cast(tf.argmax(z, -1), q.dtype) if name == INDEX else z
        else:
            z = self._sample(q, lambda event: self.take(q.batch_shape + event))
        self.latents.append((q, z))
        self.kinds.append(Kind(name or SMOOTH * (not self.no_path), self.used - before, classes))
        self.no_path = no_path or self.no_path
        return z

    @property
    def form(self) -> tuple[str, ...]:
        """As in `Traits`."""
        return tuple(" ".join(_kinds(q)) for q, _ in self.latents)

    def _sample(self, q: tfd.Distribution, take: Take) -> tf.Tensor:
        """`take` gives the whole batch, to which an inner distribution's own may only broadcast."""
        event, kind = q.event_shape, type(q)
        if isinstance(q, _Independent):
            return self._sample(q.distribution, lambda rest: take(_added_axes(q) + rest))
        if kind is tfd.Normal:
            return q.loc + q.scale * take(event)
        if isinstance(q, tfd.MultivariateNormalLinearOperator):
            return q.mean() + q.scale.matvec(take(event))
        if kind in _BY_QUANTILE:
            edge = 2.0 ** (-23 if q.dtype == tf.float32 else -52)
            share = tf.clip_by_value(uniform(take(event)), edge, 1 - edge)
            return q.quantile(tf.cast(share, q.dtype))
        if isinstance(q, _TransformedDistribution) and (_known(q) or _fills(q.distribution, q)):
            return q.bijector.forward(self._sample(q.distribution, take))
        if isinstance(q, _BatchBroadcast) and _known(q):
            return self._sample(q.distribution, take)
        if isinstance(q, _Sample) and _known(q):
            return self._repeated(q, take)

        if pathless := q.reparameterization_type != tfd.FULLY_REPARAMETERIZED:
            discrete = kind in (tfd.Bernoulli, *_CHOICES) or isinstance(q, _COUNTS)
            self.no_path = self.no_path or no_path(kind.__name__.lstrip("_"), discrete)
        if kind is tfd.Bernoulli:
            chance = tf.cast(q.probs_parameter(), tf.float64)
            return tf.cast(uniform(take(event)) < chance, q.dtype)
        if kind in _CHOICES:
            edges = tf.cumsum(tf.cast(q.probs_parameter(), tf.float64), -1)
            above = uniform(take(tf.TensorShape([])))[..., None] * edges[..., -1:] > edges
            index = tf.reduce_sum(tf.cast(above, tf.int32), -1)
            one_hot = kind is tfd.OneHotCategorical
            return tf.cast(tf.one_hot(index, tf.shape(edges)[-1]) if one_hot else index, q.dtype)
        noise, self.own_draws = self.take(tf.TensorShape([None] * self.has_rows + [2])), True
        seed = tf.bitcast(tf.cast(noise[0, 0], tf.float32), tf.int32)
        z = q.sample(tf.shape(self.eps)[: 2 - self.has_rows], seed=seed)
        return tf.stop_gradient(z) if pathless else z

    def _repeated(self, q: _Sample, take: Take) -> tf.Tensor:
        """Its axes lie between the batch and the event. In front, the parameters broadcast."""
        added = _added_axes(q)

        def moved(values: tf.Tensor, event: tf.TensorShape, back: bool) -> tf.Tensor:
            axes, end = [*range(values.shape.rank)], values.shape.rank - event.rank
            order = axes[end - added.rank : end] + axes[: end - added.rank] + axes[end:]
            return tf.transpose(values, [*map(order.index, axes)] if back else order)

        z = self._sample(q.distribution, lambda rest: moved(take(added + rest), rest, False))
        return moved(z, q.distribution.event_shape, True)


def _kinds(q: tfd.Distribution) -> list[str]:
    """The names of q's class, and of its bijectors' and its inner distributions'."""
    bijectors = parts(q.bijector) if isinstance(q, _TransformedDistribution) else ()
    inner = _kinds(q.distribution) if isinstance(q, _WRAPPERS) else []
    return [type(one).__name__ for one in (q, *bijectors)] + inner


def _added_axes(q: tfd.Distribution) -> tf.TensorShape:
    """Those of q's event that its inner distribution's event lacks."""
    return q.event_shape[: q.event_shape.rank - q.distribution.event_shape.rank]


def _known(q: tfd.Distribution) -> bool:
    """Whether its samples can be made from our normals."""
    if isinstance(q, tfd.MultivariateNormalLinearOperator):
        return True
    if isinstance(q, _WRAPPERS):
        return _known(q.distribution)
    return type(q) in (tfd.Normal, tfd.Bernoulli, *_BY_QUANTILE, *_CHOICES)


def _fills(base: tfd.Distribution, q: tfd.Distribution) -> bool:
    """Whether the base has all of q's rows. If not, every row would get the same sample."""
    return bool(base.batch_shape.as_list() == q.batch_shape.as_list())


def unit_kl(q: tfd.Distribution, z: tf.Tensor, prior: tfd.Distribution, alone: bool) -> tf.Tensor:
    """log q − log p of each unit of z [1, rows, ...], or its mean if that has a formula.

    The formula needs the latent to be `alone`. A flow mixes its units, which count as one.
    """

    def of_units(one: tfd.Distribution) -> tfd.Distribution:
        while isinstance(one, _Independent):
            one = one.distribution
        normal = isinstance(one, tfd.MultivariateNormalLinearOperator)
        return tfd.Normal(one.mean(), one.stddev()) if normal else one

    q, prior = of_units(q), of_units(prior)
    terms = q.log_prob(z), prior.log_prob(z)
    axes = min(one.shape.rank for one in terms)
    of_q, of_p = (tf.reduce_sum(one, [*range(axes, one.shape.rank)]) for one in terms)
    gap = of_q - of_p
    if alone and terms[0].shape.is_compatible_with(terms[1].shape):
        with suppress(NotImplementedError):
            gap = tf.broadcast_to(tfd.kl_divergence(q, prior), tf.shape(gap))
    return tf.cast(tf.reshape(gap, [tf.shape(z)[1], -1]), tf.float64)


def _inner(q: tfd.Distribution) -> tfd.Distribution:
    return _inner(q.distribution) if isinstance(q, _Independent | _BatchBroadcast) else q


def _kind(q: tfd.Distribution) -> tuple[str, int]:
    """A discrete latent's name and its classes, as in `Kind`."""
    if (kind := type(q := _inner(q))) in _CHOICES:
        return ONE_HOT if kind is tfd.OneHotCategorical else INDEX, q.logits_parameter().shape[-1]
    return (BINARY, 2) if kind is tfd.Bernoulli else ("", 0)


def usual_prior(q: tfd.Distribution, dtype: tf.DType) -> tfd.Distribution:
    name, classes = _kind(q)
    if not classes:
        return tfd.Normal(tf.zeros([], dtype), 1)
    return type(_inner(q))(tf.zeros([] if name == BINARY else [classes], dtype), dtype=q.dtype)


def linear_one_hots() -> AbstractContextManager[None]:
    """TFP's own density stops the gradient at z, which would hide a relaxed z from the prior."""

    def log_prob(self: tfd.OneHotCategorical, value: tf.Tensor) -> tf.Tensor:
        log_chances = tf.maximum(tf.nn.log_softmax(self.logits_parameter()), -1e4)
        return tf.reduce_sum(tf.cast(value, log_chances.dtype) * log_chances, -1)

    return replaced(tfd.OneHotCategorical, "_log_prob", log_prob)


def centre(q: tfd.Distribution, z: tf.Tensor, dtype: tf.DType, has_rows: bool) -> tf.Tensor:
    """q's mean as [s, rows, units], or the samples z where there is no formula for it."""
    while isinstance(q, _Independent):
        q = q.distribution
    s, rows = tf.shape(z)[0], tf.shape(z)[1]
    try:
        mean = q.probs_parameter() if isinstance(q, tfd.Categorical) else q.mean()
    except NotImplementedError:
        return tf.cast(tf.reshape(z, [s, rows, -1]), dtype)
    return tf.tile(
        tf.reshape(mean, [1, rows if has_rows else 1, -1]), [s, 1 if has_rows else rows, 1]
    )
