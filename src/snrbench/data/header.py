"""Telling a table's title and header from its first point."""

import re

import numpy as np

from snrbench.core.models import Array
from snrbench.data.dialect import is_number

_NULLS = {"", "null", "none", "<na>"}  # missing to pandas, but one alone may be a column's name
_GAPS = {*_NULLS, ".", "-", "--", "–"}  # and what Stata, SAS and people write


def is_data(cells: list[str], typical: list[str]) -> bool:
    """Whether a row may be a point. `typical` is one from the middle of the table."""
    if _NULLS.issuperset(map(str.lower, cells)):
        return True
    numbers, filled = sum(map(is_number, cells)), sum(map(bool, cells))
    if numbers == filled or (numbers > 1 and 2 * numbers >= filled):
        return True
    if len(cells) != len(typical):
        return False
    # Columns of text don't count against it, and a header has no fractions.
    own = [a for a, b in zip(cells, typical, strict=True) if is_number(b)]
    found = [*filter(is_number, own)]
    fraction = all(cells) and any(re.search(r"[.,]\d", cell) for cell in found)
    return bool(found) and (2 * len(found) >= len(own) or fraction)


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in _NULLS


def lacks_values(cells: list[str], typical: list[str]) -> bool:
    """Whether a row may be a point that has text where `typical` does, and none of its numbers."""
    return len(cells) == len(typical) and all(
        cell.lower() in _GAPS for cell, like in zip(cells, typical, strict=True) if is_number(like)
    )


def counts_columns(cells: list[str], below: list[str]) -> bool:
    """Whether this is the header 0, 1, 2, … that pandas writes for an array."""
    names = cells[1:] if not cells[0] else cells
    counts = names == [str(i) for i in range(len(names))]
    return counts and (len(names) > 2 or not cells[0] or not any(map(str.isdigit, below)))


def may_name_columns(first: Array, rest: Array) -> bool:
    """Whether `first` [columns] may be years or wavelengths over the points `rest` [rows, columns].

    Any row may be. This asks whether it is unlike the points, in a way that chance rarely gives.
    """
    used = np.isfinite(first) & np.isfinite(rest).any(0)
    first, rest = first[used], rest[:, used]
    values, count = rest[np.isfinite(rest)], len(first)
    if len(rest) < 2 or not count or len(set(first)) < count:
        return False
    gap, spread = np.maximum(first - values.max(), values.min() - first).min(), np.ptp(values)
    if values.size > 5 and values.min() > 0 and (first == np.arange(count)).all():
        return True  # pandas's header over one or two columns of whole numbers
    if count == 1 or not _ordered(first):
        return bool(values.size > 5 and gap > 10 * spread > 0)

    steps, whole, fractions = np.diff(first), (first % 1 == 0).all(), (values % 1 != 0).mean()
    even = _even(first)
    years = whole and first.min() >= 1900 and first.max() <= 2100
    other_kind = fractions > 0.5 if whole else fractions == 0
    unlike = other_kind or (whole and even and first.min() > values.max())
    narrow = np.ptp(first) < np.abs(first).min() / 5 and (even or gap > 0)
    regular = count > 5 or (count > 3 and whole and even) or (count > 2 and narrow)
    # The chance that points as finely spaced as these give even steps.
    chance = np.diff(np.unique(values)).min(initial=spread) / spread if spread else 1
    ruled = even and chance ** (count - 2) < 0.005 and _even(rest).mean() < 0.5
    bunched = 20 * np.ptp(first) < np.median(np.ptp(rest, 1))
    return bool(
        gap > 2 * spread > 0
        or (years and np.mean(np.diff(rest) == steps) < 0.5)
        or (count > 2 and (unlike or ruled or bunched))
        or (regular and len(rest) > 2 and _ordered(rest).mean() < 0.5)
    )


def _even(rows: Array) -> Array:
    steps = np.diff(rows)
    return np.asarray(np.isclose(steps, steps[..., :1], atol=0).all(-1))


def _ordered(rows: Array) -> Array:
    steps = np.diff(rows)
    return np.asarray((steps > 0).all(-1) | (steps < 0).all(-1))
