"""Finding the usual mistakes in a user's model."""

from typing import Any

import numpy as np

from snrbench.backends.model_conditions import wrong_transforms
from snrbench.backends.model_traits import find_traits, jittered
from snrbench.backends.protocol import Wrapped
from snrbench.core.errors import UserError, listed
from snrbench.core.models import ROLES, Array
from snrbench.plugins.calls import users_code

_TOLERANCE = 2e-5
_COUPLES = "couples the samples, as a term that is summed over the batch does. Sum each row apart"
MASK = "The data have missing values. Put a number in place of each NaN before any arithmetic"


def check_wrapped(wrapped: Wrapped, trains: bool = True) -> None:
    """Raise an error with a line for each mistake. One that `trains` must run at other values."""
    with users_code("the model", str(wrapped.layout)):
        z = wrapped.sample(wrapped.x)
        problems = (
            _value_problems(wrapped, z)
            or _row_problems(wrapped.evaluated(), z)
            or [*wrong_transforms(wrapped.evaluated())]
            or _gradient_problems(wrapped.evaluated(), trains)
            or _role_problems(wrapped)
        )
    if problems:
        raise UserError("\n".join(problems))


def _value_problems(wrapped: Wrapped, z: list[Any]) -> list[str]:
    x, missing = wrapped.x, wrapped.missing
    log_q, log_p = wrapped.densities(x, z)
    if not np.isfinite(log_q).all() or not (log_p < np.inf).all():
        cause = MASK if missing else "Is a scale not positive?"
        return [f"log q or {wrapped.names[1]} is NaN or infinite at samples of q. {cause}"]
    if not np.isfinite(log_p).all():  # outside a support, a density of zero is right
        return []
    both = wrapped.gradients(x, through_z=True) if missing else []
    slopes = (pair for found in both for pair in found.items())
    if lost := {name for name, slope in slopes if np.isnan(slope).any()}:
        return [f"the gradient of {listed(lost)} is NaN. {MASK}: masking afterwards is too late"]
    complaint = wrapped.complaint(x, z)
    return [f"a distribution is used outside its domain: {complaint}"] if complaint else []


def _row_problems(wrapped: Wrapped, z: list[Any]) -> list[str]:
    """In evaluation mode, a row's densities must depend on that row alone."""
    x, traits = wrapped.x, find_traits(wrapped)
    if wrapped.normalisers():  # one with no running statistics has no other mode
        return []
    if traits.random:  # with fewer rows it would draw other numbers
        mixing = zip(wrapped.names, (traits.batch_q, traits.batch_p), strict=True)
        return [f"{name} {_COUPLES}" for name, mixes in mixing if mixes]

    base = wrapped.densities(x, z)
    single = "treats a batch of one row differently, as squeeze() does. Name the axis"
    for rows, fault in {3: _COUPLES, 1: single}.items():
        parts = wrapped.densities(x[:rows], [latent[:rows] for latent in z])
        failed = [
            f"{name} {fault}"
            for i, (name, part) in enumerate(zip(wrapped.names, parts, strict=True))
            if not np.allclose(whole := base[i][:rows], part, _TOLERANCE, 10 * _TOLERANCE)
            and not np.allclose(whole, part, _TOLERANCE, _rounding(wrapped, x, z)[i])
        ]
        if failed:
            return failed
    return []


def _rounding(wrapped: Wrapped, x: Array, z: list[Any]) -> list[float]:
    """How far each density moves when x does by a few of float32's last bits.

    With large x, a scale may be tiny beside its mean, and rounding then moves a density a long way.
    """
    nudged, layout = x.copy(), wrapped.layout
    for field, columns in zip(layout.fields, layout.columns, strict=True):
        if field.dtype is None:
            nudged[:, columns] *= np.where(abs(x[:, columns]) > 1, 1 + 2.0**-20, 1)
    with np.errstate(invalid="ignore"):
        changes = abs(np.subtract(wrapped.densities(nudged, z), wrapped.densities(x, z)))
    return [float(change[np.isfinite(change)].max(initial=0)) for change in changes]


def _gradient_problems(wrapped: Wrapped, trains: bool) -> list[str]:
    if not (names := wrapped.disagreements(jittered(wrapped.parameters()) if trains else {})):
        return []
    return [
        f"our gradient of {listed(names)} is not the one that the model itself gives. Keep each "
        "as an attribute of the model, compute what depends on it anew in each call, and don't "
        "read it in a backward pass of your own"
    ]


def _role_problems(wrapped: Wrapped) -> list[str]:
    """Where `theta` or `phi` is given, it must agree with what the densities reach."""
    by_q, by_p = map(set, wrapped.gradients(wrapped.x))
    if not by_q | by_p:
        return [f"no gradient reaches a parameter from {' or from '.join(wrapped.names)}"]
    declared = [wrapped.members(role) for role in ROLES]
    theta, phi = (some or set() for some in declared)
    unlisted = set() if None in declared else (by_q ^ by_p) - theta - phi
    found = {
        "in neither role: {}. Add each to theta or phi, or freeze it": unlisted,
        "q depends on {}, of theta. Move each to phi": (by_q - by_p) & (theta - phi),
        "log_joint depends on {}, of phi. Move each to theta": (by_p - by_q) & (phi - theta),
    }
    return [text.format(listed(some)) for text, some in found.items() if some]
