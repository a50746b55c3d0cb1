"""Calling the user's code, and the messages for what it got wrong. Both backends use them."""

import sysconfig
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator

_LIBRARIES = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<",
)


def is_library(path: str) -> bool:
    """Whether a file is Python's, snrbench's or an installed package's, and so not the user's."""
    return path.startswith(_LIBRARIES)


@contextmanager
def users_code(name: str, hint: object = "") -> Iterator[None]:
    """Turn an exception into a message that names the user's line, not a framework's."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not is_library(frame.filename)]
        place = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        message = f"{name} failed{place}: {type(error).__name__}: {str(error).strip():.600}"
        raise UserError(f"{message}\n{hint}".strip()) from error


def check_rows(batch: Sequence[int], event: Sequence[int], rows: int) -> None:
    if list(batch[:1]) != [rows]:
        raise UserError(
            f"wrong shape: for {rows} rows of x, q has the batch shape {list(batch)} and the event "
            f"shape {list(event)}. Its batch shape must start with {rows}"
        )


def has_log_joint(model: Any) -> bool:
    """If so, it is what runs. Its `p_z` and `p_x` may then be parts of it, or something else."""
    return callable(getattr(model, "log_joint", None))


def is_function(layer: Any) -> bool:
    """Whether an entry of q or of p_z is a function of other latents, and not a distribution."""
    return callable(layer) and not hasattr(layer, "log_prob")  # Pyro's distributions can be called


def priors_of(p_z: Any, z: Sequence[Any]) -> list[Any]:
    """Each latent's prior. An entry of p_z that is a function gets the other latents, in order."""
    layers = p_z if isinstance(p_z, tuple | list) else [p_z]
    if len(layers) != len(z):
        raise UserError(f"q gives {len(z)} latents, but p_z gives {len(layers)}. Give one for each")
    return [p(*z[:i], *z[i + 1 :]) if is_function(p) else p for i, p in enumerate(layers)]


def one_number(value: Any) -> float:
    """What a user's loss returned."""
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise UserError(f"the loss must return one number, not {value!r:.60}") from None


def check_log_density(method: str, shape: Sequence[int] | None, rows: int) -> None:
    """`shape` is that of what log_joint or p_x returned, if that was a tensor."""
    if shape is None:
        wanted = "log p(x, z)" if method == "log_joint" else "log p(x|z)"
        raise UserError(f"{method} must return one tensor, with {wanted} for each row of x")
    if list(shape) == [rows]:
        return
    if all(size == 1 for size in shape) and rows > 1:
        raise UserError(
            f"{method} is summed or averaged over the batch. Return a value for each row of x: "
            "sum over the other axes only"
        )
    raise UserError(
        f"wrong shape: for {rows} rows of x, {method} returns {list(shape)}, not [{rows}]. "
        "Sum each term over every axis but the first"
    )


def run_estimator(estimator: Estimator, *inputs: Any) -> Any:
    """One that learns has had its options in its constructor."""
    with users_code(estimator.label):
        if estimator.learns:
            return estimator.learner(*inputs)
        assert estimator.own and estimator.own.function
        return estimator.own.function(*inputs, **estimator.options)


def call_estimator(estimator: Estimator, log_w: Any, tensor: type, x: Any = None) -> Sequence[Any]:
    """The user's a, p and s. Each is a number, or a `tensor` that broadcasts to log_w."""
    inputs = estimator.learner.inputs(log_w, x) if estimator.learns else [log_w]
    found = run_estimator(estimator, *inputs)
    if not isinstance(found, tuple | list) or len(found) != 3:
        raise UserError(
            f"{estimator.label} must return three coefficients: a, p and s. If it is an "
            "objective, mark it with @snrbench.estimator(surrogate=True)"
        )
    for name, value in zip("aps", found, strict=True):
        if isinstance(value, int | float):
            continue
        if not isinstance(value, tensor):
            raise UserError(
                f"{estimator.label} returns a {type(value).__name__} for {name}. "
                "Return a tensor of the same framework as log_w, or a number"
            )
        shape, wanted = list(value.shape), list(log_w.shape)  # type: ignore[attr-defined]
        pairs = zip(shape, wanted, strict=False)
        if shape and (len(shape) != len(wanted) or any(a not in (1, b, None) for a, b in pairs)):
            raise UserError(
                f"wrong shape: {estimator.label} returns {name} as {shape} for log_w of {wanted}. "
                "Keep every axis, as keepdim=True does"
            )
    return found
