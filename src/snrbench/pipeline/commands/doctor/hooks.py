"""What the doctor adds to its Snakemake: a deadline, and a record of each job that fails."""

import logging
import signal
from pathlib import Path
from typing import Any

from snakemake.logging import logger

from snrbench.pipeline.commands.doctor import files
from snrbench.pipeline.commands.doctor.files import Finding, Orders


class _Failures(logging.Handler):
    def __init__(self, orders: Orders):
        super().__init__(logging.ERROR)
        self.kinds = orders.kinds

    def emit(self, record: Any) -> None:
        if getattr(record, "event", None) != "job_error":
            return
        kind = self.kinds[Path(record.log[0]).stem]
        reason = (record.rule_msg or "").partition("For further error details")[0]
        # The executors' messages end with the command that they ran.
        reason = " ".join(reason.partition("\n    ")[0].split()).rstrip(".")
        if name := record.aux.get("external_jobid"):
            logs = record.log[-1] if len(record.log) > 1 else "the scheduler's log in logs/"
            reason = (
                f"Job {name} was accepted, but ended before its first check. The nodes must share "
                f"this folder and the environment. See {logs}"
            )
        text = reason or f"The job didn't start. See {kind.file('log')}"
        files.write_findings(kind.file("failure.json"), {"queue": Finding(False, text)})


def _give_up(*_: Any) -> None:
    files.TIMED_OUT.touch()
    raise KeyboardInterrupt  # on which Snakemake cancels its jobs


def watch(orders: Orders) -> None:
    logger.addHandler(_Failures(orders))
    signal.signal(signal.SIGALRM, _give_up)
    signal.setitimer(signal.ITIMER_REAL, 60 * orders.minutes)


def stop_watching() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)
