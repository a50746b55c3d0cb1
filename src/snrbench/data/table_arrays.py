"""From a table's columns to arrays, or to the place and the cause of a value that is no number."""

import re
import sys
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from snrbench.core.errors import UserError
from snrbench.core.models import Array
from snrbench.data.columns import Profile, doubtful_columns, find_column
from snrbench.data.dialect import GROUPED, SEPARATORS, is_number
from snrbench.data.table import Table
from snrbench.data.text import Block


def table_points(
    table: Table, drop: Sequence[str] | None, keep: Sequence[str] | None = None
) -> Array:
    """`drop` names or numbers the columns to leave out, and `keep` those that only look like a
    label or an index. An empty `drop` keeps them all.
    """
    dropped, kept = (
        {find_column(name, table.headers, table.width) for name in names or ()}
        for names in (drop, keep)
    )
    if dropped & kept:
        raise UserError(f"{table.column(min(dropped & kept))} is in drop and in keep. Choose one")
    points, profile = _read_points(table, dropped)
    if drop is None or drop:
        doubtful = [i for i in doubtful_columns(profile, table.headers) if i not in kept]
        if doubtful:
            more = f", as do {len(doubtful) - 1} more" if doubtful[2:] else ""
            more = f", as does {table.column(doubtful[1])}" if len(doubtful) == 2 else more
            raise UserError(
                f"{table.column(doubtful[0])} looks like a label or an index{more}. Leave it out "
                f"with {_added('drop', dropped, *doubtful[:9])}, or if it is data, add "
                + _added("keep", kept, *doubtful[:9])
            )
    return points


def _added(key: str, given: set[int], *indices: int) -> str:
    return f"{key}: {[index + 1 for index in sorted({*given, *indices})]}"


def _read_points(table: Table, dropped: set[int]) -> tuple[Array, Profile]:
    wanted = [index for index in range(table.width) if index not in dropped]
    table.check_header(wanted)
    # A separator at the end of each line leaves an empty column.
    first = table.cells(table.first)
    blank = {i for i in wanted if not first[i] and not table.name(i)}
    for _, frame in table.frames() if blank else ():
        blank = {i for i in blank if frame[i].isna().all()}
    columns = [index for index in wanted if index not in blank]
    if not columns:
        raise UserError("has no column left. Drop fewer")

    points, profile = np.empty((table.most_rows, len(columns)), np.float32), Profile(columns)
    integers = np.ones(len(columns), bool)
    for block, frame in table.frames():
        kinds = np.array([dtype.kind for dtype in frame.dtypes])[columns]
        integers &= kinds == "i"
        if "i" in kinds and re.search(r"-0+\b(?!\.\d)", block.rows):
            frame = table.parse(block, dict.fromkeys(np.compress(kinds == "i", columns), float))
        values = frame[columns].to_numpy(float) if set(kinds) <= set("biuf") else None
        if values is None or not _usable(table, values):
            for index in columns:
                if _numbers(table, frame[index]) is None:
                    raise UserError(
                        f"{_bad_value(table, block, frame[index], index)}, or leave the column out "
                        f"with {_added('drop', dropped, index)}"
                    )
            values = frame[columns].to_numpy(float)
        with np.errstate(over="ignore"):  # refused later, as not finite
            points[profile.rows : profile.rows + len(values)] = values
        profile.add(values)
    # pandas reads -0 as 0 only among integers. A fingerprint has the sign, so whole columns decide.
    points = points[: profile.rows]
    return np.add(points, 0, out=points, where=integers), profile


def table_columns(table: Table, names: Iterable[str]) -> dict[str, Array]:
    """The named columns, each with its own dtype. One with no number in it is text."""
    places = {name: find_column(name, table.headers, table.width) for name in names}
    table.check_header(range(table.width))
    found, rows = dict[int, Array](), 0
    numeric, first_word = set[int](), dict[int, str]()
    for block, frame in table.frames():
        for index in dict.fromkeys(places.values()):
            if (part := _numbers(table, values := frame[index])) is None:
                part = _words(table, block, values, index)
                if index not in first_word:
                    first_word[index] = _bad_value(table, block, values, index)
            elif values.notna().any():
                numeric.add(index)
            if index in numeric and index in first_word:
                raise UserError(first_word[index])
            column = found[index] if rows else np.zeros(table.most_rows, part.dtype)
            dtype = np.result_type(column, part)
            found[index] = column.astype(np.float32 if dtype.kind == "f" else dtype, copy=False)
            found[index][rows : rows + len(part)] = part
        rows += len(frame)
    for index in first_word:
        found[index][pd.isna(found[index])] = ""
    return {name: found[index][:rows] for name, index in places.items()}


def _usable(table: Table, values: Array) -> bool:
    return bool((np.isfinite(values) | (table.missing & np.isnan(values))).all())


def _numbers(table: Table, values: pd.Series) -> Array | None:
    """A column as numbers, or None if it holds something else."""
    gapped = pd.api.types.infer_dtype(values) == "boolean" and values.hasnans
    array = values.to_numpy(float if gapped else None)
    return array if array.dtype.kind in "biuf" and _usable(table, array) else None


def _words(table: Table, block: Block, values: pd.Series, index: int) -> Array:
    words = values.astype("string").fillna("").str.strip()
    numeric = any(map(is_number, words.unique()))
    if numeric or (values.hasnans and not table.missing):
        odd = values if numeric else values.notna().map({True: 0})
        raise UserError(_bad_value(table, block, odd, index))
    return np.fromiter(map(sys.intern, words), object, len(words))


def _bad_value(table: Table, block: Block, values: pd.Series, index: int) -> str:
    spelt = values.astype(str)
    if table.decimal == "," and values.dtype.kind not in "biuf":
        spelt = spelt.str.replace(".", "?").str.replace(",", ".")
    usable = np.isfinite(pd.to_numeric(spelt, errors="coerce")) | (table.missing & values.isna())
    line = table.row(block, place := int(np.argmin(usable)))
    cell = [*table.cells(line), *[""] * table.width][index]
    if re.fullmatch(rf"{GROUPED}|-?\d*[.,]\d+", cell):
        cause = (
            f"{cell!r:.40} has grouped digits, or another decimal mark than the rest. "
            "Set thousands or decimal"
        )
    else:
        cause = f"{cell!r:.40} is not a number. Mend it" if cell else "a value is missing. Mend it"
        cause += ", set missing: keep" if pd.isna(values.iloc[place]) else ""
        cause += ", set separator" if set(cell) & set(SEPARATORS.values()) else ""
    return f"line {line.number:,}, {table.column(index)}: {cause}"
