"""A table's cells, and which of its rows are points."""

import re
from collections.abc import Iterator, Sequence
from statistics import mode
from typing import IO

import numpy as np
import pandas as pd

from snrbench.core.errors import UserError
from snrbench.core.limits import check_size
from snrbench.core.models import Array
from snrbench.data.dialect import Dialect, Marks, Row, is_number
from snrbench.data.header import counts_columns, is_data, is_word, lacks_values, may_name_columns
from snrbench.data.text import Text, first

BLOCK = 2**18  # cells that are held as text at a time
_FOOTER = re.compile(r"(grand )?totals?|sum|mean|average")
_HEAD, _SAMPLE = 2000, 100  # rows: in which the table must start, and that stand for the rest


class Table:
    """A DataFrame as a table. `missing` is the config's key."""

    row = "row"  # what a message calls one
    unused: Sequence[str] = ()  # the columns that are empty, or that no field names

    def __init__(self, frame: pd.DataFrame, missing: str | None):
        check_size(frame.size)
        self._frame, self.missing, self.marks = frame, missing, Marks(Dialect())
        self.headers, (self.count, self.width) = [[*map(str, frame.columns)]], frame.shape
        self.blank, self.notes = set[int](), list[str]()

    def blocks(self) -> Iterator[tuple[Sequence[int], Array]]:
        """Some rows' numbers at a time, and their cells [rows, width]."""
        for start in range(0, self.count, rows := 1 + BLOCK // self.width):
            cells = self._frame.iloc[start : start + rows].to_numpy(object)
            yield range(start + 1, start + 1 + rows), np.where(pd.isna(cells), "", cells)

    def numbers(self, cells: Array) -> Array:
        """Integers, booleans, or reals with NaN for whatever is no number."""
        flat, odd = cells.flatten(), np.ones(cells.size, bool)
        if self.marks.decimal == ".":
            odd = np.isnan(found := pd.to_numeric(flat, errors="coerce"))
        if odd.any():
            flat[odd] = [self.marks.plain(str(cell)) for cell in flat[odd]]
            found = pd.to_numeric(flat, errors="coerce")
        return np.reshape(found, cells.shape)

    def name(self, index: int) -> str:
        return next((header[index] for header in self.headers if header[index]), "")

    def column(self, index: int) -> str:
        return f"column {index + 1}" + (f" ({name!r:.40})" if (name := self.name(index)) else "")

    def check_header(self, columns: Sequence[int]) -> None:
        """Refuses a first row that could as well name these `columns`."""


class Csv(Table):
    """As people save one: with or without a title, a header, comments and empty rows."""

    row = "line"

    def __init__(self, file: IO[bytes], given: Dialect, missing: str | None):
        self._text, self._given, self.missing = Text(file, given), given, missing
        sizes = ((row, len(row.cells) + 4) for row in self._text.rows() if row.cells)
        lines = first(sizes, max(2 * BLOCK, _HEAD), 0)
        rows = [row for row in lines if not row.comment][:_HEAD]
        if (start := self._start(lines, rows) if rows else 0) >= len(rows):
            commented = ", or comments: false if they start with #" * (len(rows) < len(lines))
            raise UserError(f"has no rows of numbers. If it should, set separator{commented}")
        self._first, self._sample = rows[start], rows[start : start + _SAMPLE]
        self._above = [row for row in lines if row.number < self._first.number]
        self.width, self.headers = len(self._first.cells), self._headers(lines, self._first)
        del lines, rows
        self._check_commas()
        self._survey()
        self._check_line_above()

    def _start(self, lines: list[Row], rows: list[Row]) -> int:
        """Which of `rows` is the first point."""
        middle = [row.cells for row in rows[len(rows) // 2 :][:20]]
        width = mode(map(len, middle))
        self._typical = typical = next(cells for cells in middle if len(cells) == width)
        if (header := self._given.header) is None:
            found = (i for i, row in enumerate(rows) if is_data(row.cells, typical))
            pair = rows[(start := next(found, len(rows))) :][:2]
            counts = len(pair) == 2 and counts_columns(pair[0].cells, pair[1].cells)
            if counts and self._headers(lines, rows[start]):
                raise _header_or_point(rows[start])
            return start + counts

        def fills(row: Row) -> bool:
            cells = self._names(row)
            padded = len(cells) > 1 and not any(cells[1:]) and not is_number(cells[0])
            return len(cells) == width and not padded

        top = next(filter(fills, lines if header else rows), rows[0])
        for row in [row for row in lines if row.number < top.number][-1:]:
            # R writes no name for the column of row names.
            if header and 1 < len(self._names(row)) == width - 1 and is_data(top.cells, typical):
                raise UserError(f"line {row.number:,} has a name too few. Add it, or delete it")
        return sum(row.number < top.number + header for row in rows)

    def _headers(self, lines: list[Row], point: Row) -> list[list[str]]:
        names = (self._names(row) for row in lines if row.number < point.number)
        # A spreadsheet pads a title to the table's width.
        return [row for row in names if len(row) == len(point.cells) and any(row[1:] or row)]

    def _names(self, row: Row) -> list[str]:
        name, *others = row.cells
        if row.comment and name == "#" and self._text.separator == " ":
            return others
        return [re.sub(r"^# *(?=\w)", "", name) if row.comment else name, *others]

    def _points(self) -> Iterator[Row]:
        """The rows of data, each of the table's width. It notes the other rows among them."""
        repeats, skipped = [row.cells for row in self._above], dict[str, list[int]]()
        for row in self._text.rows():
            if row.comment:
                self._check_comment(row)
            elif not row.cells and row.number > (self._above[-1].number if self._above else 0):
                if self.missing == "refuse":
                    raise UserError(f"line {row.number:,} has no values. Delete it")
                skipped.setdefault("has no values", []).append(row.number)
            elif row.number < self._first.number:
                continue
            elif row.cells in repeats and self._is_header_again(row):
                skipped.setdefault("repeats the header", []).append(row.number)
            elif (short := self.width - len(row.cells)) < 0 or (short and self.missing == "keep"):
                raise UserError(
                    f"line {row.number:,} has {len(row.cells)} values, and line "
                    f"{self._first.number:,} has {self.width}. Mend it, or set separator or header"
                )
            else:
                yield Row(row.number, row.cells + [""] * short) if short else row
        self.notes = [
            f"Line {lines[0]:,} {why} and is skipped"
            + f", as are {len(lines) - 1:,} more" * (len(lines) > 1)
            for why, lines in skipped.items()
        ]

    def _chunks(self) -> Iterator[list[Row]]:
        points = ((row, self.width + 4) for row in self._points())  # a row has a cost of its own
        # A small chunk stays in the cache, but each field has a cost for each chunk.
        least = min(256, 1 + BLOCK // (self.width + 4))
        return iter(lambda: first(points, BLOCK // 16, 0, least), [])

    def blocks(self) -> Iterator[tuple[Sequence[int], Array]]:
        for rows in self._chunks():
            yield [row.number for row in rows], np.array([row.cells for row in rows], object)

    def _survey(self) -> None:
        """Counts the points and finds their marks, before any is converted."""
        for lines in self._text.counts():
            check_size((lines - len(self._above)) * self.width)
        self.count, self.marks, last = 0, Marks(self._given), list[Row]()
        # A separator at the end of each line leaves an empty column.
        self.blank = {i for i in range(self.width) if not self.name(i)}
        for rows in self._chunks():
            self.count, last = self.count + len(rows), [*last, *rows[-2:]][-2:]
            self.marks.see(rows)
            self.blank = {i for i in self.blank if not any(row.cells[i] for row in rows)}
        self.marks.settle(self._sample, self._text.separator)
        *before, label = (row.cells[0].lower() for row in last or [self._first])
        if _FOOTER.fullmatch(label) and label not in before:
            raise UserError(
                f"line {last[-1].number:,} looks like a {label}, not a point. Delete it"
            )

    def _is_header_again(self, row: Row) -> bool:
        """Appending writes the header again. But one of numbers could be a point as well."""
        cells = [cell for one in self._sample if one.cells != row.cells for cell in one.cells]
        whole = [int(cell) for cell in cells if re.fullmatch(r"-?\d{1,18}", cell)]
        counted = all(re.fullmatch(r"\d{1,18}", cell) for cell in row.cells)
        if not counted or 2 * len(whole) <= len(cells) or max(map(int, row.cells)) > max(whole):
            return True
        if self._given.header:
            return False
        raise UserError(
            f"line {row.number:,} may be the header again, or a point. Delete it if it is the "
            "header, or else set header: true"
        )

    def _check_commas(self) -> None:
        """Refuses pairs of whole numbers that could as well be decimals."""
        given, rows = self._given, [row.cells for row in self._sample]
        whole = all(re.fullmatch(r"[-+]?\d+([eE][-+]?\d+)?", cell) for row in rows for cell in row)
        told = given.separator or given.decimal == "."
        if told or self._text.separator != "," or self.width % 2 or not whole:
            return
        names = next((row.cells for row in self._above[-1:] if not row.comment), [])
        halved = 2 * len(names) == self.width and (len(names) > 1 or " " not in names[0])
        # Whole numbers are not written as the halves of 1,05 and -0,5 and 1,25e-03 are.
        odd = r".*,(0\d|\d\d+[eE])" + "|-0," * (not self.headers)
        pairs = [",".join(row) for row in rows if len(row) == 2 == self.width]
        signed = any(re.search(",[-+]", pair) for pair in pairs)
        if halved or (not signed and any(re.match(odd, pair) for pair in pairs)):
            raise UserError(
                f"line {self._first.number:,}: the commas in {','.join(rows[0])!r:.40} may mark "
                'decimals. Set decimal: ",", or separator: ","'
            )

    def _check_comment(self, row: Row) -> None:
        """Refuses a comment that could as well be a point whose name starts with #."""
        cells, typical, given = ["#", *row.cells[1:]], self._typical, self._given
        if given.comments is not None or is_number(typical[0]) or len(cells) != self.width:
            return
        # The first line of the table's width is its header, even if that is of numbers.
        full = [one for one in self._above if len(self._names(one)) == self.width][:1]
        named = full and (given.header or self._may_be_header(full, range(self.width)))
        header = full[0].number if named else 0
        # Above the table, a spreadsheet pads a comment to the same width.
        empty = row.number > (header or self._first.number) and lacks_values(cells, typical)
        if row.number > header and (empty or (any(cells[1:]) and is_data(cells, typical))):
            raise UserError(
                f"line {row.number:,} starts with #, and may be a comment or a point. "
                "Set comments: true to skip such lines, or comments: false to read them"
            )

    def _check_line_above(self) -> None:
        """Refuses to skip, as a title or a row of units, what could be a point with no values."""
        if self._given.header or not self._above or (row := self._above[-1]).comment:
            return
        # pandas writes such a line, with the name of the index, under a header of several rows.
        headers, typical = len(self._headers(self._above[:-1], self._first)), self._typical
        units = set(row.cells) <= {"", "-", "–"}
        doubtful = headers < 2 if self.missing == "keep" else headers == 1 and not units
        if doubtful and any(map(is_number, typical)) and lacks_values(row.cells, typical):
            raise UserError(
                f"line {row.number:,} may be a title, or a point with no values. Delete it, or "
                "write NA for each value"
            )

    def _may_be_header(self, above: list[Row], columns: Sequence[int]) -> bool:
        """Whether the row `above` the points, or else the first of them, may name `columns`."""
        rows = [(row.cells + [""] * self.width)[: self.width] for row in above + self._sample]
        if len(rows) < 2:
            return False
        reals, words = (
            self.numbers(np.array(rows, object)) * 1.0,
            np.array([*map(is_word, rows[0])]),
        )
        numbers = [i for i in columns if is_number(rows[0][i])]
        return bool(
            (len(rows) > 2 and (words & np.isfinite(reals[1:]).all(0)).any())
            or (numbers and counts_columns(*([row[i] for i in numbers] for row in rows[:2])))
            or may_name_columns(reals[0, columns], reals[1:, columns])
        )

    def check_header(self, columns: Sequence[int]) -> None:
        if self._given.header is None and not self.headers and self._may_be_header([], columns):
            words = filter(is_word, (self._first.cells[i] for i in columns))
            raise _header_or_point(self._first, next(words, ""))


def _header_or_point(row: Row, word: str = "") -> UserError:
    point = f"a point with the text {word!r:.40}" if word else "a point"
    return UserError(
        f"line {row.number:,} may be a header of numbers, or {point}. Set header: true if the "
        "columns have names, or header: false if they have none"
    )
