"""A user's estimator: reading its name, loading it, and what it declares."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator, OwnFunction, known_name, parse_options
from snrbench.plugins.code import Found, Named, load_code, split_name

F = TypeVar("F", bound=Callable[..., Any])


def estimator(
    *, twin: str | Callable[..., Any] | None = None, surrogate: bool = False
) -> Callable[[F], F]:
    """Declare something about an estimator. A plain function of log weights needs no decorator.

    An estimator with parameters of its own is a class with a method `loss`, which trains them. It
    may be decorated too.

    Args:
        twin: A built-in estimator's name, or another function, that has the same mean for φ and
            less noise.
        surrogate: If true, the estimator takes a draw and returns an objective.
    """

    def mark(function: F) -> F:
        # A bound method takes no attribute, but its function does.
        target: Any = getattr(function, "__func__", function)
        target.snrbench = {"twin": twin, "surrogate": surrogate}
        return function

    return mark


def own_name(text: str) -> Named | None:
    """The user's file and function in `text`. None for a built-in name, even a misspelt one."""
    return None if known_name(text.partition(":")[0]) else split_name(text)


def parse_estimator(text: str) -> Estimator:
    """A built-in estimator, or a user's that has yet to be loaded."""
    named = own_name(text)
    if named is None:
        return Estimator.parse(text)
    return Estimator(str(named), parse_options(named.options, _option), OwnFunction(None))


def _option(item: str) -> tuple[str, float]:
    option, _, text = (part.strip() for part in item.partition("="))
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not option.isidentifier() or not math.isfinite(value):
        raise UserError(f"an option is a name and a number, as in 'alpha=0.5', not {item!r}")
    return option, value


def load_estimators(
    labels: Iterable[str], code: Mapping[str, Found] | None, backend: str
) -> list[Estimator]:
    """`code` locates the user's by name. One that is for the other backend is not imported."""

    def load(label: str) -> Estimator:
        parsed, named = parse_estimator(label), own_name(label)
        if named is None:
            return parsed
        found = (code or {})[str(named)]
        if found.backend != backend:
            return replace(parsed, own=OwnFunction(None, found.backend))
        return with_function(parsed, load_code(named, found), backend)

    return [*map(load, labels)]


def with_function(named: Estimator, function: Any, backend: str) -> Estimator:
    """`named` with the user's function, and what `@snrbench.estimator` declared of it."""
    if not callable(function):
        raise UserError(f"{named.name} must be a function, not a {type(function).__name__}")
    _check_signature(named, function)
    declared = getattr(function, "snrbench", {})
    twin, surrogate = declared.get("twin"), declared.get("surrogate", False)
    if surrogate and backend != "torch":
        raise UserError(f"{named.name} is a surrogate objective, which only PyTorch can run")
    if isinstance(twin, str):
        twin = Estimator.parse(twin)
    elif twin is not None:
        twin = with_function(replace(named, name=f"{named.name}'s twin"), twin, backend)
    return replace(named, own=OwnFunction(function, backend, surrogate, twin))


def _check_signature(named: Estimator, function: Any) -> None:
    options, first = dict(named.given), "log_w"
    try:
        if not OwnFunction(function).learns:
            inspect.signature(function).bind(None, **options)
        elif isinstance(function, type):
            first = "features, if it needs that,"
            inspect.signature(function).bind(**offered_to(function, 1), **options)
        elif options:
            raise UserError(f"{named.name} is an instance, so it takes no options. Name its class")
    except TypeError as error:
        raise UserError(
            f"{named.name} must take {first} and then its options, as in "
            f"'{named.name}:alpha=0.5', but: {error}"
        ) from None


def offered_to(source: type, features: int) -> dict[str, int]:
    """The arguments that an estimator's class gets besides its options."""
    return {"features": features} if "features" in inspect.signature(source).parameters else {}
