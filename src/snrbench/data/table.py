"""A CSV as people save it, with or without a title and a header, parsed by pandas in blocks."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import mode
from typing import IO

import numpy as np
import pandas as pd

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.core.models import Array
from snrbench.data import text
from snrbench.data.dialect import (
    Dialect,
    decimal_mark,
    is_number,
    separators,
    split,
    ungrouped,
)
from snrbench.data.header import counts_columns, is_data, is_word, lacks_values, may_name_columns
from snrbench.data.text import Block, Line, Text

_FOOTER = re.compile(r"(grand )?totals?|sum|mean|average")
_HEAD, _SAMPLE = 2000, 100  # rows: in which the table must start, and that stand for the rest


class Table:
    """The lines of a file, told apart: its rows of data, and the headers above them."""

    def __init__(self, file: IO[bytes], given: Dialect, missing: bool = False):
        """With `missing`, a cell may have no value."""
        self.given, self.missing = given, missing
        self.text = Text(file, given.encoding, given.comments is not False)
        lines = self._head()
        rows = [line for line in lines if not self.text.is_comment(line)]
        start = self._start(lines, rows) if rows else 0
        if start >= len(rows):
            commented = ", or comments: false if they start with #" * (len(rows) < len(lines))
            raise UserError(f"has no rows of numbers. If it should, set separator{commented}")
        self.first, self.sample = rows[start], rows[start : start + _SAMPLE]
        self.width = len(self.cells(self.first))
        self.above = [line for line in lines if line.number < self.first.number]
        self.headers = self._headers(lines, self.first)
        self.most_rows = self._count()
        sample = [*map(self.cells, self.sample)]
        self._check_separator(sample)
        self.decimal = decimal_mark(self._blocks, sample, self.separator, given)
        self._check_comments()
        self._check_line_above()

    def _head(self) -> list[Line]:
        lines, rows = list[Line](), 0
        for block in self.text.blocks(size=text.BLOCK // 8):
            if "\0" in block.text:
                raise UserError("is not text. Save it as CSV, or set encoding")
            for line in self.text.lines(block):
                # Wide rows would take gigabytes as cells, so this can't wait for the separator.
                marks = max(map(line.text.count, "\t;|,")) or len(line.text.split(None, 10**6))
                check_limit("a row's length", marks, limits.FILE_COLUMNS, "Save a .npy file")
                lines.append(line)
                rows += not self.text.is_comment(line)
                if rows == _HEAD or len(lines) == 50 * _HEAD:
                    return lines
            if rows > 4 or sum(len(line.text) for line in lines) > 4 * limits.LINE_CHARACTERS:
                break
        return lines

    def _start(self, lines: list[Line], rows: list[Line]) -> int:
        """Which of `rows` is the first point."""
        middle = rows[len(rows) // 2 :][:20]  # a title or a footer may be punctuated otherwise
        self.separator, *self._rivals = separators(middle, self.given)
        width = mode(len(self.cells(row)) for row in middle)
        self.typical = typical = next(row for row in map(self.cells, middle) if len(row) == width)
        if (header := self.given.header) is None:
            found = (i for i, row in enumerate(rows) if is_data(self.cells(row), typical))
            start = next(found, len(rows))
            pair = [*map(self.cells, rows[start : start + 2])]
            counts = len(pair) == 2 and counts_columns(*pair)
            if counts and self._headers(lines, rows[start]):
                raise _header_or_point(rows[start])
            return start + counts

        def fills(line: Line) -> bool:
            cells = self._names(line)
            padded = len(cells) > 1 and not any(cells[1:]) and not is_number(cells[0])
            return len(cells) == width and not padded

        first = next(filter(fills, lines if header else rows), rows[0])
        before = [line for line in lines if line.number < first.number][-1:]
        # R writes no name for the column of row names.
        short = any(1 < len(self._names(line)) == width - 1 for line in before)
        if header and short and is_data(self.cells(first), typical):
            raise UserError(
                f"line {before[0].number:,} has a name too few. Add it, or delete a title there"
            )
        return sum(row.number < first.number + header for row in rows)

    def _headers(self, lines: list[Line], first: Line) -> list[list[str]]:
        width = len(self.cells(first))
        names = (self._names(line) for line in lines if line.number < first.number)
        # A spreadsheet pads a title to the table's width.
        return [row for row in names if len(row) == width and any(row[1:] or row)]

    def cells(self, line: Line) -> list[str]:
        return split(line, self.separator)

    def _names(self, line: Line) -> list[str]:
        bare = re.sub(r"^# *(?=\w)", "", line.text) if self.text.is_comment(line) else line.text
        return self.cells(line._replace(text=bare))

    def name(self, index: int) -> str:
        return next((header[index] for header in self.headers if header[index]), "")

    def column(self, index: int) -> str:
        return f"column {index + 1}" + (f" ({name!r:.40})" if (name := self.name(index)) else "")

    def _blocks(self) -> Iterator[Block]:
        # pandas has a cost for each column of each block, so a wide table takes larger ones.
        size = min(max(text.BLOCK, self.width * text.BLOCK // 5000), 4 * text.BLOCK)
        return self.text.blocks(self.first.number, size)

    def _count(self) -> int:
        """The lines of data, before any is parsed, so that a file past the limit costs little."""
        count, last = 0, list[Block]()
        for block in self._blocks():
            count += block.rows.count("\n")
            if count * self.width > limits.FILE_VALUES:
                raise UserError(
                    f"its number of values is past the limit of {limits.FILE_VALUES:,}. "
                    "Use a part of the data"
                )
            last = [*last[-1:], block] if block.rows else last
        ends = [row for block in last for row in block.rows.rsplit("\n", 3)[-3:-1]]
        *before, label = (self.cells(Line(0, row))[0].lower() for row in ends[-2:])
        if _FOOTER.fullmatch(label) and label not in before:
            line = last[-1].line(len(last[-1].rows) - 1)
            raise UserError(f"line {line.number:,} looks like a {label}, not a point. Delete it")
        return count

    def _check_separator(self, sample: list[list[str]]) -> None:
        """Refuses a table that could as well be split in another way."""
        if self.given.separator:
            return
        over = [line for line in self.above[-1:] if not self.text.is_comment(line)]
        words = not all(map(is_number, filter(None, self.typical)))
        for mark in self._rivals if over and words and not self.headers else ():
            if mark != " " and len({len(split(line, mark)) for line in over + self.sample}) == 1:
                raise UserError(
                    f"line {self.first.number:,} may be split at {self.separator!r} or at "
                    f"{mark!r}. Set separator"
                )
        whole = all(
            re.fullmatch(r"[-+]?\d+([eE][-+]?\d+)?", cell) for row in sample for cell in row
        )
        if self.separator == "," and self.width % 2 == 0 and whole and self.given.decimal != ".":
            names = self.cells(over[0]) if over else []
            halved = 2 * len(names) == self.width and (len(names) > 1 or " " not in names[0])
            # Whole numbers are not written as the halves of 1,05 and -0,5 and 1,25e-03 are.
            odd = r".*,(0\d|\d\d+[eE])" + "|-0," * (not self.headers)
            pairs = [",".join(row) for row in sample if len(row) == 2 == self.width]
            signed = any(re.search(",[-+]", pair) for pair in pairs)
            if halved or (not signed and any(re.match(odd, pair) for pair in pairs)):
                raise UserError(
                    f"line {self.first.number:,}: the commas in {self.first.text!r:.40} may mark "
                    'decimals. Set decimal: ",", or separator: ","'
                )

    def _check_comments(self) -> None:
        """Refuses a comment that could as well be a point whose name starts with #."""
        if self.given.comments is not None or is_number(self.typical[0]):
            return
        # The first line of the table's width is its header, even if that is of numbers.
        full = [line for line in self.above if len(self._names(line)) == self.width][:1]
        named = self.given.header or self._may_be_header(full + self.sample, range(self.width))
        header = full[0].number if full and named else 0
        for block in self.text.blocks():
            lines = self.text.lines(block) if "\n#" in "\n" + block.text else ()
            for line in filter(self.text.is_comment, lines):
                cells = ["#", *self.cells(line)[1:]]
                valued = any(cells[1:]) and is_data(cells, self.typical)
                # Above the table, a spreadsheet pads a comment to the same width.
                inside = line.number > (header or self.first.number)
                empty = inside and lacks_values(cells, self.typical)
                if len(cells) == self.width and line.number > header and (valued or empty):
                    raise UserError(
                        f"line {line.number:,} starts with #, and may be a comment or a point. "
                        "Set comments: true to skip such lines, or comments: false to read them"
                    )

    def _check_line_above(self) -> None:
        """Refuses to skip, as a title or a row of units, what could be a point with no values."""
        if self.given.header or not self.above or self.text.is_comment(line := self.above[-1]):
            return
        # pandas writes such a line, with the name of the index, under a header of several rows.
        headers = sum(bool(self._headers([one], self.first)) for one in self.above[:-1])
        units = set(cells := self.cells(line)) <= {"", "-", "–"}
        doubtful = headers < 2 if self.missing else headers == 1 and not units
        if doubtful and any(map(is_number, self.typical)) and lacks_values(cells, self.typical):
            raise UserError(
                f"line {line.number:,} may be a title, or a point with no values. Delete it, or "
                "write NA for each value"
            )

    def _reals(self, lines: Sequence[Line]) -> Array:
        """[lines, columns], with NaN for whatever is not a number."""
        rows = (ungrouped(line.text, self.separator, self.given.thousands) for line in lines)
        cells = [self.cells(Line(0, row)) + [""] * self.width for row in rows]
        spelt = [cell.replace(self.decimal, ".") for row in cells for cell in row[: self.width]]
        return np.asarray(pd.to_numeric(spelt, errors="coerce"), float).reshape(-1, self.width)

    def _may_be_header(self, lines: Sequence[Line], columns: Sequence[int]) -> bool:
        """Whether the first of `lines` may name these `columns` of the others."""
        if len(lines) < 2:
            return False
        reals, cells, below = self._reals(lines), *map(self.cells, lines[:2])
        words = np.array([*map(is_word, cells[: self.width])])
        numbers = [i for i in columns if i < min(len(cells), len(below)) and is_number(cells[i])]
        return bool(
            (len(lines) > 2 and (words & np.isfinite(reals[1:, : len(words)]).all(0)).any())
            or (numbers and counts_columns(*([row[i] for i in numbers] for row in (cells, below))))
            or may_name_columns(reals[0, columns], reals[1:, columns])
        )

    def check_header(self, columns: Sequence[int]) -> None:
        """Refuses a first row that could as well name these `columns`."""
        if (
            self.given.header is None
            and not self.headers
            and self._may_be_header(self.sample, columns)
        ):
            cells = self.cells(self.first)
            words = (cells[i] for i in columns if is_word(cells[i]))
            raise _header_or_point(self.first, next(words, ""))

    def frames(self) -> Iterator[tuple[Block, pd.DataFrame]]:
        for block in self._blocks():
            if not block.rows:
                continue
            # pandas would take a long first row's extra cells for an index.
            if len(self.cells(line := next(self.text.rows(block)))) > self.width:
                raise self._uneven(line)
            frame = self.parse(block)
            # It fills a short row with NaN, which only `missing` would let through.
            rows = self.text.rows(block) if self.missing and frame[self.width - 1].hasnans else ()
            if short := next((row for row in rows if len(self.cells(row)) < self.width), None):
                raise self._uneven(short)
            yield block, frame

    def parse(self, block: Block, dtype: dict[int, type] | None = None) -> pd.DataFrame:
        rows = ungrouped(block.rows, self.separator, self.given.thousands)
        try:
            return pd.read_csv(
                io.BytesIO(rows.encode()),
                sep=r"\s+" if self.separator == " " else self.separator,
                decimal=self.decimal,
                names=range(self.width),
                dtype=dtype,
                skipinitialspace=True,
                low_memory=False,
                na_values=["?", "na", "Na", "NAN"],
            )
        except pd.errors.ParserError as error:
            odd = (line for line in self.text.rows(block) if len(self.cells(line)) != self.width)
            if line := next(odd, None):
                raise self._uneven(line) from None
            raise UserError(f"has a quote that isn't closed: {error}") from None

    def row(self, block: Block, place: int) -> Line:
        return next(islice(self.text.rows(block), place, None))

    def _uneven(self, line: Line) -> UserError:
        return UserError(
            f"line {line.number:,} has {len(self.cells(line))} values, and line "
            f"{self.first.number:,} has {self.width}. Mend it, or set separator or header"
        )


def _header_or_point(line: Line, word: str = "") -> UserError:
    point = f"a point with the text {word!r:.40}" if word else "a point"
    return UserError(
        f"line {line.number:,} may be a header of numbers, or {point}. Set header: true if the "
        "columns have names, or header: false if they have none"
    )
