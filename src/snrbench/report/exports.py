"""The files that a page links to: figures as SVG and PDF, and tables as CSV and LaTeX."""

import base64
import csv
import gzip
import io
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import vl_convert

from snrbench.report.engine import engine_runs
from snrbench.report.entries import Entry, Table
from snrbench.report.latex import as_latex
from snrbench.report.menus import Chart, specification

_BUNDLE = "files.js"


class Exports:
    """What a page's template has asked for, by its name in the folder beside the page."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._figures: dict[str, dict[str, Any]] = {}

    def text(self, name: str, content: str) -> str:
        self._texts[name] = content
        return name

    def figure(self, name: str, chart: Chart) -> dict[str, Any]:
        self._figures[name] = specification(chart)
        return self._figures[name]

    def has_figure(self, name: str) -> bool:
        return name in self._figures

    def tables(self, name: str, tables: Mapping[str, Table], key: str) -> list[str]:
        return [
            self.text(f"tables/{name}.csv", as_csv(tables, key)),
            self.text(f"tables/{name}.tex", as_latex(tables)),
        ]

    def latex(self, name: str, table: Table) -> str:
        return self.text(f"tables/{name}.tex", as_latex({"": table}))

    def files(self) -> Iterator[tuple[str, bytes]]:
        """The last is a script with copies of the others, for the page's links to save.

        A page that is opened from disk may load a script, but may not read or download a file.
        """
        packed = {}
        for name, content in self._files():
            yield name, content
            if not name.endswith(".svg"):  # the page draws those itself
                packed[name] = base64.b64encode(gzip.compress(content, mtime=0)).decode()
        yield _BUNDLE, f"document.currentScript.files = {json.dumps(packed)};\n".encode()

    def _files(self) -> Iterator[tuple[str, bytes]]:
        for name, content in self._texts.items():
            # Excel needs the byte-order mark to read θ.
            yield name, content.encode("utf-8-sig" if name.endswith(".csv") else "utf-8")
        for name, drawn in self._figures.items() if engine_runs() else ():
            svg = vl_convert.vegalite_to_svg(drawn, allowed_base_urls=[])
            yield f"figures/{name}.svg", svg.encode()
            yield f"figures/{name}.pdf", vl_convert.svg_to_pdf(svg)


def _inert(value: float | str) -> float | str:
    """A spreadsheet would run a text that starts as a formula does."""
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+\-@]", value) else value


def as_csv(tables: Mapping[str, Table], key: str = "") -> str:
    """All the tables as one, with their titles under `key`, and a column for each number."""
    records: list[dict[tuple[int, str], float | str]] = []
    for title, table in tables.items():
        for row in table.rows:
            records.append({(-1, key): title} if title else {})
            for place, (head, entry) in enumerate(zip(table.header, row, strict=True)):
                fields = entry.fields if isinstance(entry, Entry) else {"value": entry}
                for field, value in fields.items():
                    name = head if field == "value" else f"{head} {field}"
                    records[-1][place, name.replace("\n", " ")] = value
    columns = sorted({c: 0 for record in records for c in record}, key=lambda column: column[0])
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_inert(name) for _, name in columns)
    writer.writerows([_inert(record.get(column, "")) for column in columns] for record in records)
    return text.getvalue()
