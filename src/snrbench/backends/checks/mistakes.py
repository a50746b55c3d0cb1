"""Finding the usual mistakes in a user's model."""

from typing import Any

import numpy as np

from snrbench.backends.checks.conditions import wrong_transforms
from snrbench.backends.checks.inspector import Inspector
from snrbench.backends.checks.traits import differ, find_traits, jittered, log_p_by
from snrbench.core.errors import UserError, listed
from snrbench.core.models import ROLES, Array
from snrbench.plugins.calls import has_log_joint, users_code

_TOLERANCE = 2e-5
_COUPLES = "couples the samples, as a term that is summed over the batch does. Sum each row apart"
MASK = "The data have missing values. Put a number in place of each NaN before any arithmetic"


def check_mistakes(inspector: Inspector, trains: bool = True) -> None:
    """Raise an error with a line for each mistake. One that `trains` must run at other values."""
    with users_code("the model", str(inspector.layout)):
        z = inspector.sample(inspector.x)
        problems = (
            _value_problems(inspector, z)
            or _row_problems(inspector.evaluated(), z)
            or _part_problems(inspector.evaluated())
            or [*wrong_transforms(inspector.evaluated())]
            or _gradient_problems(inspector.evaluated(), trains)
            or _role_problems(inspector)
        )
    if problems:
        raise UserError("\n".join(problems))


def _value_problems(inspector: Inspector, z: list[Any]) -> list[str]:
    x, missing = inspector.x, inspector.missing
    log_q, log_p = inspector.densities(x, z)
    if not np.isfinite(log_q).all() or not (log_p < np.inf).all():
        cause = MASK if missing else inspector.first_nan(x) or "Is a scale not positive?"
        return [f"log q or {inspector.names[1]} is NaN or infinite at samples of q. {cause}"]
    if not np.isfinite(log_p).all():  # outside a support, a density of zero is right
        return []
    # With an odd number of rows, one's noise is exactly zero, where a norm has no gradient.
    rows = x if missing or len(x) == 1 else x[: len(x) // 2 * 2]
    slopes = (pair for found in inspector.gradients(rows, through_z=True) for pair in found.items())
    if lost := {name for name, slope in slopes if np.isnan(slope).any()}:
        late = f" {MASK}: masking afterwards is too late" * missing
        return [f"the gradient of {listed(lost)} is NaN. {inspector.first_nan(rows)}{late}"]
    complaint = inspector.complaint(x, z)
    return [f"a distribution is used outside its domain: {complaint}"] if complaint else []


def _part_problems(inspector: Inspector) -> list[str]:
    if not (has_log_joint(inspector.model) and (parts := log_p_by(inspector, "p_z", "p_x"))):
        return []
    whole = inspector.densities(inspector.x, inspector.sample(inspector.x), seed=0)[1]
    if not differ(whole, parts[0], 0.05 if inspector.half_precision else 1e-4):
        return []
    return [
        f"log_joint gives {whole[0]:.5g} for a row where p_z and p_x give {parts[0][0]:.5g}. Make "
        "them agree, or remove log_joint. For a weight on the KL, pass kl_weight"
    ]


def _row_problems(inspector: Inspector, z: list[Any]) -> list[str]:
    """In evaluation mode, a row's densities must depend on that row alone."""
    x, traits = inspector.x, find_traits(inspector)
    if inspector.normalisers():  # one with no running statistics has no other mode
        return []
    if traits.random:  # with fewer rows it would draw other numbers
        mixing = zip(inspector.names, (traits.batch_q, traits.batch_p), strict=True)
        return [f"{name} {_COUPLES}" for name, mixes in mixing if mixes]

    base = inspector.densities(x, z)
    single = "treats a batch of one row differently, as squeeze() does. Name the axis"
    for rows, fault in {3: _COUPLES, 1: single}.items():
        parts = inspector.densities(x[:rows], [latent[:rows] for latent in z])
        failed = [
            f"{name} {fault}"
            for i, (name, part) in enumerate(zip(inspector.names, parts, strict=True))
            if not np.allclose(whole := base[i][:rows], part, _TOLERANCE, 10 * _TOLERANCE)
            and not np.allclose(whole, part, _TOLERANCE, _rounding(inspector, x, z)[i])
        ]
        if failed:
            return failed
    return []


def _rounding(inspector: Inspector, x: Array, z: list[Any]) -> list[float]:
    """How far each density moves when x does by a few of float32's last bits.

    With large x, a scale may be tiny beside its mean, and rounding then moves a density a long way.
    """
    nudged, layout = x.copy(), inspector.layout
    for field, columns in zip(layout.fields, layout.columns, strict=True):
        if field.dtype is None:
            nudged[:, columns] *= np.where(abs(x[:, columns]) > 1, 1 + 2.0**-20, 1)
    with np.errstate(invalid="ignore"):
        changes = abs(np.subtract(inspector.densities(nudged, z), inspector.densities(x, z)))
    return [float(change[np.isfinite(change)].max(initial=0)) for change in changes]


def _gradient_problems(inspector: Inspector, trains: bool) -> list[str]:
    if not (names := inspector.disagreements(jittered(inspector.parameters()) if trains else {})):
        return []
    return [
        f"our gradient of {listed(names)} is not the one that the model itself gives. Keep each "
        "as an attribute of the model, compute what depends on it anew in each call, and don't "
        "read it in a backward pass of your own"
    ]


def _role_problems(inspector: Inspector) -> list[str]:
    """Where `theta` or `phi` is given, it must agree with what the densities reach."""
    by_q, by_p = map(set, inspector.gradients(inspector.x))
    if not by_q | by_p:
        return [f"no gradient reaches a parameter from {' or from '.join(inspector.names)}"]
    declared = [inspector.members(role) for role in ROLES]
    theta, phi = (some or set() for some in declared)
    unlisted = set() if None in declared else (by_q ^ by_p) - theta - phi
    found = {
        "in neither role: {}. Add each to theta or phi, or freeze it": unlisted,
        "q depends on {}, of theta. Move each to phi": (by_q - by_p) & (theta - phi),
        "{1} depends on {0}, of phi. Move each to theta": (by_p - by_q) & (phi - theta),
    }
    return [text.format(listed(some), inspector.names[1]) for text, some in found.items() if some]
