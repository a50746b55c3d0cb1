"""Tables for the terminal."""

from collections.abc import Sequence

from tabulate import tabulate


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], labels: int = 1) -> str:
    """The first `labels` columns are text, and the rest are quantities."""
    align = ["left"] * labels + ["right"] * (len(headers) - labels)
    return str(tabulate(rows, headers, "plain", colalign=align, disable_numparse=True))
