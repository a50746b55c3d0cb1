"""Telling a table's labels and indices from its data."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from snrbench.core.errors import UserError, unknown
from snrbench.core.models import Array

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


class Profile:
    """What is known of each column's values. float32 would round a large index, so they come here
    block by block, as they are parsed.
    """

    def __init__(self, columns: list[int]):
        self.columns, self.rows = columns, 0
        self.whole, self.binary = np.ones((2, len(columns)), bool)
        self.least_step, self.most_step = np.outer([np.inf, -np.inf], np.ones(len(columns)))
        self.distinct = [set[float]() for _ in columns]  # of whole numbers, until too many
        self._last: Array = np.empty((0, len(columns)))

    def add(self, values: Array) -> None:
        """`values` is [rows, columns]."""
        self.rows += len(values)
        self.whole &= (values == np.floor(values)).all(0)
        self.binary &= ((values == 0) | (values == 1)).all(0)
        steps, self._last = np.diff(values, axis=0, prepend=self._last), values[-1:].copy()
        self.least_step = np.minimum(self.least_step, steps.min(0, initial=np.inf))
        self.most_step = np.maximum(self.most_step, steps.max(0, initial=-np.inf))
        for place in np.flatnonzero(self.whole):
            if len(self.distinct[place]) <= _CLASSES:
                self.distinct[place].update(pd.unique(values[:, place])[: _CLASSES + 1].tolist())


def doubtful_columns(profile: Profile, headers: Sequence[list[str]]) -> Iterator[int]:
    """Those that look like a label or an index."""
    columns, rows = profile.columns, profile.rows
    if len(columns) < 2:
        return
    whole = {*compress(columns, profile.whole)}
    beyond_binary = {*compress(columns, ~profile.binary)}
    edges, inner = {*columns[:2], *columns[-2:]}, set(columns[2:-2])
    # An image has a square number of pixels.
    one_extra = len(columns) > 16 and _square(len(columns) - 1)
    classes = (1 < len(seen) <= min(_CLASSES, rows // 4) for seen in profile.distinct)
    few = whole.intersection(compress(columns, classes))
    # A corner pixel takes few values too.
    if 4 * len(few) > max(4, len(columns)) or (len(columns) > 16 and _square(len(columns))):
        few = set()
    for index, least, most in zip(columns, profile.least_step, profile.most_step, strict=True):
        names = [header[index].lower() for header in headers]
        many, outermost = rows >= _MANY, index in (columns[0], columns[-1])
        named = any(map(_LABEL.fullmatch, names)) or (index == 0 and "" in names)
        if index not in whole:
            if named:
                yield index
            continue
        named = named or any(map(_WHOLE_LABEL.fullmatch, names))
        counts = (rows > 2 and least == most == 1) or (many and least > 0)
        unlike_the_rest = (
            (len(whole) == 1 and (outermost or many))
            or (many and index in edges and len(whole) <= 2 < len(columns) and not whole & inner)
            or (many and outermost and beyond_binary == {index} and len(columns) > 2)
            or (outermost and (one_extra or index in few))
            or any(_odd_name_out(index, columns, header) for header in headers)
        )
        if named or counts or (unlike_the_rest and (least < 0 or most > 0)):
            yield index


def _square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count


def _odd_name_out(index: int, columns: list[int], header: list[str]) -> bool:
    """As `kind` is beside pixel1, pixel2 and pixel3."""
    if index not in (columns[0], columns[-1]) or len(columns) < 4:
        return False
    stems = {re.sub(r"\d+", "0", header[other]) for other in columns if other != index}
    return len(stems) == 1 and re.sub(r"\d+", "0", header[index]) not in stems
