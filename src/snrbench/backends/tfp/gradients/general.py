"""Building an estimator's surrogate, and differentiating it."""

import math
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from snrbench.backends.tfp.estimators.built_in import SURROGATES, Surrogate, iwae
from snrbench.backends.tfp.estimators.own import own_coefficients
from snrbench.backends.tfp.estimators.weights import weighted
from snrbench.backends.tfp.models.adapter import LogWeights, Terms
from snrbench.backends.tfp.models.variables import Tensors
from snrbench.core.estimators import Estimator, is_weighted
from snrbench.core.models import SHARED, Array, Model

# From flat log weights and x to each estimator's surrogate, and more results for each replicate.
Objectives: TypeAlias = Callable[[LogWeights, tf.Tensor], tuple[list[Surrogate], list[tf.Tensor]]]


def surrogate(estimator: Estimator, log_w: LogWeights, x: tf.Tensor) -> tuple[Surrogate, tf.Tensor]:
    """The surrogate, and which groups [r, n, M] are short and so give no gradient."""
    K, dead = log_w.total.shape[-1], log_w.total == -math.inf
    short = K - tf.reduce_sum(tf.cast(dead, tf.int32), -1) < estimator.least_finite(K)
    if by_coefficients := estimator.own or estimator.learns:
        a, p, s = own_coefficients(estimator, tf.stop_gradient(log_w.total), x)
        failed = (dead & ((a != 0) | (p != 0))) | ~tf.math.is_finite(a + p + s)
        short |= tf.reduce_any(dead, -1) & tf.reduce_any(failed, -1)
    # A short group's gradient may be NaN. tf.where blocks that, where a product with 0 would not.
    log_w = LogWeights(*(tf.where(short[..., None], tf.stop_gradient(v), v) for v in log_w))
    if by_coefficients:
        phi = weighted(p, log_w.path) + weighted(s, log_w.score)
        found = Surrogate(weighted(a, log_w.total), phi)
    else:
        found = SURROGATES[estimator.name](log_w, **estimator.options)
    return _with_kl_weight(estimator, log_w, found), short


def _with_kl_weight(estimator: Estimator, log_w: LogWeights, found: Surrogate) -> Surrogate:
    """A surrogate of `total` or `path` alone has the weight from those. The others assume that
    the direct term has a weight of 1.
    """
    weight, form = estimator.kl_weight, estimator.record.kl_form
    if not is_weighted(weight) or form not in ("doubly", "scored"):
        return found

    def bound(values: tf.Tensor) -> tf.Tensor:
        build = iwae if estimator.learns else SURROGATES[estimator.name]
        return build(log_w._replace(total=values), **estimator.options).theta

    if form == "doubly":
        return found._replace(phi=weight * found.phi + (1 - weight) * bound(log_w.path))
    direct = bound(tf.stop_gradient(log_w.total) - log_w.score)
    return found._replace(phi=found.phi + (weight - 1) * direct)


def differentiate(
    tape: tf.GradientTape,
    objective: Surrogate,
    terms: Terms,
    model: Model,
    parameters: Tensors,
) -> Tensors:
    """The gradient of each role's objective, summed over its points, for that role's weights."""

    def gradient(target: tf.Tensor, chosen: Tensors) -> Tensors:
        found = tape.gradient(target, chosen, tf.ones_like(target), "zero") if chosen else {}
        return {name: tf.convert_to_tensor(value) for name, value in found.items()}

    if objective.theta is objective.phi:
        return gradient(objective.theta, parameters)
    theta, shared = (
        {k: v for k, v in parameters.items() if model.role(k) == role} for role in ("theta", SHARED)
    )
    gradients = gradient(objective.phi, {name: parameters[name] for name in model.moved_by("phi")})
    gradients |= gradient(objective.theta, theta)
    if shared:
        # φ's objective has weighted a shared parameter's direct effect on log p, at a fixed z.
        # θ's weights belong there, so add the difference: through all of log p, less through z.
        on_theta, on_phi = (gradient(target, {"": terms.log_joint})[""] for target in objective)
        whole = tape.gradient(terms.log_joint, shared, on_theta - on_phi, "zero")
        moving = [z for z in terms.entering if z.dtype.is_floating]
        at_z = tape.gradient(terms.log_joint, moving, on_theta - on_phi, "zero")
        through_z = (
            tape.gradient(moving, shared, at_z, "zero") if moving else dict.fromkeys(shared, 0)
        )
        for name, slope in whole.items():
            gradients[name] += tf.convert_to_tensor(slope) - tf.convert_to_tensor(
                through_z[name], slope.dtype
            )
    return gradients


def gathered(gradients: Tensors, model: Model, kept: dict[str, Array]) -> tf.Tensor:
    """The kept entries [r, C] of each replicate's gradients."""
    parts = []
    for name, index in kept.items():
        size = math.prod(model.shapes[name])
        flat = tf.reshape(gradients[name], [-1, size])
        parts.append(flat if len(index) == size else tf.gather(flat, index, axis=1))
    return tf.concat(parts, 1)
