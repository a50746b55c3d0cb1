"""Finding the usual mistakes in a user's model."""

from typing import Any

import numpy as np

from snrbench.backends.own_model import METHODS_NEEDED, TRIAL_ROWS, data_hint, trial_rows
from snrbench.backends.protocol import Wrapped
from snrbench.core.errors import UserError
from snrbench.core.models import ROLES, Array
from snrbench.plugins.calls import users_code


def check_wrapped(wrapped: Wrapped, x: Array) -> None:
    """Raise an error with a line for each mistake, if there is one."""
    x, problems = trial_rows(x), []
    with users_code("the model", data_hint(x)):
        roles = [wrapped.members(role) for role in ROLES]
        problems += _role_problems(list(wrapped.parameters()), *roles)
        try:
            z = wrapped.sample(x)
            problems += _row_problems(wrapped, x, z) or _reach_problems(wrapped, x, z, *roles)
        except UserError as error:
            problems.append(str(error))
    if problems:
        raise UserError("\n".join(problems))


def _listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def _role_problems(names: list[str], theta: set[str], phi: set[str]) -> list[str]:
    found = {
        "in both roles: {}. Each parameter belongs to theta or to phi": theta & phi,
        "in neither role: {}. Add each to theta or phi, or freeze it": set(names) - theta - phi,
    }
    problems = [text.format(_listed(sorted(some))) for text, some in found.items() if some]
    empty = [role for role, own in zip(ROLES, (theta, phi), strict=True) if not own]
    return problems + [f"{role} has no parameter that trains. It needs one" for role in empty]


def _row_problems(wrapped: Wrapped, x: Array, z: list[Any]) -> list[str]:
    """A row's densities must depend on that row alone."""

    def first(rows: int) -> list[Array]:
        return wrapped.densities(x[:rows], [latent[:rows] for latent in z])

    base, suspects = first(TRIAL_ROWS), wrapped.suspects()
    advice = "Remove it, or put it in evaluation mode, as self.eval() does in PyTorch"
    advice = (f"Look at {_listed(suspects)}. " if suspects else "") + advice
    if not np.isfinite(base[0]).all() or not (base[1] < np.inf).all():
        return ["log q or log_joint is NaN or infinite at samples of q. Is a scale not positive?"]
    for rows, tolerance, fault in (
        (TRIAL_ROWS, 1e-6, "is random: it gives one row two values, as dropout does"),
        (
            3,
            2e-5,
            "couples the samples, as batch normalisation or a term summed over the batch does",
        ),
        (1, 2e-5, "treats a batch of one row differently, as squeeze() does"),
    ):
        failed = [
            f"{name} {fault}. {advice if rows > 1 else 'Name the axis'}"
            for i, (name, part) in enumerate(zip(METHODS_NEEDED, first(rows), strict=True))
            if not np.allclose(whole := base[i][:rows], part, tolerance, 10 * tolerance)
            and (
                rows == TRIAL_ROWS
                or not np.allclose(whole, part, tolerance, _rounding(wrapped, x, z)[i])
            )
        ]
        if failed:
            return failed
    wrapped.sample(x[:1])  # a single row's shapes may be wrong, though they broadcast above
    # Outside a support, a density of zero is right, and a finite one is not.
    complaint = wrapped.complaint(x, z) if np.isfinite(base[1]).all() else ""
    return [f"a distribution is used outside its domain: {complaint}"] if complaint else []


def _rounding(wrapped: Wrapped, x: Array, z: list[Any]) -> list[float]:
    """How far each density moves when x does by a few of float32's last bits.

    With large x, a scale may be tiny beside its mean, and rounding then moves a density a long way.
    """
    nudged = x * np.where(abs(x) > 1, 1 + 2.0**-20, 1).astype(x.dtype)
    with np.errstate(invalid="ignore"):
        changes = abs(np.subtract(wrapped.densities(nudged, z), wrapped.densities(x, z)))
    return [float(change[np.isfinite(change)].max(initial=0)) for change in changes]


def _reach_problems(
    wrapped: Wrapped, x: Array, z: list[Any], theta: set[str], phi: set[str]
) -> list[str]:
    by_q, by_p = wrapped.reached(x, z)
    found = {
        "q depends on {}, of theta. Move each to phi, or give q layers of its own": by_q
        & theta - phi,
        "log_joint depends on {}, of phi. Move each to theta, or give it layers of its own": (
            by_p & phi - theta
        ),
    }
    problems = [text.format(_listed(sorted(some))) for text, some in found.items() if some]
    unreached = [name for name, some in zip(METHODS_NEEDED, (by_q, by_p), strict=True) if not some]
    return problems + [f"no gradient reaches a parameter from {name}" for name in unreached]
