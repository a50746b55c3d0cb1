"""A CSV of points, as people save it: any separator, with or without a title and a header."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from snrbench.core.errors import UserError
from snrbench.core.models import Array
from snrbench.data.columns import doubtful_columns, find_column
from snrbench.data.formats import check_size, points

# Or what stands for a missing one, so that a first row with #DIV/0! isn't skipped as a title.
_NUMBER = re.compile(
    r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf|true|false|nan?|#?n/a|\?|#[a-z/0]+[!?]",
    re.IGNORECASE,
)
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,'\s]\d{3})+([.,]\d*)?")
_FOOTER = re.compile(r"(grand )?totals?|sum|mean|average")
_PLAIN = "Save the numbers with a decimal point and no grouping"


class Line(NamedTuple):
    number: int
    text: str


class Table:
    """The lines of a file, told apart: its rows of data, and the headers above them."""

    def __init__(self, data: bytes, header: bool | None = None, missing: bool = False):
        """`header` says whether there is one. With `missing`, a cell may have no value."""
        decoded, self.missing = from_bytes(data).best(), missing
        if decoded is None:
            raise UserError("is not text. Save it as CSV")
        text = str(decoded).replace("−", "-")
        numbered = (Line(n, line) for n, line in enumerate(re.split(r"\r\n|\n|\r", text), 1))
        lines = [line for line in numbered if line.text.strip().strip(' \t,;|"')]
        rows = [line for line in lines if not _is_comment(line)]
        if not rows:
            raise UserError("has no rows of numbers")
        # The middle, since a title or a footer may be punctuated otherwise.
        middle = rows[len(rows) // 2]
        bare = re.sub(r'"[^"]*"', "", middle.text.strip())
        self.separator = next((mark for mark in "\t;|," if mark in bare), " ")
        typical = self.cells(middle)
        start = self._guess_start(rows, typical)
        if header is not None:
            start = self._told_start(lines, rows, len(typical), header)
        if start >= len(rows):
            raise UserError("has no rows of numbers")
        self.told = header is not None
        self.body, self.width = rows[start:], len(self.cells(rows[start]))
        self.above = [line for line in lines if line.number < rows[start].number]
        names = (self.cells(Line(0, re.sub(r"^# *(?=\w)", "", line.text))) for line in self.above)
        # A spreadsheet pads a title to the table's width.
        self.headers = [row for row in names if len(row) == self.width and any(row[1:] or row)]

    def _guess_start(self, rows: list[Line], typical: list[str]) -> int:
        found = (i for i, row in enumerate(rows) if _is_data(self.cells(row), typical))
        start = next(found, len(rows))
        pair = [*map(self.cells, rows[start : start + 2])]
        return start + (len(pair) == 2 and _numbers_columns(*pair))

    def _told_start(self, lines: list[Line], rows: list[Line], width: int, header: bool) -> int:
        """The table starts at the first line of its full width that isn't a padded title."""

        def fills(line: Line) -> bool:
            cells = self.cells(line)
            padded = width > 1 and not any(cells[1:]) and not _NUMBER.fullmatch(cells[0])
            return len(cells) == width and not padded

        first = next(filter(fills, lines if header else rows), rows[0])
        return sum(row.number < first.number + header for row in rows)

    def cells(self, line: Line) -> list[str]:
        spaced = line.text.strip() if self.separator == " " else line.text
        try:
            row = next(csv.reader([spaced], delimiter=self.separator, skipinitialspace=True))
        except csv.Error as error:
            raise UserError(f"line {line.number:,} is not a row of a table: {error}") from None
        return [cell.strip() for cell in row]

    def name(self, index: int) -> str:
        return next((header[index] for header in self.headers if header[index]), "")

    def column(self, index: int) -> str:
        return f"column {index + 1}" + (f" ({name!r:.40})" if (name := self.name(index)) else "")

    def frame(self) -> pd.DataFrame:
        check_size(len(self.body) * self.width)
        *before, label = (self.cells(line)[0].lower() for line in self.body[-2:])
        if _FOOTER.fullmatch(label) and label not in before:
            raise UserError(
                f"line {self.body[-1].number:,} looks like a {label}, not a point. Delete it"
            )
        short = (line for line in self.body if len(self.cells(line)) < self.width)
        if self.missing and (odd := next(short, None)):  # pandas would fill it with NaN
            raise self._uneven(odd)
        try:
            return pd.read_csv(
                io.StringIO("\n".join(line.text for line in self.body)),
                sep=r"\s+" if self.separator == " " else self.separator,
                decimal=self.decimal,
                header=None,
                skipinitialspace=True,
                low_memory=False,
                na_values=["?", "na", "Na", "NAN"],
            )
        except pd.errors.ParserError as error:
            odd = next((line for line in self.body if len(self.cells(line)) != self.width), None)
            quote = UserError(f"has a quote that isn't closed: {error}")
            raise (self._uneven(odd) if odd else quote) from None

    def _uneven(self, line: Line) -> UserError:
        return UserError(
            f"line {line.number:,} has {len(self.cells(line))} values, and line "
            f"{self.body[0].number:,} has {self.width}"
        )

    def numbers(self, values: pd.Series) -> pd.Series | None:
        """A column as numbers, or None if it holds something else."""
        values = (
            values.astype(float)
            if pd.api.types.infer_dtype(values) == "boolean" and values.hasnans
            else values
        )
        usable = (
            values.dtype.kind in "biuf"
            and (np.isfinite(values) | (self.missing & values.isna())).all()
        )
        return values if usable else None

    @cached_property
    def decimal(self) -> str:
        needed = '"' if self.separator == "," else ","
        found = (
            (line, cell)
            for line in self.body
            if needed in line.text
            for cell in self.cells(line)
            if "," in cell and _NUMBER.fullmatch(cell)
        )
        line, first = next(found, (None, ""))
        if line is None or re.search(r",.*\.", first):
            return "."
        thousands = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")
        if thousands.fullmatch(first) and all(thousands.fullmatch(cell) for _, cell in found):
            raise UserError(
                f"line {line.number:,}: the comma in {first} may mark decimals or thousands. "
                f"{_PLAIN}"
            )
        return ","


def table_points(
    table: Table, drop: Sequence[str] | None, keep: Sequence[str] | None = None
) -> Array:
    """`drop` names or numbers the columns to leave out, and `keep` those that only look like a
    label or an index. An empty `drop` keeps them all.
    """
    frame, first = table.frame(), table.cells(table.body[0])
    dropped, kept = (
        {find_column(name, table.headers, table.width) for name in names or ()}
        for names in (drop, keep)
    )
    if dropped & kept:
        raise UserError(f"{table.column(min(dropped & kept))} is in drop and in keep. Choose one")

    def added(key: str, given: set[int], *indices: int) -> str:
        return f"{key}: {[index + 1 for index in sorted({*given, *indices})]}"

    # A separator at the end of each line leaves an empty column.
    blank = [i for i, cell in enumerate(first) if not cell and not table.name(i)]
    frame = frame.drop(columns=[*dropped.union(i for i in blank if frame[i].isna().all())])
    if frame.empty:
        raise UserError("has no column left. Drop fewer")
    for index in frame:
        if (numbers := table.numbers(frame[index])) is None:
            raise UserError(
                f"{_bad_value(table, frame[index], index)}, or leave the column out with "
                + added("drop", dropped, index)
            )
        frame[index] = numbers
    _check_reading(table, frame)
    if drop is None or drop:
        doubtful = [i for i in doubtful_columns(frame, table.headers) if i not in kept]
        if doubtful:
            more = f", as do {len(doubtful) - 1} more" if doubtful[2:] else ""
            more = f", as does {table.column(doubtful[1])}" if len(doubtful) == 2 else more
            raise UserError(
                f"{table.column(doubtful[0])} looks like a label or an index{more}. Leave it out "
                f"with {added('drop', dropped, *doubtful[:9])}, or if it is data, add "
                + added("keep", kept, *doubtful[:9])
            )
    return points(frame.to_numpy(float))


def table_columns(table: Table, names: Iterable[str]) -> dict[str, Array]:
    """The named columns, each with its own dtype. One with no number in it is text."""
    frame, found = table.frame(), {}
    for name in names:
        values = frame[index := find_column(name, table.headers, table.width)]
        if (numbers := table.numbers(values)) is not None:
            found[name] = numbers.to_numpy(np.float32 if numbers.dtype.kind == "f" else None)
            continue
        words = values.astype("string").fillna("").str.strip()
        numeric = any(map(_NUMBER.fullmatch, words.unique()))
        if numeric or (values.hasnans and not table.missing):
            raise UserError(
                _bad_value(table, values if numeric else values.notna().map({True: 0}), index)
            )
        found[name] = words.to_numpy(str)
    _check_reading(table, frame.select_dtypes("number"))
    return found


def _bad_value(table: Table, values: pd.Series, index: int) -> str:
    spelt = values.astype(str)
    if table.decimal == "," and values.dtype.kind not in "biuf":
        spelt = spelt.str.replace(".", "?").str.replace(",", ".")
    usable = np.isfinite(pd.to_numeric(spelt, errors="coerce")) | (table.missing & values.isna())
    line = table.body[place := int(np.argmin(usable))]
    cell = [*table.cells(line), *[""] * table.width][index]
    if _GROUPED.fullmatch(cell) or (table.decimal == "," and re.fullmatch(r"-?\d*\.\d+", cell)):
        cause = f"{cell!r:.40} has grouped digits, or another decimal mark than the rest. {_PLAIN}"
    else:
        cause = f"{cell!r:.40} is not a number. Mend it" if cell else "a value is missing. Mend it"
        cause += ", set missing: keep" if pd.isna(values.iloc[place]) else ""
    return f"line {line.number:,}, {table.column(index)}: {cause}"


def _check_reading(table: Table, frame: pd.DataFrame) -> None:
    """Refuses a table that could as well be read in another way."""
    first, rest = frame.iloc[0].to_numpy(float), frame.iloc[1:100].to_numpy(float)
    line, cells = table.body[0], table.cells(table.body[0])
    # Years or wavelengths, over values that are nothing like them.
    if not table.told and not table.headers and len(first) > 2 and len(rest) > 1:
        steps = np.diff(first)
        regular = steps[0] > 0 and (steps == steps[0]).all()
        unlike = (rest % 1 != 0).mean() > 0.5 or first.min() > rest.max()
        if regular and unlike and all(cells[index].isdecimal() for index in frame):
            raise UserError(
                f"line {line.number:,} may be a header of numbers, or a point. Put # before a "
                f"header, or write a point's {first[0]:g} as {first[0]:g}.0"
            )
    if table.separator == "," and table.width % 2 == 0 and (frame.dtypes == "int64").all():
        names = table.cells(table.above[-1]) if table.above else []
        halved = 2 * len(names) == table.width and (len(names) > 1 or " " not in names[0])
        padded = table.width == 2 and any(re.search(r",0\d", row.text) for row in table.body)
        if padded or (halved and not _is_comment(table.above[-1])):
            raise UserError(
                f"line {line.number:,}: the commas in {line.text!r:.40} may mark decimals. Save "
                "the numbers with a decimal point, or give every column a header"
            )


def _is_comment(line: Line) -> bool:
    return line.text.startswith("#") and not _NUMBER.match(line.text)


def _is_data(cells: list[str], typical: list[str]) -> bool:
    numbers, filled = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells), sum(map(bool, cells))
    if numbers == filled or (numbers > 1 and 2 * numbers >= filled):
        return True
    if len(cells) != len(typical):
        return False
    # Columns of text don't count against it, and a header has no fractions.
    own = [a for a, b in zip(cells, typical, strict=True) if _NUMBER.fullmatch(b)]
    found = [cell for cell in own if _NUMBER.fullmatch(cell)]
    fraction = all(cells) and any(re.search(r"[.,]\d", cell) for cell in found)
    return bool(found) and (2 * len(found) >= len(own) or fraction)


def _numbers_columns(cells: list[str], below: list[str]) -> bool:
    """Whether this is the header 0, 1, 2, … that pandas writes for an array."""
    names = cells[1:] if not cells[0] else cells
    counts = names == [str(i) for i in range(len(names))]
    return counts and (len(names) > 2 or not cells[0] or not any(map(str.isdigit, below)))
