"""The fast path: a built-in model's gradients for many surrogates, which share the work.

Each parameter gets a first axis of replicates, so that one backward pass gives each replicate its
own gradient. The chain rule is cut twice: at the log weights, and where the samples enter log p. So
the model's backward passes are traced once, and run in a loop over the surrogates' slopes.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from snrbench.backends.tfp.estimators.built_in import Surrogate
from snrbench.backends.tfp.gradients.general import Objectives, gathered
from snrbench.backends.tfp.models.adapter import Adapter, LogWeights, scaled
from snrbench.backends.tfp.models.variables import Tensors
from snrbench.core.models import ROLES, Array, Model


def shared_gradients(
    model: Model,
    adapter: Adapter,
    kept: dict[str, Array],
    x: tf.Tensor,
    eps: tf.Tensor,
    objectives: Objectives,
    kl_weight: float,
) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor]]:
    """The gradients [r, E, C], log w [r, n, s], and what else `objectives` gave."""
    r = tf.shape(eps)[0]
    parameters = {k: tf.broadcast_to(v, [r, *v.shape]) for k, v in adapter.trained.items()}
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(parameters)
        adapter = replace(adapter, model=_holding(adapter.model, parameters), replicated=True)
        terms = adapter.weigh(
            tf.broadcast_to(x, [r, tf.shape(x)[1], x.shape[2]]), eps, kl_weight=kl_weight
        )
    log_w = terms.log_weights
    with tf.GradientTape(persistent=True) as outer:
        outer.watch(log_w)
        targets, rest = objectives(log_w, x)
    for_theta, for_phi = _slopes(outer, targets, log_w)
    moving = [] if model.discrete else terms.z
    at_z = tape.gradient(terms.log_joint, terms.entering) if moving else []
    of_role = {role: {k: kept[k] for k in kept if model.role(k) == role} for role in ROLES}

    def pull_back(role: str, outputs: list[tf.Tensor], slopes: list[tf.Tensor]) -> tf.Tensor:
        chosen = {name: parameters[name] for name in of_role[role]}
        return gathered(tape.gradient(outputs, chosen, slopes), model, of_role[role])

    def theta(on_joint: tf.Tensor) -> tf.Tensor:
        return pull_back("theta", [terms.log_joint], [on_joint])

    def phi(slope: LogWeights) -> tf.Tensor:
        by_row = tf.reshape(tf.transpose(slope.total + slope.path, [0, 2, 1]), [r, -1, 1])
        on_joint = tf.cast(by_row, eps.dtype)
        on_q = [-slope.total - slope.path, slope.score + scaled(slope.path, kl_weight)]
        on_z = [on_joint * one for one in at_z]
        return pull_back("phi", [*moving, terms.log_q, terms.score], [*on_z, *on_q])

    # Most surrogates have the same slopes for θ, so each distinct row is pulled back once.
    rows, places = _distinct(for_theta.total + for_theta.path)
    found = [tf.gather(_each(theta, rows, eps.dtype), places), _each(phi, for_phi, eps.dtype)]
    columns = np.concatenate([[model.role(k) == "phi"] * len(kept[k]) for k in kept])
    order = np.argsort(np.argsort(columns, stable=True))
    gradients = tf.gather(tf.concat(found, -1), order, axis=-1)
    return tf.transpose(gradients, [1, 0, 2]), log_w.total, rest


def _holding(part: Any, parameters: Tensors, path: str = "") -> Any:
    """A copy of a part of a built-in model, with the `parameters` in place of its variables."""
    if isinstance(part, tf.Variable):  # a vector needs an axis for the rows
        return tf.expand_dims(parameters[path], 1) if part.shape.rank == 1 else parameters[path]
    if isinstance(part, Mapping):
        return {k: _holding(one, parameters, f"{path}.{k}".lstrip(".")) for k, one in part.items()}
    if isinstance(part, list):
        return [_holding(one, parameters, f"{path}.{i}") for i, one in enumerate(part)]
    if isinstance(part, tf.Module):
        public = {name: one for name, one in vars(part).items() if not name.startswith("_")}
        vars(part := copy(part)).update(_holding(public, parameters, path))
    return part


def _slopes(tape: tf.GradientTape, targets: list[Surrogate], log_w: LogWeights) -> list[LogWeights]:
    """For each role, ∂surrogate/∂log w as [E, r, n, s]."""
    zero, found = tf.zeros_like(log_w.total), {}
    for target in (target for pair in targets for target in pair):
        if target.ref() not in found:
            found[target.ref()] = [zero if s is None else s for s in tape.gradient(target, log_w)]
    return [
        LogWeights(*map(tf.stack, zip(*(found[target.ref()] for target in role), strict=True)))
        for role in zip(*targets, strict=True)
    ]


def _distinct(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The rows that differ, and each row's place among them."""
    E = rows.shape[0]
    flat = tf.reshape(rows, [E, -1])
    # A row that holds NaN doesn't equal itself.
    same = tf.reduce_all(flat[:, None] == flat, -1) | np.eye(E, dtype=bool)
    firsts, places = tf.unique(tf.reduce_min(tf.where(same, np.arange(E), E), -1))
    return tf.gather(rows, firsts), places


def _each(work: Callable[..., tf.Tensor], rows: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """`work` on each row in turn, so that memory holds only one backward pass."""
    return tf.map_fn(work, rows, parallel_iterations=1, fn_output_signature=dtype)
