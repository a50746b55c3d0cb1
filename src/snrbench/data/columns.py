"""Telling a table's labels and indices from its data."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from snrbench.core.errors import UserError, unknown

_LABEL = re.compile(r"(.*[ _.])?(labels?|class|target|category|outcome)")
_WHOLE_LABEL = re.compile(r"unnamed: 0|index|idx|row|no\.?|#|(.*[ _.])?id|digit|species|group|y")
_CLASSES = 20  # the most that a label is expected to have
_MANY = 8  # rows, with which a pattern is no longer chance


def find_column(name: str, headers: Sequence[list[str]], width: int) -> int:
    if name.isdecimal() and 1 <= int(name) <= width:
        return int(name) - 1
    for header in headers:
        if name.lower() in (names := [cell.lower() for cell in header]):
            return names.index(name.lower())
    if headers and width <= 30:
        raise UserError(f"{unknown('column', name, filter(None, headers[-1]))}, or 1 to {width}")
    raise UserError(f"has no column {name!r}. Give its header, or 1 to {width}")


def doubtful_columns(frame: pd.DataFrame, headers: Sequence[list[str]]) -> Iterator[int]:
    """Those that look like a label or an index."""
    columns = [int(index) for index in frame]
    if len(columns) < 2:
        return
    values = {index: frame[index].to_numpy(float) for index in columns}
    whole = {index for index in columns if (values[index] % 1 == 0).all()}
    beyond_binary = {index for index in columns if not np.isin(values[index], (0, 1)).all()}
    edges, inner = {*columns[:2], *columns[-2:]}, set(columns[2:-2])
    # An image has a square number of pixels.
    one_extra = len(columns) > 16 and _square(len(columns) - 1)
    few = {i for i in whole if 1 < len(pd.unique(values[i])) <= min(_CLASSES, len(frame) // 4)}
    # A corner pixel takes few values too.
    if 4 * len(few) > max(4, len(columns)) or (len(columns) > 16 and _square(len(columns))):
        few = set()
    for index in columns:
        names, steps = [header[index].lower() for header in headers], np.diff(values[index])
        many, outermost = len(frame) >= _MANY, index in (columns[0], columns[-1])
        named = any(map(_LABEL.fullmatch, names)) or (index == 0 and "" in names)
        if index not in whole:
            if named:
                yield index
            continue
        named = named or any(map(_WHOLE_LABEL.fullmatch, names))
        counts = (len(steps) > 1 and (steps == 1).all()) or (many and (steps > 0).all())
        unlike_the_rest = (
            (len(whole) == 1 and (outermost or many))
            or (many and index in edges and len(whole) <= 2 < len(columns) and not whole & inner)
            or (many and outermost and beyond_binary == {index} and len(columns) > 2)
            or (outermost and (one_extra or index in few))
            or any(_odd_name_out(index, columns, header) for header in headers)
        )
        if named or counts or (unlike_the_rest and steps.any()):
            yield index


def _square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count


def _odd_name_out(index: int, columns: list[int], header: list[str]) -> bool:
    """As `kind` is beside pixel1, pixel2 and pixel3."""
    if index not in (columns[0], columns[-1]) or len(columns) < 4:
        return False
    stems = {re.sub(r"\d+", "0", header[other]) for other in columns if other != index}
    return len(stems) == 1 and re.sub(r"\d+", "0", header[index]) not in stems
