"""The symbols and phrases that several parts of a page share."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from markupsafe import Markup

SYMBOLS = {"theta": "θ", "phi": "φ", "shared": "shared"}


def listed(words: Iterable[str], most: int = 8) -> str:
    *others, last = names = list(words)
    if len(names) > most + 1:
        others, last = names[:most], f"{len(names) - most} more"
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def budget_words(unit: str, amount: float) -> str:
    if unit == "samples":
        return f"{counted(round(amount), 'sample')} a point"
    return f"{amount * 1000:,.4g} ms a step"


def choice_words(row: Any) -> str:
    groups = f"M = {row['M']:,} and " if row["M"] > 1 else ""
    return f"{row['estimator']} with {groups}K = {row['K']:,}"


def findings_of(page: Path) -> str:
    """The paragraphs that a page has marked for the console."""
    marked = re.findall(r"<p [^>]*data-console>(.*?)</p>", page.read_text("utf-8"), re.DOTALL)
    plain = (Markup(re.sub(r">(Details|What to do)</a>\.", ">", one)).striptags() for one in marked)
    return "\n".join(textwrap.fill(one, 120, subsequent_indent="  ") for one in plain)
