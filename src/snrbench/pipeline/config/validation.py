"""Checking one section, with an error that names the key and the fix."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from snrbench.core.errors import UserError
from snrbench.pipeline.config.fields import Section, canonical_keys

S = TypeVar("S", bound=Section)

_PHRASES = {
    "Input should be a valid dictionary": "must be a section of keys and values",
    "Input should be a valid integer": "must be a whole number",
    "Input should be a valid number": "must be a number",
    "Input should be a valid boolean": "must be true or false",
    "Input should be a valid string": "must be a name",
}


def validate(section: type[S], given: Any, where: Sequence[str] = ()) -> S:
    """`given` as a `section`, or its first error."""
    try:
        return section.model_validate(given)
    except ValidationError as errors:
        error = errors.errors()[0]
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    else:
        message = next(
            (plain for start, plain in _PHRASES.items() if error["msg"].startswith(start)),
            error["msg"]
            .replace("Input should", "must")
            .replace("greater than or equal to", "at least")
            .replace("less than or equal to", "at most"),
        )
        message += f", not {error['input']!r:.60}"
    path = [*where, *(part for part in error["loc"] if isinstance(part, str) and part.strip())]
    raise located(path, message)


def located(path: Sequence[str], message: object) -> UserError:
    return UserError(f"{'.'.join(path)}: {message}" if path else str(message))


def known_keys(given: Any, section: type[Section], where: Sequence[str]) -> dict[str, Any]:
    if not isinstance(given, dict):
        keys = ", ".join(section.model_fields)
        raise located(where, f"must be a section with keys from {keys}, not {given!r:.60}")
    try:
        return canonical_keys(given, section.model_fields)
    except UserError as error:
        raise located(where, error) from None
