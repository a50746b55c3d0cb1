"""How a CSV writes its numbers: as the config says, or as the file shows."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from snrbench.core.errors import UserError

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
_LEAD, _OTHER = r"[-+]?[1-9]\d{0,2}", {".": ",", ",": "."}
GROUPED = rf"{_LEAD}(?:[.,'’\s]\d{{3}})+(?:[.,]\d*)?"
# Or what stands for a missing one, so that a first row with #DIV/0! isn't skipped as a title.
_NUMBER = re.compile(
    rf"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|{GROUPED}|[-+]?inf|true|false"
    r"|-?nan?|#?n/a|\?|#[a-z/0]+[!?]",
    re.IGNORECASE,
)
# What a cell shows a mark m to be, where o is the other mark. 1.250 could be either.
_SHOWS = {
    "decimal": r"(?!{lead}[{m}]\d{{3}}$)[-+]?[\d{o}'’ \u00a0\u202f]*[{m}]\d+(?:[eE][-+]?\d+)?",
    "thousands": r"{lead}(?:[{m}]\d{{3}})+(?:[{m}]\d{{3}}|[{o}]\d*)",
    "either": r"{lead}[{m}]\d{{3}}",
}


class Dialect(NamedTuple):
    """The config's keys for a CSV. Each that is None is found from the file."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str | None = None
    comments: bool | None = None


class Row(NamedTuple):
    number: int  # of its line
    cells: list[str]
    comment: bool = False


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


class Marks:
    """The marks for decimals and thousands. It must `see` every row before it can `settle`."""

    def __init__(self, given: Dialect):
        self._given, self._seen = given, dict[tuple[str, str], tuple[int, str]]()
        self.decimal, self._grouped = ".", re.compile("(?!)")

    def see(self, rows: Sequence[Row]) -> None:
        text = "\n".join("\n".join(row.cells) for row in rows)
        for mark in filter(text.__contains__, _OTHER):
            for role, form in _SHOWS.items():
                pattern = f"(?m)^{form.format(lead=_LEAD, m=mark, o=_OTHER[mark])}$"
                known = self._seen.keys() & {(role, mark), ("decimal", mark)}
                if not known and (cell := re.search(pattern, text)):
                    row = next((row for row in rows if cell[0] in row.cells), rows[0])
                    self._seen[role, mark] = row.number, cell[0]

    def settle(self, sample: Sequence[Row], separator: str) -> None:
        seen, given = self._seen, self._given
        thousands = given.thousands or next((m for m in _OTHER if ("thousands", m) in seen), "")
        shown = next((mark for mark in ",." if ("decimal", mark) in seen), None)
        decimal = given.decimal or _OTHER.get(given.thousands or "") or shown
        if not (decimal := decimal or _OTHER.get(thousands)):
            # Spreadsheets write semicolons where the decimal mark is a comma. Otherwise only a
            # column such as 850, 1.020, 990 casts doubt on a point.
            mixed = separator == ";" or any(
                any(re.fullmatch(r"[-+]?[1-9]\d{1,2}", cell) for cell in column)
                and any(re.fullmatch(rf"{_LEAD}\.\d{{3}}", cell) for cell in column)
                for column in zip(*(row.cells for row in sample), strict=False)
            )
            decimal = next((m for m in "," + "." * mixed if ("either", m) in seen), None)
            if decimal and not thousands:
                line, cell = seen["either", decimal]
                raise UserError(
                    f"line {line:,}: the {'comma' if decimal == ',' else 'point'} in {cell} may "
                    f'mark decimals or thousands. Set decimal: "{decimal}", or thousands: '
                    f'"{decimal}"'
                )
        self.decimal = decimal or "."
        marks = rf"[\s'’{thousands.replace(self.decimal, '')}]"
        self._grouped = re.compile(rf"{_LEAD}(?:{marks}\d{{3}})+(?:[{self.decimal}]\d*)?")

    def plain(self, cell: str) -> str | bool:
        """The cell as Python would write it, if it is a number."""
        if (word := cell.lower()) in ("true", "false"):
            return word == "true"
        if self._grouped.fullmatch(cell):
            cell = re.sub(rf"[^-\d{self.decimal}]", "", cell)
        return cell if self.decimal == "." else cell.replace(".", "?").replace(",", ".")
