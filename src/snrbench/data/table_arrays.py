"""From a table's columns to arrays, or to the place and the cause of a value that is no number."""

import re
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from snrbench.core.errors import UserError
from snrbench.core.models import Array
from snrbench.data import table as tables
from snrbench.data.columns import doubtful_column, find_column, referring
from snrbench.data.dialect import GROUPED, SEPARATORS, is_number
from snrbench.data.table import Table

_MISSING = {"", "?", "NA", "Na", "na", "N/A", "n/a", "#N/A", "#NA", "<NA>", "None", "NULL", "null"}
_MISSING |= {"NaN", "NAN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}


def table_points(table: Table, drop: Sequence[str] | None, keep: Sequence[str] | None) -> Array:
    """Without the columns in `drop`. Those in `keep` only look like a label or an index, and an
    empty `drop` keeps them all.
    """
    dropped, kept = ({find_column(name, table) for name in names or ()} for names in (drop, keep))
    if dropped & kept:
        raise UserError(f"{table.column(min(dropped & kept))} is in drop and in keep. Choose one")
    table.check_header(wanted := [i for i in range(table.width) if i not in dropped])
    if not (columns := [i for i in wanted if i not in table.blank]) or not table.count:
        raise UserError("has no values left. Drop fewer columns")
    # An empty last column is only a separator at the end of each line.
    table.unused = [table.column(i) for i in sorted(table.blank - dropped - {table.width - 1})]
    points, done = np.empty((table.count, len(columns)), np.float32), 0
    # float32 would round a large index, so the columns are judged on a sample of exact rows.
    every = 1 + table.count // max(64, tables.BLOCK // len(columns))
    sample, whole = [], np.ones(len(columns), bool)
    for numbers, cells in table.blocks():
        # A fraction among them keeps the sign of -0, which a fingerprint has.
        values = table.numbers(np.append(cells := cells[:, columns], "0.5"))[:-1]
        for row, place in np.argwhere(_bad(table, cells, values := values.reshape(cells.shape)))[
            :1
        ]:
            said = _bad_value(table, numbers[row], columns[place], cells[row, place])
            if np.isnan(values[:, place]).all():
                more = referring(table, dropped, columns[place])
                said += f", or leave the column out with drop: {more}"
            raise UserError(said)
        with np.errstate(over="ignore"):  # refused later, as not finite
            points[done : done + len(values)] = values
        sample.append(values[-done % every :: every].copy())
        done, whole = done + len(values), whole & (values == np.floor(values)).all(0)
    judged = table, columns, np.concatenate(sample), whole, kept
    if (drop is None or drop) and (index := doubtful_column(*judged)) is not None:
        raise UserError(
            f"{table.column(index)} looks like a label or an index. Leave it out with drop: "
            f"{referring(table, dropped, index)}, or if it is data, add keep: "
            f"{referring(table, kept, index)}"
        )
    signed = np.flatnonzero(whole & ((points == 0) & np.signbit(points)).any(0))
    for place, column in zip(signed, _columns(table, [columns[i] for i in signed]), strict=True):
        points[:, place] = column  # in a column that is written as integers, -0 is 0
    return points


def table_columns(table: Table, names: Iterable[str]) -> dict[str, Array]:
    """The named columns, each with its own dtype. One with no number in it is text."""
    places = {name: find_column(name, table) for name in names}
    table.check_header(range(table.width))
    unused = sorted(set(range(table.width)) - table.blank - {*places.values()})
    found = dict(zip(places, _columns(table, [*places.values()]), strict=True))
    table.unused = [table.name(i) or table.column(i) for i in unused]
    return found


def _columns(table: Table, indices: list[int]) -> list[Array]:
    parts, first_word, numeric = [list[Array]() for _ in indices], dict[int, str](), set[int]()
    for numbers, block in table.blocks() if indices else ():
        for own, index in zip(parts, indices, strict=True):
            part = table.numbers(cells := block[:, index])
            numeric |= set() if np.isnan(part).all() else {index}
            if (bad := np.flatnonzero(_bad(table, cells, part))).size:
                gaps = np.array([str(cell) in _MISSING for cell in cells])
                wrong = [i for i in bad if gaps[i] or is_number(str(cells[i]))]
                row = int((bad if index in numeric else wrong or bad)[0])
                said = _bad_value(table, numbers[row], index, cells[row])
                if wrong:
                    raise UserError(said)
                first_word.setdefault(index, said)
                part = np.array([*map(sys.intern, map(str, np.where(gaps, "", cells)))], object)
            if index in numeric and index in first_word:
                raise UserError(first_word[index])
            own.append(part.astype(np.float32) if part.dtype.kind == "f" else part)
    found = []
    for index in indices:
        if (column := np.concatenate(parts.pop(0))).dtype.kind == "f":
            column = column.astype(np.float32, copy=False)
        found.append(np.where(column == column, column, "") if index in first_word else column)
    return found


def _bad(table: Table, cells: Array, values: Array) -> Array:
    bad = ~np.isfinite(values)
    if table.missing == "keep":
        bad[bad] = [str(cell) not in _MISSING for cell in cells[bad]]
    return np.asarray(bad)


def _bad_value(table: Table, row: int, index: int, value: object) -> str:
    if re.fullmatch(rf"{GROUPED}|-?\d*[.,]\d+", cell := str(value)):
        cause = (
            f"{cell!r:.40} has grouped digits, or another decimal mark than the rest. "
            "Set thousands or decimal"
        )
    else:
        cause = f"{cell!r:.40} is not a number. Mend it" if cell else "a value is missing. Mend it"
        cause += ", set missing: keep" * (cell in _MISSING)
        cause += ", set separator" * bool(table.row == "line" and {*cell} & {*SEPARATORS.values()})
    return f"{table.row} {row:,}, {table.column(index)}: {cause}"
