"""Telling a table's title and header from its first point."""

import numpy as np

from snrbench.core.models import Array
from snrbench.data.dialect import is_number

_NULLS = {"", "null", "none", "<na>"}  # missing to pandas, but one alone may be a column's name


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
    fraction = all(cells) and any("." in cell or "," in cell for cell in found)
    return bool(found) and (2 * len(found) >= len(own) or fraction)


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
    values = rest[np.isfinite(rest)]
    if len(rest) < 2 or len(set(first)) < len(first) or not len(first):
        return False
    outside = np.maximum(first - values.max(), values.min() - first).min()
    ordered = len(first) > 1 and bool(_ordered(first))
    if (
        values.size > (3 if ordered else 5)
        and outside > (2 if ordered else 10) * np.ptp(values) > 0
    ):
        return True
    if not ordered:
        return False
    steps, whole = np.diff(first), (first % 1 == 0).all()
    even, fractions = np.allclose(steps, steps[0]), (values % 1 != 0).mean()
    if whole and even and first.min() >= 1900 and first.max() <= 2100:
        return bool(np.mean(np.diff(rest) == steps) < 0.5)
    if len(first) < 3:
        return False
    if fractions > 0.5 if whole else fractions == 0:
        return True
    if even and whole and first.min() > values.max():
        return True
    narrow = np.ptp(first) < np.abs(first).min() / 5
    by_design = len(first) > 5 or (narrow and (even or outside > 0))
    by_design = by_design or (even and whole and len(first) > 3 and len(rest) > 3)
    return bool(by_design and len(rest) > 2 and _ordered(rest).mean() < 0.1 + 2 / len(first) ** 1.5)


def _ordered(rows: Array) -> Array:
    steps = np.diff(rows)
    return np.asarray((steps > 0).all(-1) | (steps < 0).all(-1))
