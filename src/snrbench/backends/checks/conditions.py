"""Trying the conditions of the mathematics on a user's model: see docs/estimators.md."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from snrbench.backends.checks.inspector import Change, Inspector
from snrbench.backends.checks.traits import differ, jittered
from snrbench.core.models import BINARY, ONE_HOT, Array, Kind, Parameters
from snrbench.core.streams import stream

_LEAST_JUMP = 0.1  # nats
_INTERVALS, _ZOOMS = 8, 5
_WIDEST_FLOW = 1024  # each of its units takes a backward pass
_LEAST_SLOPE = 1e-4  # below it a tanh or a sigmoid has saturated, and its slope is rounding


def moving_support(inspector: Inspector) -> bool:
    """Whether an edge of q's support is elsewhere at other parameters."""
    z = inspector.sample(inspector.x)
    pairs = zip(*(inspector.edges(z, one) for one in ({}, _moved(inspector))), strict=False)
    return any(differ(a[both], b[both]) for a, b in pairs for both in [np.isfinite(a + b)])


def jumps(inspector: Inspector) -> bool:
    """Whether log p(x, z) has a step between two samples of some row.

    Rounding makes steps too: in 16 bits, and where a trained model's sigmoid has saturated. So a
    step counts only if there is one at a quarter of the parameters as well.
    """
    if inspector.half_precision:
        return False
    smaller = {name: value / 4 for name, value in inspector.parameters().items()}
    return _has_step(inspector, {}) and _has_step(inspector, smaller)


def _has_step(inspector: Inspector, parameters: Parameters) -> bool:
    """Zooms in on the interval whose rise least fits the others'. Only a step keeps its height."""
    x = inspector.x
    # A row's noise goes by its place, so reversing the rows gives each another sample.
    pairs = [*zip(inspector.sample(x), inspector.sample(x[::-1].copy()), strict=True)]

    def log_p(share: Array) -> Array:
        z = [(a.T + share * (b[::-1] - a).T).T.astype(a.dtype) for a, b in pairs]
        return inspector.densities(x, z, parameters)[1]

    low, width = np.zeros(len(x)), 1.0
    # A model may refuse a z between two samples, as one on a sphere does.
    with np.errstate(invalid="ignore"), suppress(Exception):
        for _ in range(_ZOOMS):
            width /= _INTERVALS
            values = np.array([log_p(low + i * width) for i in range(_INTERVALS + 1)], float)
            rises = np.diff(values, axis=0)
            rises -= np.outer(np.arange(_INTERVALS), np.median(np.diff(rises, axis=0), 0))
            odd = np.nan_to_num(abs(rises - np.median(rises, 0)), posinf=0)
            if not (steep := odd.max(0) > _LEAST_JUMP + 1e-4 * abs(values).max(0)).any():
                return False
            low += width * odd.argmax(0)
        # Near a pole, such as that of log |z|, the next interval is steep too.
        second, first = np.sort(odd, 0)[-2:]
        return bool((steep & (second < first / 20)).any())
    return False


def hard_only(inspector: Inspector, kinds: Sequence[Kind]) -> str:
    """As in `Traits`. A rounding or an argmax makes log p jump: at a corner, or half way."""
    x, hard = inspector.x, inspector.sample(inspector.x)

    def log_p(share: float) -> Array:
        """On the line from a sample to the one that has each choice's next class."""
        z = []
        for one, kind in zip(hard, kinds, strict=True):
            values = one.reshape(-1, kind.classes if kind.name == ONE_HOT else 1).astype(x.dtype)
            other = 1 - values if kind.name == BINARY else np.roll(values, 1, 1)
            moved = (values + share * (other - values)).reshape(one.shape)
            z.append(
                moved.astype(one.dtype if one.dtype.kind == "f" else "f4") if kind.classes else one
            )
        return inspector.densities(x, z, seed=0)[1]

    try:
        values = np.array([log_p(share) for share in (0, 1e-5, 0.5 - 1e-5, 0.5 + 1e-5, 1)], float)
    except Exception as error:
        return f"the model fails on one: {str(error) or type(error).__name__:.200}"
    with np.errstate(invalid="ignore"):
        steps, whole = abs(values[[1, 3]] - values[[0, 2]]), abs(values[4] - values[0])
        jumps = steps > 0.02 * whole + 1e-5 * abs(values[0]) + 1e-3
    rounds = jumps.any(0).mean() > 0.5 or np.isnan(values[2]).all()
    return "the model rounds z, or takes its argmax" * bool(rounds and not inspector.half_precision)


def wrong_transforms(inspector: Inspector) -> Iterator[str]:
    """A line for each of q's transforms whose log-determinant isn't that of its Jacobian."""
    named = set()
    for parameters in ({}, _moved(inspector)):
        for change in inspector.transforms(parameters):
            exact = _log_determinants(change)
            (rows,) = np.isfinite(exact + change.claimed).nonzero()
            wrong = rows[~np.isclose(change.claimed, exact, 0.01, 0.02)[rows]]
            if 2 * len(wrong) > len(rows) and change.name not in named:
                named.add(change.name)
                yield (
                    f"q's transform {change.name} gives a log-determinant of "
                    f"{change.claimed[wrong[0]]:.3g}, where autograd's Jacobian has "
                    f"{exact[wrong[0]]:.3g}. It must be log |det ∂output/∂input|"
                )


def _log_determinants(change: Change) -> Array:
    """For each row. It is NaN where it can't be found."""
    direction = stream(0, "jacobian").normal(size=change.units)
    with np.errstate(all="ignore"):
        slopes = change.pulled(np.ones(change.units))
        if np.allclose(change.pulled(direction), direction * slopes, 1e-4, 1e-6):  # it's diagonal
            found = np.log(abs(slopes)).sum(1)
        elif change.units <= _WIDEST_FLOW:
            jacobian = np.stack([*map(change.pulled, np.eye(change.units))], 1)
            found, slopes = np.linalg.slogdet(jacobian)[1], abs(jacobian).max(2)
        else:
            return np.full(len(slopes), np.nan)
    return np.where(abs(slopes).min(1) > _LEAST_SLOPE, found, np.nan)


def _moved(inspector: Inspector) -> Parameters:
    """A flow often starts as the identity, so even its smallest weights must move."""
    return jittered(inspector.parameters(), least=4)
