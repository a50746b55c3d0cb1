"""How a CSV separates its cells and writes its numbers: as the config says, or as it must be."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from snrbench.core.errors import UserError
from snrbench.data.text import Block, Line

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
GROUPED = r"[-+]?[1-9]\d{0,2}(?:[.,'’\s]\d{3})+(?:[.,]\d*)?"
# Or what stands for a missing one, so that a first row with #DIV/0! isn't skipped as a title.
_NUMBER = re.compile(
    rf"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|{GROUPED}|[-+]?inf|true|false"
    r"|-?nan?|#?n/a|\?|#[a-z/0]+[!?]",
    re.IGNORECASE,
)
_PLAIN = re.compile(rf"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|{GROUPED}", re.IGNORECASE)
_OTHER = {".": ",", ",": "."}
_ALIKE = {"'": "'’", " ": " \u00a0\u202f"}  # what a spreadsheet writes for these marks


class Dialect(NamedTuple):
    """The config's keys for a CSV. Each that is None is found from the file."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    comments: bool | None = None


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def split(line: Line, separator: str) -> list[str]:
    text = line.text.expandtabs().strip() if separator == " " else line.text
    try:
        row = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise UserError(f"line {line.number:,} is not a row of a table: {error}") from None
    return [cell.strip() for cell in row]


def separators(rows: Sequence[Line], given: Dialect) -> list[str]:
    """The marks that split these rows, those that leave the most of them as numbers first."""
    if given.separator:
        return [given.separator]
    bare = [re.sub(r'"[^"]*"', "", row.text.strip()) for row in rows]
    counts = {mark: sum(mark in row for row in bare) for mark in SEPARATORS.values()}
    marks = [mark for mark, count in counts.items() if 2 * count > max(counts.values())]
    if not any('"' in row.text for row in rows):
        marks = [mark for mark in marks if mark not in (given.decimal, given.thousands)]

    def fit(mark: str) -> tuple[bool, bool, int]:
        cells = (cell for row in rows for cell in split(row, mark))
        digits = sum(len(cell) for cell in cells if _PLAIN.fullmatch(cell))
        return digits > 0, mark != " ", digits  # a space may just be part of a name

    # A table of one column has no separator, and any will do.
    return sorted(marks, key=fit, reverse=True) or ["\t"]


def _cells(number: str, mark: str, separator: str) -> re.Pattern[str]:
    """Finds the cells that match `number`, which has `mark` in it."""
    if mark == separator:
        return re.compile(f'" *({number}) *"')
    inside = rf"[^\n{re.escape(separator)}]"
    return re.compile(f'(?<!{inside}) *"?({number})"? *(?!{inside})')


def ungrouped(rows: str, separator: str, thousands: str | None) -> str:
    """Without the marks between groups of digits. pandas would drop the point of 1.5 as well."""
    if not thousands:
        return rows
    marks = _ALIKE.get(thousands, thousands)
    decimals = re.escape(_OTHER.get(thousands, ".,"))
    number = rf"[-+]?[1-9]\d{{0,2}}(?:[{marks}]\d{{3}})+(?:[{decimals}]\d*)?"
    removed = str.maketrans("", "", marks)
    return _cells(number, thousands, separator).sub(lambda cell: cell[0].translate(removed), rows)


def decimal_mark(
    blocks: Callable[[], Iterable[Block]], sample: list[list[str]], separator: str, given: Dialect
) -> str:
    """`sample` has the cells of the first rows."""
    if mark := given.decimal or _OTHER.get(given.thousands or ""):
        return mark

    def marked(mark: str) -> Iterator[tuple[Block, re.Match[str]]]:
        pattern = _cells(
            rf"[-+]?[\d'’\u00a0\u202f.]*[{mark}][\d.,]+(?:[eE][-+]?\d+)?", mark, separator
        )
        for block in blocks():
            if ('"' if mark == separator else mark) in block.rows:
                yield from ((block, cell) for cell in pattern.finditer(block.rows))

    def telling(mark: str) -> str | None:
        """The first number that shows `mark` to be more than a separator of thousands."""
        first = None
        for block, cell in marked(mark):
            if given.thousands or not _may_group(cell[1], mark):
                return cell[1]
            first = first or (block.line(cell.start(1)), cell[1])
        if first:
            raise UserError(
                f"line {first[0].number:,}: the {'comma' if mark == ',' else 'point'} in "
                f"{first[1]} may mark decimals or thousands. "
                f'Set decimal: "{mark}", or thousands: "{mark}"'
            )
        return None

    if number := telling(","):
        return "." if re.search(r",.*\.", number) else ","
    # Spreadsheets write semicolons where the decimal mark is a comma. With any other separator,
    # only a column such as 850, 1.020, 990 casts doubt on a point.
    mixed = (
        any(_may_group(cell, ".") for cell in column)
        and any(re.fullmatch(r"[-+]?[1-9]\d{1,2}", cell) for cell in column)
        for column in zip(*sample, strict=False)
    )
    if separator == ";" or any(mixed):
        telling(".")
    return "."


def _may_group(cell: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+", cell))
