"""The estimators that draw discrete latents in a way of their own. Each is an objective.

Each is given `run` and the noise [n, S, L], and gives a value for each point. `run` takes noise and
a `Drawing`, and gives the ELBO's term and the score for each sample [n, S].
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow_probability.python import distributions as tfd
from tensorflow_probability.python import math as tfm

from snrbench.backends.discrete import all_states
from snrbench.backends.tfp.models.adapter import Adapter
from snrbench.backends.tfp.models.latents import Drawing, linear_one_hots, uniform, uniforms_from
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model

held = tf.stop_gradient


class Run(NamedTuple):
    model: Model
    adapter: Adapter
    x: tf.Tensor
    kl_weight: Any

    def __call__(self, eps: tf.Tensor, drawing: Drawing, closed: bool = False) -> list[tf.Tensor]:
        """With `closed`, the KL of a lone latent is in closed form, if the prior is known."""
        closed &= len(self.model.kinds) == 1 and not self.model.traits.no_prior
        weight = tf.cast(self.kl_weight, tf.float64) if closed else self.kl_weight
        with linear_one_hots():
            found = self.adapter.weigh(self.x[None], eps[None], False, weight, drawing)
            terms = found.log_weights.total[0]
            if closed and found.likelihood is not None:
                kl = tf.reduce_sum(self.adapter.unit_kl(self.x, eps[None, :, :1]), 1, True)
                terms = found.likelihood[0] - weight * kl
        return [terms, found.score[0]]


OBJECTIVES: dict[str, Callable[..., tf.Tensor]] = {}


def entry(objective: Any) -> Any:
    OBJECTIVES[objective.__name__] = objective
    return objective


def objective(
    model: Model, adapter: Adapter, estimator: Estimator, x: tf.Tensor, eps: tf.Tensor
) -> tf.Tensor:
    run = Run(model, adapter, x, estimator.kl_weight)
    return OBJECTIVES[estimator.name](run, eps, **estimator.options)


def _relaxed(run: Run, eps: tf.Tensor, z_of: Callable[..., tf.Tensor]) -> tf.Tensor:
    """`z_of` takes the log probabilities, the usual sample and its noise."""

    def drawing(a: tf.Tensor, noise: tf.Tensor) -> list[tf.Tensor]:
        edges = tf.cumsum(tf.cast(tf.exp(held(a)), tf.float64), -1)
        passed = tf.reduce_sum(
            tf.cast(uniform(noise)[..., None] * edges[..., -1:] > edges, "int32"), -1
        )
        hard = tf.one_hot(passed, a.shape[-1], dtype=a.dtype)
        return [z_of(a, hard, noise), -tfd.Categorical(a).entropy(), tf.zeros_like(noise)]

    return tf.reduce_mean(run(eps, drawing, closed=True)[0], 1)


def _through(hard: tf.Tensor, soft: tf.Tensor) -> tf.Tensor:
    return hard + (soft - held(soft))


def _concrete(a: tf.Tensor, hard: tf.Tensor, noise: tf.Tensor, tau: float) -> tf.Tensor:
    """From Gumbel noise given that the usual sample wins: the others are truncated at the top."""
    gumbels = -tf.math.log(-tf.math.log(uniforms_from(noise, a.shape[-1])))
    logits, wins = tf.cast(a, tf.float64), hard > 0
    top = tf.reduce_sum(tf.where(wins, gumbels, tf.zeros_like(gumbels)), -1, True)
    perturbed = tf.where(wins, top, -tfm.log_add_exp(-top, -gumbels - logits))
    return tf.cast(tf.nn.softmax((logits + held(perturbed - logits)) / tau), a.dtype)


@entry
def st(run: Run, eps: tf.Tensor) -> tf.Tensor:
    return _relaxed(run, eps, lambda a, hard, _: _through(hard, tf.nn.softmax(a)))


@entry
def gumbel(run: Run, eps: tf.Tensor, tau: float) -> tf.Tensor:
    return _relaxed(run, eps, partial(_concrete, tau=tau))


@entry
def gumbel_st(run: Run, eps: tf.Tensor, tau: float) -> tf.Tensor:
    return _relaxed(run, eps, lambda a, hard, noise: _through(hard, _concrete(a, hard, noise, tau)))


@entry
def reinmax(run: Run, eps: tf.Tensor, tau: float) -> tf.Tensor:
    def z_of(a: tf.Tensor, hard: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        """Heun's rule: a softmax whose value is half way to the sample."""
        middle = tf.math.log((hard + tf.nn.softmax(a / tau)) / 2 + 1e-30)
        return _through(hard, 2 * tf.nn.softmax(held(middle - a) + a) - tf.nn.softmax(a) / 2)

    return _relaxed(run, eps, z_of)


def _opposed(run: Run, u: tf.Tensor, gain: Callable[[tf.Tensor], tf.Tensor]) -> list[tf.Tensor]:
    """A unit takes its rarer value where u is under that one's chance r.

    Its score is the usual one, times the `gain` at r.
    """

    def drawing(a: tf.Tensor, own: tf.Tensor) -> list[tf.Tensor]:
        rare = tf.exp(tf.cast(tf.reduce_min(held(a), -1), tf.float64))
        first = (tf.cast(own, tf.float64) < rare) == (tf.exp(a[..., 0]) < 0.5)
        z = tf.one_hot(1 - tf.cast(first, tf.int32), 2, dtype=a.dtype)
        log_q = tf.reduce_sum(z * a, -1)
        return [z, held(log_q), tf.cast(gain(rare), a.dtype) * (log_q - held(log_q))]

    return run(u, drawing)


@entry
def disarm(run: Run, eps: tf.Tensor) -> tf.Tensor:
    """With an odd number of samples, the last one is in no pair and serves θ alone."""
    sizes = [pairs := eps.shape[1] // 2, pairs, eps.shape[1] % 2]
    first, _, last = tf.split(eps, sizes, 1)
    u = tf.cast(uniform(tf.concat([first, -first, last], 1)), eps.dtype)
    terms, scores = _opposed(run, u, lambda rare: 1 - rare)
    (f, g, _), (of_f, of_g, _) = (tf.split(one, sizes, 1) for one in (held(terms), scores))
    return tf.reduce_mean(terms, 1) + tf.reduce_mean((f - g) * (of_f - of_g), 1) / 2


@entry
def arms(run: Run, eps: tf.Tensor) -> tf.Tensor:
    """The leave-one-out gradient, over one less the correlation of two samples."""
    n, logs = eps.shape[1], tfd.Normal(np.float64(0), 1).log_cdf(tf.cast(eps, tf.float64))

    def gain(r: tf.Tensor) -> tf.Tensor:
        both = tf.maximum(2 * r ** (1 / (n - 1)) - 1, 0) ** (n - 1)
        return 1 / (1 - tf.math.divide_no_nan(both - r**2, r * (1 - r)))

    u = tf.cast((1 - logs / tf.reduce_sum(logs, 1, True)) ** (n - 1), eps.dtype)
    terms, scores = _opposed(run, u, gain)
    others = (tf.reduce_sum(terms, 1, True) - terms) / (n - 1)
    return tf.reduce_mean(terms + held(terms - others) * scores, 1)


@entry
def exact(run: Run, eps: tf.Tensor) -> tf.Tensor:
    """A choice reads its class where its noise would be. Any smooth latents keep their samples."""

    def drawing(a: tf.Tensor, index: tf.Tensor) -> list[tf.Tensor]:
        z = tf.one_hot(tf.cast(index, tf.int32), a.shape[-1], dtype=a.dtype)
        return [z, *[tf.reduce_sum(z * a, -1)] * 2]

    states = all_states(run.model.kinds)
    samples = tf.unstack(eps, axis=1)[: None if (states < 0).any() else 1]
    each = [tf.where(states < 0, one[:, None], tf.constant(states, eps.dtype)) for one in samples]
    terms, log_q = run(tf.concat(each, 1), drawing)
    return tf.reduce_sum(tf.math.multiply_no_nan(terms, tf.exp(log_q)), 1) / len(samples)
