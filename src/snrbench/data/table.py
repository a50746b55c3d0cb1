"""A CSV of points, as people save it: any separator, with or without a title and a header."""

import csv
import io
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from snrbench.architectures import Array
from snrbench.data.formats import check_size, points
from snrbench.errors import UserError

# Or what stands for a missing one, so that a first row with #DIV/0! isn't skipped as a title.
_NUMBER = re.compile(
    r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?inf|nan?|#?n/a|#[a-z/0]+[!?]", re.IGNORECASE
)
_NOT_DATA = re.compile(
    r"|unnamed: 0|index|idx|row|(.*[ _])?id|labels?|class|target|category|digit|y"
)


class Line(NamedTuple):
    number: int
    text: str


def table_points(data: bytes, drop: Sequence[str] | None) -> Array:
    """`drop` names or numbers the columns to leave out. Without it, a doubtful one is refused."""
    decoded = from_bytes(data).best()
    if decoded is None:
        raise UserError("is not text. Save it as CSV")
    text = str(decoded).replace("−", "-")
    lines = [Line(n, line) for n, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;|"')]
    # The middle, since a title or a footer may be punctuated otherwise.
    sample = re.sub(r'"[^"]*"', "", lines[len(lines) // 2].text) if lines else ""
    separator = next((mark for mark in "\t;|," if mark in sample), " ")

    def cells(line: Line) -> list[str]:
        spaced = line.text.strip() if separator == " " else line.text
        row = next(csv.reader([spaced], delimiter=separator, skipinitialspace=True))
        return [cell.strip() for cell in row]

    start = next((i for i, line in enumerate(lines) if _is_data(cells(line))), None)
    if start is None:
        raise UserError("has no rows of numbers")
    if start + 1 < len(lines) and _numbers_columns(cells(lines[start]), cells(lines[start + 1])):
        start += 1
    body, width = lines[start:], len(cells(lines[start]))
    check_size(len(body) * width)
    header = cells(Line(0, lines[start - 1].text.lstrip("# "))) if start else []
    header = header if len(header) == width else []

    try:
        frame = pd.read_csv(
            io.StringIO("\n".join(line.text for line in body)),
            sep=r"\s+" if separator == " " else separator,
            decimal=_decimal_mark(body, separator),
            header=None,
            skipinitialspace=True,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        odd = next((line for line in body if len(cells(line)) != width), None)
        raise UserError(
            f"line {odd.number:,} has {len(cells(odd))} values, and the first row has {width}"
            if odd
            else f"has a quote that isn't closed: {error}"
        ) from None

    def column(index: int) -> str:
        return f"column {index + 1}" + (f" ({header[index]!r})" if header and header[index] else "")

    # A separator at the end of each line leaves an empty column.
    blank = [i for i, cell in enumerate(cells(body[0])) if not cell and not (header and header[i])]
    empty = [i for i in blank if frame[i].isna().all()]
    frame = frame.drop(columns=[*empty, *(_find(name, header, width) for name in drop or ())])
    for index in frame:
        values = frame[index]
        if values.dtype.kind not in "biuf" or values.isna().any():
            spelt = values.astype(str).str.replace(",", ".") if separator != "," else values
            row = int(pd.to_numeric(spelt, errors="coerce").isna().argmax())
            cell = [*cells(body[row]), *[""] * width][index]
            raise UserError(
                f"line {body[row].number:,}, {column(index)}: "
                + (f"{cell!r:.40} is not a number" if cell else "a value is missing")
                + f". Mend it, or leave the column out with drop: [{index + 1}]"
            )
    if drop is None and (doubtful := _label_or_index(frame, header)) is not None:
        raise UserError(
            f"{column(doubtful)} looks like a label or an index. Leave it out with "
            f"drop: [{doubtful + 1}], or keep every column with drop: []"
        )
    return points(frame.to_numpy(float))


def _is_data(cells: list[str]) -> bool:
    numbers = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    comment = cells[0].startswith("#") and not numbers[0]
    return any(numbers) and 2 * sum(numbers) >= sum(map(bool, cells)) and not comment


def _numbers_columns(cells: list[str], below: list[str]) -> bool:
    """Whether this is the header 0, 1, 2, … that pandas writes for an array."""
    names = cells[1:] if not cells[0] else cells
    counts = names == [str(i) for i in range(len(names))]
    return counts and (len(names) > 2 or not cells[0] or not any(map(str.isdigit, below)))


def _decimal_mark(body: list[Line], separator: str) -> str:
    with_commas = [line for line in body if "," in line.text] if separator != "," else []
    numbers = (found for line in with_commas for found in re.findall(r"[\d.]+,[\d.,]+", line.text))
    first = next(numbers, None)
    if first is None:
        return "."
    thousands = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
    if thousands.fullmatch(first) and all(map(thousands.fullmatch, numbers)):
        raise UserError(
            f"line {with_commas[0].number:,}: the comma in {first} may mark decimals or thousands. "
            "Save the numbers with a decimal point and no grouping"
        )
    return ","


def _find(name: str, header: list[str], width: int) -> int:
    names = [cell.lower() for cell in header]
    if name.isdecimal() and 1 <= int(name) <= width:
        return int(name) - 1
    if name.lower() not in names:
        raise UserError(f"has no column {name!r} to drop. Give its header, or 1 to {width}")
    return names.index(name.lower())


def _label_or_index(frame: pd.DataFrame, header: list[str]) -> int | None:
    whole = {int(index): bool((frame[index] % 1 == 0).all()) for index in frame}
    if len(whole) < 2:
        return None
    # An image has a square number of pixels.
    one_extra = len(whole) > 16 and math.isqrt(len(whole) - 1) ** 2 == len(whole) - 1
    for index in filter(whole.get, whole):
        values = frame[index].to_numpy(float)
        named = bool(header and _NOT_DATA.fullmatch(header[index].lower()))
        counts = len(values) > 2 and (np.diff(values) == 1).all()
        at_edge = index in (min(whole), max(whole)) and np.ptp(values) > 0
        if named or counts or (at_edge and (one_extra or sum(whole.values()) == 1)):
            return index
    return None
