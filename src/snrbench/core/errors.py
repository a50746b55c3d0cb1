"""Errors that are the user's to fix."""

import re
from collections.abc import Collection, Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Shown as its message alone, with no traceback."""


def check_limit(what: str, value: int, limit: int, fix: str) -> None:
    if value > limit:
        raise UserError(f"{what} is {value:,}, past the limit of {limit:,}. {fix}")


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one."""
    known, typed = {choice.lower(): choice for choice in choices}, name.lower()[:100]
    initials = [one for one in known if typed == "".join(word[:1] for word in one.split("_"))]
    nearest = initials if len(typed) > 1 and initials else get_close_matches(typed, known, n=1)
    hint = f"Did you mean {known[nearest[0]]!r}? " if nearest else ""
    listed = ", ".join(known.values())
    return UserError(f"unknown {kind} {name!r:.100}. {hint}Choose from: {listed}")


def listed(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")


def folded(name: object) -> str:
    """One form for all spellings of a name: batch_size, Batch-Size, batchSize, batch size."""
    return re.sub(r"[\s_-]", "", str(name)).lower()
