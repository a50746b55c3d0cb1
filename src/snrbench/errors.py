"""Errors that are the user's to fix."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Shown as its message alone, with no traceback."""


def check_limit(what: str, value: int, limit: int, fix: str) -> None:
    if value > limit:
        raise UserError(f"{what} is {value:,}, past the limit of {limit:,}. {fix}")


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one."""
    known = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(name.lower(), known, n=1)
    hint = f"Did you mean {known[nearest[0]]!r}? " if nearest else ""
    return UserError(f"unknown {kind} {name!r}. {hint}Choose from: {', '.join(known.values())}")
