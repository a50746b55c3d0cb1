"""The rows of a text file, read one by one so that the file is never held whole."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, TypeVar

from charset_normalizer import from_bytes
from clevercsv import Detector

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.data.dialect import SEPARATORS, Dialect, Row

T = TypeVar("T")
# Not UTF-16 without its byte-order mark: the library would take some cp1252 files for that.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_COMMENT = re.compile(r"#(?!(?i:n/a|[a-z/0]+[!?]))")  # #N/A and #DIV/0! are a spreadsheet's cells
_BLANK = re.compile(r'[\s,;|"]*')
_UNFAMILIAR = (
    r"(?<=\d)(?:[eE][-+]?\d+|[ \u00a0\u202f'’]\d{3}(?!\d))"  # parts of numbers, to clevercsv
)


class Text:
    def __init__(self, file: IO[bytes], given: Dialect):
        start = file.read(2**20).rstrip(bytes(range(128, 256)))  # it may end within a character
        # A table of numbers is like no language, so judge as little of it as the library allows.
        found = from_bytes(start, 1, 1, threshold=100, cp_isolation=_ENCODINGS).best()
        if not (encoding := given.encoding or (found and found.encoding)):
            raise _not_text()
        # A stray byte in a column of names must not stop the numbers from being read.
        self._file = io.TextIOWrapper(file, encoding, "backslashreplace")
        self._comments = given.comments is not False
        self.separator = given.separator or self._separator(given)

    def _separator(self, given: Dialect) -> str:
        lines = (one for one in self._lines() if not (_BLANK.fullmatch(one) or self._skips(one)))
        head = first(((line, len(line)) for line in lines), 2**20, 2000)
        # A title or a footer may be punctuated otherwise, so it counts for little.
        middle = first(((line, len(line)) for line in head[len(head) // 2 :]), 2**14, 20, 1)
        sample = re.sub(_UNFAMILIAR, "", "".join(middle + head[: min(3, len(head) // 2)])[: 2**16])
        taken = () if '"' in sample else (given.decimal, given.thousands)
        counts = {
            mark: sum(mark in line.strip() for line in middle) for mark in SEPARATORS.values()
        }
        marks = [k for k in counts if 2 * counts[k] > max(counts.values()) and k not in taken]
        marks = marks or ["\t"]  # a table of one column has no separator, and any will do
        found = Detector().detect(sample, marks, method="consistency")
        return str((found and found.delimiter) or marks[0])

    def _skips(self, line: str) -> bool:
        return self._comments and bool(_COMMENT.match(line))

    def _lines(self) -> Iterator[str]:
        self._file.seek(0)
        for line in iter(partial(self._file.readline, limits.LINE_CHARACTERS + 1), ""):
            check_limit("a line's length", len(line), limits.LINE_CHARACTERS, "Save a .npy file")
            if "\0" in line:
                raise _not_text()
            yield line.removeprefix("\ufeff").replace("−", "-")

    def counts(self) -> Iterator[int]:
        """How many lines that aren't empty there are so far, quickly."""
        self._file.seek(0)
        count = 0
        while text := self._file.read(2**16):
            yield (count := count + sum(map(bool, text.split("\n")[:-1])))

    def rows(self) -> Iterator[Row]:
        """All but the blank lines. One pass must end before the next begins."""
        lines, number, spaced = self._lines(), 0, self.separator == " "

        def continued(line: str) -> Iterator[str]:
            """The reader asks for more lines only while it is within a quoted cell."""
            nonlocal number
            yield line.expandtabs().strip() + "\n" if spaced else line
            for more in () if self._skips(line) else lines:
                number += 1
                yield more
            if not self._skips(line):
                raise csv.Error("a quote isn't closed")

        for line in lines:
            start = number = number + 1
            if _BLANK.fullmatch(line):
                cells = []
            elif '"' not in line and not spaced:  # as the reader would, but faster
                cells = line.split(self.separator)
            else:
                reader = csv.reader(
                    continued(line), delimiter=self.separator, skipinitialspace=True
                )
                try:
                    cells = next(reader)
                except csv.Error as error:
                    raise UserError(f"line {start:,} is not a row of a table: {error}") from None
            if cells or line.strip(" \n"):
                yield Row(start, [*map(str.strip, cells)], self._skips(line))


def first(sized: Iterable[tuple[T, int]], size: int, count: int, least: int = 5) -> list[T]:
    """The first items, until their sizes add up to `size` or there are `count` of them."""
    found = []
    for item, own in sized:
        found.append(item)
        size -= own
        if len(found) == count or (size <= 0 and len(found) >= least):
            break
    return found


def _not_text() -> UserError:
    return UserError("is not text. Save it as CSV, or set encoding")
