"""The lines of a text file, read in blocks so that the file is never held whole."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple

from charset_normalizer import from_bytes

from snrbench.core import limits
from snrbench.core.errors import UserError

BLOCK = 2**21  # characters
# Not UTF-16 without its byte-order mark: the library would take some cp1252 files for that.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_START = 2**20  # bytes, from which the encoding is found
_BLANK = r'(?:[^\S\n]|[,;|"])*+'
_COMMENT = r"#(?!(?i:n/a|[a-z/0]+[!?])).*"  # but #N/A and #DIV/0! are a spreadsheet's cells
# A line, and the next ones if a quoted cell runs on into them.
_RECORD = re.compile(r'(#[^\n]*+|(?:[^\n"]++|(?<![^\n\t;|, ])"[^"]*+"|")*+)\n')
_QUOTED_LINES = 100  # the most that one cell is expected to span


class Line(NamedTuple):
    number: int
    text: str


class Block(NamedTuple):
    number: int  # of its first line
    text: str
    rows: str  # the text without its blank lines and comments

    def line(self, place: int) -> Line:
        """The line that `place` in `rows` is on."""
        row = self.rows[self.rows.rfind("\n", 0, place) + 1 :].partition("\n")[0]
        return Line(self.number + self.text.split("\n").index(row), row)


class Text:
    def __init__(self, file: IO[bytes], encoding: str | None, comments: bool):
        # A stray byte in a column of names must not stop the numbers from being read.
        self._file = io.TextIOWrapper(file, encoding or _encoding(file), "backslashreplace")
        self._comment = re.compile(_COMMENT if comments else "(?!)")
        self._skipped = re.compile(rf"\n(?:{_BLANK}|{self._comment.pattern})(?=\n)")

    def is_comment(self, line: Line) -> bool:
        return bool(self._comment.match(line.text))

    def lines(self, block: Block) -> Iterator[Line]:
        """Those that aren't blank."""
        number = block.number
        for record in _RECORD.finditer(block.text):
            if not re.fullmatch(_BLANK, record[1]):
                yield Line(number, record[1])
            number += record[0].count("\n")

    def rows(self, block: Block) -> Iterator[Line]:
        return (line for line in self.lines(block) if not self.is_comment(line))

    def blocks(self, start: int = 1, size: int | None = None) -> Iterator[Block]:
        """From the line numbered `start`. One pass must end before the next begins."""
        self._file.seek(0)
        number = start
        for _ in range(start - 1):
            self._line()
        while text := self._file.read(size or BLOCK) + self._line():
            quotes = text.count('"')
            for line in islice(iter(self._line, ""), _QUOTED_LINES * (quotes % 2)):
                text, quotes = text + line, quotes + line.count('"')
                if not quotes % 2 or len(text) > limits.LINE_CHARACTERS:
                    break
            text = text.removeprefix("\ufeff").removesuffix("\n").replace("−", "-") + "\n"
            yield Block(number, text, self._skipped.sub("", "\n" + text)[1:])
            number += text.count("\n")

    def _line(self) -> str:
        line = self._file.readline(limits.LINE_CHARACTERS + 1)
        if len(line) > limits.LINE_CHARACTERS:
            raise UserError(
                f"has a line that is past the limit of {limits.LINE_CHARACTERS:,} characters. "
                "Give a row for each point, or save a .npy file"
            )
        return line


def _encoding(file: IO[bytes]) -> str:
    """Whichever of `_ENCODINGS` the file's start is in."""
    start = file.read(_START)
    while len(start) > _START - 1000 and start[-1] > 127:  # it may end within a character
        start = start[:-4]
    # A table of numbers is like no language, so judge as little of it as the library allows.
    found = from_bytes(start, steps=1, chunk_size=1, threshold=100, cp_isolation=_ENCODINGS).best()
    if found is None:
        raise UserError("is not text. Save it as CSV, or set encoding")
    return found.encoding
