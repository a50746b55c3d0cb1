"""Progress of long jobs."""

import sys
from contextlib import suppress
from typing import Any

from tqdm import tqdm


def progress(description: str, total: int, unit: str, initial: int = 0) -> Any:
    """A bar on a terminal. Elsewhere, as under Snakemake, a line each minute."""
    common = {"desc": description, "total": total, "unit": unit, "initial": initial}
    if sys.stderr.isatty():
        return tqdm(**common, delay=1)
    line = "{desc}: {percentage:.0f}% after {elapsed}, {remaining} to go"
    return tqdm(**common, file=_Lines(), delay=60, mininterval=60, miniters=1, bar_format=line)


class _Lines:
    """Turns a bar's redraws into lines, which stay readable when jobs share a console."""

    def write(self, text: str) -> None:
        if text.strip():
            # The signal that stops a job may close its log first. The job must still save its work.
            with suppress(BrokenPipeError):
                print(text.strip(), file=sys.stderr, flush=True)
