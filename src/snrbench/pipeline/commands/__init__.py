"""The work of `snrbench init`, `plan`, `doctor`, `status`, `report` and `export`."""

from collections.abc import Sequence


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], labels: int = 1) -> str:
    """For the terminal. The first `labels` columns are text, and the rest are quantities."""
    from tabulate import tabulate  # the conda environments, where the doctor's jobs run, lack it

    align = ["left"] * labels + ["right"] * (len(headers) - labels)
    return str(tabulate(rows, headers, "plain", colalign=align, disable_numparse=True))
