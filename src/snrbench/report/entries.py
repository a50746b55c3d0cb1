"""A table and its entries: the text that a page shows, with the numbers that it stands for."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self, TypeAlias

import pandas as pd

UNRESOLVED = "unresolved"  # said of a value that can't be told from zero


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    names: int = 1  # how many of the first columns name a row
    paper: tuple[int, ...] | None = (
        None  # the other columns that LaTeX has. By default, those that fit
    )


class Entry(str):
    """`fields` are its columns in a CSV, unrounded. A `state` says why it is no plain value."""

    fields: dict[str, float | str]

    def __new__(cls, text: str, **fields: float | str) -> Self:
        entry = super().__new__(cls, text)
        entry.fields = {k: v for k, v in fields.items() if v != "" and v == v}
        return entry


Columns: TypeAlias = dict[str, Callable[[Any], str]]  # by its title, what each shows of a row
BLANK = Entry("–")


def number(value: float, form: str) -> str:
    return format(value, form).replace("-", "−")


def plain(value: float, form: str = ",d") -> Entry:
    return Entry(number(value, form), value=value) if math.isfinite(value) else BLANK


def shown(name: str, form: str = ",d") -> Callable[[Any], Entry]:
    """The column that shows a row's number."""
    return lambda row: plain(row[name], form)


CHOICE_COLUMNS: Columns = {
    "estimator": lambda row: row["estimator"],
    "M": shown("M"),
    "K": shown("K"),
}
STEP_COLUMN: Columns = {"ms a\nstep": lambda row: plain(1000 * row["seconds"], ",.3g")}


def table_of(rows: pd.DataFrame, columns: Columns, names: int = 1) -> Table:
    entries = [[entry(row) for entry in columns.values()] for _, row in rows.iterrows()]
    return Table(list(columns), entries, names)


def absent(state: str) -> Entry:
    return Entry(state, state=state)


def to_error(value: float, error: float, sign: str = "") -> str:
    """The value, to the place of its error's second digit: 0.0051 for an error of 0.0073."""
    if not (0 < error < math.inf and math.isfinite(value)):
        return number(value, f"{sign}.4g")
    size, of_error = (int(f"{one:.1e}".partition("e")[2]) for one in (value or error, error))
    place = max(of_error - 1, size - 6)  # a smaller error is that of rounding
    if -5 < max(size, of_error) < 6:
        return number(round(value, -place), f"{sign}z.{max(0, -place)}f")
    return number(value, f"{sign}z.{max(0, size - place)}e")


def with_error(value: float, error: float, sign: str = "") -> str:
    if math.isnan(error) or error == 0:
        return to_error(value, error, sign)
    return f"{to_error(value, error, sign)} ± {to_error(error, error).replace('inf', '∞')}"


def between(value: float, low: float, high: float, form: str = ".3g") -> Entry:
    """A value over its interval, both rounded to the error. `form` is for one with no interval."""
    # A value that is smaller than its error keeps two digits of its own.
    error = min((high - low) / 2, abs(value) or math.inf)
    text = number(value, form)
    if low < high:
        text = "{}\n{} to {}".format(*(to_error(one, error) for one in (value, low, high)))
    return Entry(text.replace("inf", "∞"), value=value, low=low, high=high)


def with_warnings(table: Table, warnings: Iterable[object]) -> Table:
    """Add a column that says which rows rest on bad weights, if any does."""
    said = [one if isinstance(one, str) else "" for one in warnings]
    if not any(said):
        return table
    marks = (Entry(one, value=one, state="warning") if one else BLANK for one in said)
    rows = [[*row, mark] for row, mark in zip(table.rows, marks, strict=True)]
    paper = table.paper and (*table.paper, len(table.header))
    return table._replace(header=[*table.header, "warning"], rows=rows, paper=paper)


def snr_entry(value: float, low: float, high: float) -> Entry:
    entry = between(value, low, high)
    if low == 0 < value:
        return Entry(f"{entry}\n{UNRESOLVED}", **entry.fields, state=UNRESOLVED)
    return entry
