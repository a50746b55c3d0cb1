"""Finding a table's column by its name, and telling labels and indices from data."""

import math
import re

import numpy as np

from snrbench.core.errors import UserError, unknown
from snrbench.core.models import Array
from snrbench.data.table import Table

_LABEL = re.compile(r"(.*[ _.])?(labels?|class|target|category|outcome)")
_WHOLE_LABEL = re.compile(r"unnamed: 0|index|idx|row|no\.?|#|(.*[ _.])?id|digit|species|group|y")
_CLASSES = 20  # the most that a label is expected to have
_MANY = 8  # rows, with which a pattern is no longer chance
_UNLIKE = 0.6  # the ratio of two ranges. The digits' labels go up to 9, and their pixels to 16


def _headed(table: Table, name: str) -> int | None:
    rows = ([cell.lower() for cell in header] for header in table.headers)
    return next((names.index(name.lower()) for names in rows if name.lower() in names), None)


def _two_ways(table: Table, number: int) -> bool:
    """Whether that number is the place of one numbered column, and the header of another."""
    other = _headed(table, str(number)) not in (None, number - 1)
    return other and table.name(number - 1).isdecimal()


def find_column(name: str, table: Table) -> int:
    """By its header, or counted from 1. `header 4` and `column 4` say which."""
    width, headers = table.width, table.headers
    if (found := re.fullmatch(r"(?i)(column )?(\d{1,9})", name)) and 1 <= int(found[2]) <= width:
        if not found[1] and _two_ways(table, int(name)):
            raise UserError(
                f"{name} may be {table.column(int(name) - 1)} or the column headed {name}. In "
                f"its place, write column {name} or header {name}"
            )
        if not found[1] or _headed(table, name) is None:
            return int(found[2]) - 1
    for one in (name, re.sub(r"(?i)^header ", "", name)):
        if (index := _headed(table, one)) is not None:
            return index
    if not headers:
        raise UserError(
            f"has no column {name!r}, since no header was found. If its first row is one, set "
            f"header: true. Or else give 1 to {width}"
        )
    fix = "" if "".join(headers[-1]).isascii() else ". If the names look wrong, set encoding"
    if width <= 30:
        listed = unknown("column", name, filter(None, headers[-1]))
        raise UserError(f"{listed}, or 1 to {width}{fix}")
    raise UserError(f"has no column {name!r}. Give its header, or 1 to {width}{fix}")


def referring(table: Table, given: set[int], added: int) -> str:
    """The list that names those columns in a config."""
    numbers = (index + 1 for index in sorted({*given, added}))
    return f"[{', '.join('column ' * _two_ways(table, one) + str(one) for one in numbers)}]"


def doubtful_column(
    table: Table, columns: list[int], sample: Array, whole: Array, kept: set[int]
) -> int | None:
    """The one that looks most like a label or an index, to judge by the `sample` of rows.

    Only one is named at a time, since the others may stand out only beside it.
    """
    if (count := len(columns)) < 2:
        return None
    places, many, steps = np.arange(count), len(sample) >= _MANY, np.diff(sample, axis=0)
    outermost, edges = np.isin(places, (0, count - 1)), (places < 2) | (places >= count - 2)
    names = [[header[index].lower() for header in table.headers] for index in columns]
    named = [
        any(_LABEL.fullmatch(one) or (integer and _WHOLE_LABEL.fullmatch(one)) for one in own)
        or (index == 0 and "" in own)
        for index, own, integer in zip(columns, names, whole, strict=True)
    ]
    rising = (many & (steps > 0).all(0)) | ((len(sample) > 2) & (steps == 1).all(0))
    distinct = 1 + (np.diff(np.sort(sample, 0), axis=0) > 0).sum(0)
    few = whole & (distinct > 1) & (distinct <= min(_CLASSES, len(sample) // 4))
    # An image has a square number of pixels, and its corners take few values too.
    few &= 4 * few.sum() <= max(4, count) and not _is_image(count)
    top, beyond_binary = sample.max(0), ~np.isin(sample, (0, 1)).all(0)
    most = top[1:-1].max(initial=0)
    ranged = ((top < _UNLIKE * most) | (_UNLIKE * top > most)) & ((sample != 0).mean(0) > 0.1)
    lone = (whole.sum() == 1) & (outermost | many)
    lone |= (many and whole.sum() <= 2 < count and not whole[~edges].any()) & edges
    odd_name = [one and _odd_name_out(place, names) for place, one in enumerate(outermost)]
    unlike = (
        odd_name,
        outermost & beyond_binary & (many and count > 2 and beyond_binary.sum() == 1),
        outermost & ranged & _is_image(count - 1),
        lone | (outermost & few),
    )
    signs = named, whole & rising, *(whole & (distinct > 1) & one for one in unlike)
    found = (columns[place] for sign in signs for place in np.flatnonzero(sign))
    return next((index for index in found if index not in kept), None)


def _is_image(count: int) -> bool:
    return count >= 16 and math.isqrt(count) ** 2 == count


def _odd_name_out(place: int, names: list[list[str]]) -> bool:
    """As `kind` is beside pixel1, pixel2 and pixel3."""
    for header in zip(*names, strict=True) if len(names) > 3 else ():
        stems = [re.sub(r"\d+", "0", name) for name in header]
        if len(set(stems)) == 2 and stems.count(stems[place]) == 1:
            return True
    return False
