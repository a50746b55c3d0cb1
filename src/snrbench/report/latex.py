"""Tables as LaTeX that fits the page of an `article`, and needs only booktabs.

A table has the columns that a paper needs, and its CSV has the rest. Long text is wrapped. Only a
table with more rows than a page holds is cut.
"""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from snrbench.report.entries import Table

Cell: TypeAlias = list[str]  # its lines

_MATH = {"−": "-", "±": r"\pm", "∞": r"\infty", "∇": r"\nabla", "‖": r"\|", "≥": r"\geq"}
_MATH |= {"≤": r"\leq", "·": r"\cdot", "×": r"\times", "θ": r"\theta", "φ": r"\phi"}
_MATH |= {"α": r"\alpha", "β": r"\beta", "γ": r"\gamma"}
_TEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # These two would be read as the options of the \\ before them.
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "†": r"\dag{}",
}
_ESCAPES = str.maketrans(_TEX | {character: f"${name}$" for character, name in _MATH.items()})

_PAGE, _GAP, _LINES = 345, 8, 50  # points across the page and between columns, and lines down it
_WIDEST_CELLS = (330, 220, 160, 125, 100)  # points. Each is tried before columns are left out
_NAMES = 215  # points for the rows' names where columns are left out


def _width(text: str) -> float:
    """In points, at most, in Computer Modern at \\footnotesize."""
    kinds = {r"[.,]": 2.4, r"[ :;'!ijlftr()\[\]]": 3.4, r"\d": 4.3, "[a-eghknopqsuvxyz_-]": 4.8}
    counts = {points: len(re.findall(pattern, text)) for pattern, points in kinds.items()}
    counts[8.8] = len(re.findall("[mMW]", text))
    counts[7.1] = len(text) - sum(counts.values())
    return sum(points * count for points, count in counts.items())


@lru_cache(4096)
def _wrapped(text: str, points: float) -> Cell:
    lines = []
    for line in text.splitlines():
        parts, letters = [line], min(len(line), int(points / 3.4) + 1)
        while max(map(_width, parts), default=0) > points and (letters := letters - 1):
            parts = textwrap.wrap(line, letters)
        lines += parts
    return lines


def _tex(cell: Cell) -> str:
    lines = [
        re.sub(r"\bL\\_(K|\d+)\b", r"$L_{\1}$", line.translate(_ESCAPES)).replace("$$", "${}$")
        for line in cell
    ]
    stacked = r"\begin{tabular}[t]{@{}l@{}}" + r"\\".join(lines) + r"\end{tabular}"
    return stacked if len(lines) > 1 else "".join(lines)


def _columns(table: Table) -> list[list[Cell]]:
    """The header and the rows, in as many columns as fit across the page."""

    def wrapped(columns: Sequence[Sequence[str]], points: float) -> list[list[Cell]]:
        return [[_wrapped(str(text), points) for text in column] for column in columns]

    def across(columns: list[list[Cell]]) -> float:
        return sum(
            _GAP + max((_width(line) for cell in column for line in cell), default=0)
            for column in columns
        )

    columns = list(zip(table.header, *table.rows, strict=True))
    if table.paper is not None:
        kept = [*range(table.names), *table.paper]
        columns = [tuple(text.replace("\n±", " ±") for text in columns[i]) for i in kept]
    for points in _WIDEST_CELLS:
        if across(whole := wrapped(columns, points)) <= _PAGE:
            return whole
    attempts = (wrapped(columns[: table.names], points) for points in range(150, 0, -10))
    found = next(one for one in attempts if across(one) <= _NAMES)
    found += wrapped(columns[table.names :], _PAGE - _NAMES - _GAP)
    while across(found) > _PAGE:
        found.pop(-2 if columns[-1][0] == "warning" else -1)  # a figure keeps its caveat
    return found


def _row_sets(rows: Sequence[Sequence[Cell]], room: int) -> Iterator[list[list[Cell]]]:
    """As many rows at a time as fit in `room` lines. A row that is taller than that is cut too."""
    part: list[list[Cell]] = []
    for row in rows:
        for start in range(0, max(1, *map(len, row)), room):
            piece = [cell[start : start + room] for cell in row]
            if sum(max(1, *map(len, one)) for one in [*part, piece]) > room:
                yield part
                part = []
            part.append(piece)
    yield part


def as_latex(tables: Mapping[str, Table]) -> str:
    """A tabular for each, under its title."""
    blocks = []
    for title, table in tables.items():
        heading = _wrapped(title, _PAGE - _GAP)
        header, *rows = zip(*_columns(table), strict=True)
        above = [rf"\multicolumn{{{len(header)}}}{{l}}{{{_tex(heading)}}} \\"] if title else []
        for part in _row_sets(rows, max(1, _LINES - len(heading) - max(map(len, header)))):
            head, *body = (" & ".join(map(_tex, row)) + r" \\" for row in [header, *part])
            lines = [rf"\noindent\begin{{tabular}}{{{'l' * len(header)}}}", *above, r"\toprule"]
            lines += [head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
            blocks.append("\n".join(lines))
    start = rf"{{\footnotesize\setlength{{\tabcolsep}}{{{_GAP // 2}pt}}"
    body_text = "\n\n\\medskip\n".join(blocks)
    return "\n".join([r"% Needs \usepackage{booktabs}", start, body_text, r"\par}", ""])
