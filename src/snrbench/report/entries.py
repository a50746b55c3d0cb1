"""A table and its entries: the text that a page shows, with the numbers that it stands for."""

import math
from typing import NamedTuple, Self

from snrbench.report.frames import UNRESOLVED


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class Entry(str):
    """`fields` are its columns in a CSV, unrounded. A `state` says why it is no plain value."""

    fields: dict[str, float | str]

    def __new__(cls, text: str, **fields: float | str) -> Self:
        entry = super().__new__(cls, text)
        entry.fields = {k: v for k, v in fields.items() if v != "" and v == v}
        return entry


BLANK = Entry("–")


def number(value: float, form: str) -> str:
    return format(value, form).replace("-", "−")


def plain(value: float, form: str = ",d") -> Entry:
    return Entry(number(value, form), value=value) if math.isfinite(value) else BLANK


def absent(state: str) -> Entry:
    return Entry(state, state=state)


def between(value: float, low: float, high: float, form: str = ".3g") -> Entry:
    """A value over its interval."""
    text = number(value, form)
    if low < high:
        text += f"\n{number(low, form)} to {number(high, form)}"
    return Entry(text, value=value, low=low, high=high)


def snr_entry(value: float, low: float, high: float) -> Entry:
    entry = between(value, low, high)
    if low == 0 < value:
        return Entry(f"{entry}\n{UNRESOLVED}", **entry.fields, state=UNRESOLVED)
    return entry
