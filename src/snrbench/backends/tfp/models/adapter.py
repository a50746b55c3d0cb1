"""How a TFP model runs: from a batch and noise to the log weights and their parts.

A model is any object whose attributes hold its variables or Keras layers. It sees flat batches: a
row for each sample of each point, with the points varying fastest. Where that would change its
batch statistics, it sees one sample at a time.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import tensorflow as tf
from tensorflow_probability.python import distributions as tfd

from snrbench.backends.live import require_form
from snrbench.backends.own_model import built_in
from snrbench.backends.tfp.models.built_in import MODELS
from snrbench.backends.tfp.models.latents import Drawing, LatentSampler, centre, unit_kl
from snrbench.backends.tfp.models.transforms import held_log_prob
from snrbench.backends.tfp.models.variables import Tensors, find_variables
from snrbench.core.batches import Layout, map_arrays
from snrbench.core.errors import UserError
from snrbench.core.estimators import is_weighted
from snrbench.core.models import Model, Traits
from snrbench.plugins.calls import (
    check_log_density,
    check_rows,
    has_log_joint,
    priors_of,
    users_code,
)


class LogWeights(NamedTuple):
    """In the forms that the surrogates differentiate."""

    total: tf.Tensor  # log p(x, z) − log q(z|x)
    path: tf.Tensor  # the same values, reaching φ only through z
    score: tf.Tensor  # zero, with the gradient of log q at fixed z. It has no KL weight

    def grouped(self, M: int, K: int) -> "LogWeights":
        """From [r, n, M·K] to [r, n, M, K]."""
        r, n, _ = tf.unstack(tf.shape(self.total))
        return LogWeights(*(tf.reshape(value, [r, n, M, K]) for value in self))


class Terms(NamedTuple):
    """The parts of the log weights. Each density is [r, n, s], in float64."""

    z: list[tf.Tensor]
    entering: list[tf.Tensor]  # copies of z that only log p reads
    kl_weight: Any  # which log q has, and so has the prior in log_joint
    log_q: tf.Tensor
    score: tf.Tensor  # as in `LogWeights`
    log_joint: tf.Tensor
    likelihood: tf.Tensor | None = None  # log p(x|z) and log p(z), if the model gives them apart
    prior: tf.Tensor | None = None

    @property
    def log_weights(self) -> LogWeights:
        total = self.log_joint - self.log_q
        return LogWeights(total, total + scaled(self.score, self.kl_weight), self.score)


class Inferred(NamedTuple):
    log_q: tf.Tensor  # reaches φ directly and through z
    score: tf.Tensor  # the same values, with z held fixed
    z: list[tf.Tensor]
    single: bool  # whether q is one distribution, not a tuple
    sampler: LatentSampler
    centres: list[tf.Tensor]


@dataclass
class Adapter:
    """It runs the model on its own variables, to which a job assigns its values."""

    model: Any
    layout: Layout
    trained: Tensors = field(default_factory=dict)
    buffers: Tensors = field(default_factory=dict)
    constraints: list[tuple[tf.Variable, Any]] = field(default_factory=list)
    seeds: list[tf.Variable] = field(default_factory=list)  # of Keras's random layers
    evaluating: list[Any] = field(default_factory=list)  # whose `training` is off during a call
    traits: Traits = field(default_factory=Traits)
    shapes: list[list[int]] = field(default_factory=list)  # as for `LatentSampler`
    # A caller's own batch, in a list. It keeps its dtypes, and x then holds numbers of its rows.
    live: list[Any] = field(default_factory=list)
    built_in: bool = False  # its log p is never −∞, and q's functions read only the latents
    replicated: bool = False  # its parameters and rows have a first axis of replicates
    members: tuple[str, ...] = ()  # those of p_z and p_x to use, even if there is a log_joint
    bare: bool = False  # as in `Traits`, as the last run showed

    def weigh(
        self,
        x: tf.Tensor,
        eps: tf.Tensor,
        scoring: bool = False,
        kl_weight: Any = 1,
        drawing: Drawing | None = None,
    ) -> Terms:
        """For x [r, n, features] and eps [r, n, s, L], where r is 1 unless it is `replicated`.

        For `scoring`, no gradient is needed. With a `drawing`, the score sums what that gives.
        """
        _, n, s, _ = tf.unstack(tf.shape(eps))
        x, eps = (x, eps) if self.replicated else (x[0], eps[0])
        self.reseed(eps)
        q = self.infer(x, eps, not (scoring or drawing or self.traits.no_score), drawing=drawing)
        z, apart = [*map(tf.identity, q.z)], is_weighted(kl_weight) or not has_log_joint(self.model)
        log_p = partial(self.log_p, single=q.single, apart=apart)
        if self.traits.batch_p:
            terms = tf.map_fn(
                lambda sample: log_p(x, sample),
                [tf.reshape(one, [s, n, *one.shape[1:]]) for one in z],
                parallel_iterations=1,
                fn_output_signature=[tf.float64] * (1 + apart),
            )
        else:
            terms = log_p(rows := _tiled(x, s), z)
            if not (scoring or self.traits.random_p or self.built_in):
                terms = _without_dead(log_p, terms, rows, z)
        joint = terms[0] + scaled(terms[1], kl_weight) if apart else terms[0]
        score = q.score if drawing else q.score - tf.stop_gradient(q.score)
        densities = scaled(q.log_q, kl_weight), score, joint, *(terms if apart else ())
        by_point = (tf.transpose(tf.reshape(one, [-1, s, n]), [0, 2, 1]) for one in densities)
        return Terms(q.z, z, kl_weight, *by_point)

    def infer(
        self,
        x: tf.Tensor,
        eps: tf.Tensor,
        score: bool,
        centres: bool = False,
        drawing: Drawing | None = None,
    ) -> Inferred:
        """Sample q for x [n, features], from the noise eps [n, s, L]."""
        eps = tf.transpose(eps, [2, 0, 1, 3] if self.replicated else [1, 0, 2])
        (layers, single), flat = self.layers(x), self._as_rows(eps)[None]
        if any(map(callable, layers)) and not self.built_in:
            if self.traits.random_q or self.traits.batch_q:
                raise UserError(
                    "in TFP, a q with a layer that is a function can't have dropout or batch "
                    "statistics. Turn those off, or write the model in PyTorch"
                )
            # A layer that depends on a sample needs a row of x for each.
            (layers, _), eps = self.layers(x := _tiled(x, tf.shape(eps)[0])), flat
        sampler, latents, means = LatentSampler(eps, self.shapes, drawing), list[tf.Tensor](), []
        log_q, fixed, axes = 0.0, 0.0, 2 + self.replicated
        for layer in layers:
            q = layer(*latents) if callable(layer) else layer
            if not isinstance(q, tfd.Distribution):
                raise UserError(
                    f"q must return a tfp.distributions object, or a tuple of them, not a "
                    f"{type(q).__name__}. For a mean and a scale, return Normal(mean, scale)"
                )
            sampler.eps = flat if callable(layer) else eps
            sampler.has_rows = bool(self.layout.fields) or callable(layer)
            if tf.executing_eagerly() and sampler.has_rows and not self.built_in:
                check_rows(q.batch_shape, q.event_shape, len(x))
            z = sampler.sample(q)
            density, *drawn = sampler.of_drawing or [q.log_prob(z)]
            log_q += self._as_rows(by_row(density, axes))
            fixed += sum(self._as_rows(by_row(one, axes)) for one in drawn)
            if score:
                held = layer(*map(tf.stop_gradient, latents)) if callable(layer) else q
                fixed += self._as_rows(sum(by_row(one, axes) for one in held_log_prob(q, held, z)))
            latents.append(self._as_rows(z))
            means += [centre(q, z, x.dtype, sampler.has_rows)] if centres else []
        if self.live:  # a caller's model may have changed since it was checked
            require_form(self.traits, sampler.form)
        fixed = fixed if score or drawing else tf.stop_gradient(log_q)
        return Inferred(log_q, fixed, latents, single, sampler, means)

    def log_p(
        self, x: tf.Tensor, z: list[tf.Tensor], single: bool, apart: bool = False
    ) -> list[tf.Tensor]:
        """The likelihood and the prior, or a log_joint alone unless it is taken `apart`.

        x has a row for each of z's.
        """
        method = "log_joint" if has_log_joint(self.model) and "p_x" not in self.members else "p_x"
        batch = self._batch_of(x)
        found, axes = self._call(method, batch, z[0] if single else tuple(z)), 1 + self.replicated
        self.bare = not (method == "p_x" and isinstance(found, tfd.Distribution))
        if not self.bare:
            with users_code(method, self.layout):
                found = by_row(found.log_prob(batch), axes)
        if tf.executing_eagerly() and not self.replicated:
            check_log_density(method, found.shape if tf.is_tensor(found) else None, len(x))
        found = tf.cast(found, tf.float64)
        if method == "log_joint" and not (apart or self.members):
            return [found]
        with users_code("p_z", self.layout):
            pairs = zip(priors_of(self._call("p_z", batch), z), z, strict=True)
            prior = tf.add_n([by_row(p.log_prob(value), axes) for p, value in pairs])
        inside = tf.where(prior == -math.inf, tf.zeros_like(prior), prior)
        return [found if method == "p_x" else found - inside, prior]

    def layers(self, x: tf.Tensor) -> tuple[list[Any], bool]:
        """q's distributions or functions, and whether there is just one."""
        found = self._call("q", self._batch_of(x))
        return (list(found), False) if isinstance(found, tuple | list) else ([found], True)

    def _batch_of(self, x: tf.Tensor) -> Any:
        if self.live:
            return map_arrays(lambda _, values: tf.gather(values, x[:, 0]), self.live[0])
        return x if self.built_in else self.layout.unpack(x, tf.reshape, tf.cast, tf.gather)

    def _call(self, method: str, batch: Any, *z: Any) -> Any:
        with users_code(method, self.layout), self._mode():
            return getattr(self.model, method)(*([batch] if self.layout.fields else []), *z)

    @contextmanager
    def _mode(self) -> Iterator[None]:
        for one in self.evaluating:
            one.training = False
        try:
            yield
        finally:
            for one in self.evaluating:
                one.training = True

    def _as_rows(self, values: tf.Tensor) -> tf.Tensor:
        """From [s, n, ...] to [s·n, ...], or from [s, r, n, ...] to [r, s·n, ...]."""
        if self.replicated:
            values = tf.transpose(values, [1, 0, *range(2, values.shape.rank)])
        pairs = zip(values.shape, tf.unstack(tf.shape(values)), strict=True)
        sizes, r = [size if known is None else known for known, size in pairs], self.replicated
        return tf.reshape(values, [*sizes[:r], sizes[r] * sizes[r + 1], *sizes[r + 2 :]])

    def posterior_means(self, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        self.reseed(eps)
        _, n, s, _ = tf.unstack(tf.shape(eps))
        means = self.infer(x[0], eps[0], score=False, centres=True).centres
        by_sample = tf.concat([tf.reshape(one, [s, n, -1]) for one in means], -1)
        return tf.transpose(by_sample, [1, 0, 2])[None]

    def unit_kl(self, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        """As in `Scorer`."""
        q = self.infer(x, eps[0], score=False)
        priors = priors_of(self._call("p_z", self._batch_of(x)), q.z)
        pairs = zip(q.sampler.latents, priors, strict=True)
        return tf.concat([unit_kl(*latent, prior, len(q.z) == 1) for latent, prior in pairs], 1)

    def pictures(self, x: tf.Tensor, eps: tf.Tensor) -> tf.Tensor:
        """As in `Scorer`."""
        batch, q = self._batch_of(x), self.infer(x, eps[0], score=False)
        p_z, z = self._call("p_z", batch), list(q.z)
        # The latents' order is not known. On the same noise, each sweep settles one more of them.
        for _ in z:
            sampler = LatentSampler(tf.transpose(eps[1], [1, 0, 2]), [])
            for i, like in enumerate(q.z):
                prior = priors_of(p_z, z)[i]
                rows = like.shape[: like.shape.rank - prior.event_shape.rank]
                z[i] = tf.cast(sampler.sample(tfd.BatchBroadcast(prior, rows))[0], like.dtype)
        found = (self._call("p_x", batch, one[0] if q.single else tuple(one)) for one in (q.z, z))
        return tf.stack([tf.reshape(one.mean(), x.shape) for one in found])

    def reseed(self, eps: tf.Tensor) -> None:
        """Seed Keras's random layers from the noise, so that a result repeats."""
        bits = tf.bitcast(tf.cast(tf.reshape(eps, [-1])[0], tf.float32), tf.int32) % 2**30
        for i, state in enumerate(self.seeds):
            state.assign(tf.cast(tf.stack([bits, i * 2**20]), state.dtype))

    def constrain(self) -> None:
        """Apply the variables' constraints, after their values have changed."""
        for variable, constraint in self.constraints:
            variable.assign(constraint(variable))

    def released(self) -> Self:
        """Without the model, so that remembering this doesn't keep it alive."""
        return replace(self, model=None)


def adapter_of(model: Model, dtype: tf.DType) -> Adapter:
    """A built-in model gets new variables. A user's has one set, for all callers."""
    if model.adapter:
        return model.adapter
    made = built_in(MODELS, model, dtype=dtype)
    trained = {name: variable for name, variable, _ in find_variables(made)}
    return Adapter(made, Layout.flat(model.features), trained, built_in=True)


def by_row(log_prob: tf.Tensor, axes: int) -> tf.Tensor:
    """Summed over all but its first `axes`."""
    return tf.cast(tf.reduce_sum(log_prob, [*range(axes, log_prob.shape.rank)]), tf.float64)


def scaled(density: tf.Tensor, kl_weight: Any) -> tf.Tensor:
    """A sample outside a support has no weight, even where the KL has none."""
    if not is_weighted(kl_weight):
        return density
    return tf.where(density == -math.inf, density, kl_weight * density)


def _without_dead(
    log_p: Callable[..., list[tf.Tensor]], terms: list[tf.Tensor], x: tf.Tensor, z: list[tf.Tensor]
) -> list[tf.Tensor]:
    """Where log p is −∞ its gradient may be NaN, so the best sample is decoded in its place."""
    total = tf.add_n(terms)
    dead, best = total == -math.inf, tf.argmax(total)

    def alive(values: tf.Tensor) -> tf.Tensor:
        mask = dead[(..., *[None] * (values.shape.rank - 1))]
        return tf.where(mask, tf.stop_gradient(tf.gather(values, best)), values)

    again = log_p(alive(x), [*map(alive, z)])
    return [tf.where(dead, tf.stop_gradient(a), b) for a, b in zip(terms, again, strict=True)]


def _tiled(x: tf.Tensor, samples: tf.Tensor) -> tf.Tensor:
    return tf.tile(x, [1] * (x.shape.rank - 2) + [samples, 1])


def input_specs(model: Model, dtype: tf.DType) -> list[tf.TensorSpec]:
    """The signature of x and eps, with open sizes so that a short last block is not retraced."""
    return [
        tf.TensorSpec([None, None, model.features], dtype),
        tf.TensorSpec([None, None, None, model.noise_units], dtype),
    ]
