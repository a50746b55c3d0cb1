"""A quiet console for a study on one machine. Snakemake's own log file keeps every line."""

import logging
import sys

from snakemake.logging import logger
from tqdm import tqdm

_ROUTINE = ("job_info", "group_info", "job_started", "job_finished", "run_info")
_CHATTER = (
    "Using shell",
    "Rules claiming",
    "Conda env",
    "Select jobs",
    "Execute ",
    "Updating job",
    "DAG of jobs will",
    "Finished job",
)
_LINES = 5  # of progress, where the console can't redraw a bar


class _Progress(logging.Filter):
    """Shows how many jobs are done, in place of twenty lines for each."""

    def __init__(self) -> None:
        self._bar, self._shown = tqdm(desc="Jobs", unit="job", disable=None, delay=1), 0

    def filter(self, record: logging.LogRecord) -> bool:
        event, about = getattr(record, "event", None), vars(record)
        if event != "progress":
            routine = event in _ROUTINE or str(record.msg).startswith(_CHATTER)
            return record.levelno > logging.INFO or not routine
        if not self._bar.disable:
            self._bar.total = about["total"]
            self._bar.update(about["done"] - self._bar.n)
        before, self._shown = self._shown, _LINES * about["done"] // about["total"]
        return bool(self._bar.disable) and self._shown > before


def quieten() -> None:
    """Snakemake's --quiet would hide a job's failure too."""
    for handler in logger.handlers:
        fresh = not any(isinstance(one, _Progress) for one in handler.filters)
        if fresh and getattr(handler, "stream", None) in (sys.stdout, sys.stderr):
            handler.addFilter(_Progress())
