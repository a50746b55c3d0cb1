"""What both executors do about an outage, a lost job, and the old outputs of a job that fails."""

import re
import time
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

Submissions = list[SubmittedJobInfo]

# What sbatch, PBS's qsub and Grid Engine's say when their scheduler is down. bsub waits by itself.
_OUTAGE = re.compile(
    "Unable to contact slurm controller|Socket timed out on send/recv"
    "|cannot connect to server|unable to (contact|send message to) qmaster",
    re.IGNORECASE,
)


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.is_file() else None


class Watching(RemoteExecutor):
    def __init__(self, workflow: Any, logger: Any):
        self.checking: Submissions = []
        self._unsent: deque[Any] = deque()
        self._missed: dict[str | None, float] = {}
        self._before: dict[Path, int | None] = {}  # each output's time, before its first attempt
        self._said: set[str] = set()
        super().__init__(workflow, logger)  # last, since it starts the thread that checks the jobs

    def unfinished(self, submissions: Submissions) -> AsyncIterator[SubmittedJobInfo]:
        """Report each job that has ended, and yield the others."""
        raise NotImplementedError

    def run_jobs(self, jobs: list[Any]) -> None:
        for path in (Path(file) for job in jobs for file in job.output):
            self._before.setdefault(path, _modified(path))
        super().run_jobs(jobs)

    async def check_active_jobs(self, active_jobs: Submissions) -> AsyncIterator[SubmittedJobInfo]:
        self.checking = active_jobs
        self.checking = [one async for one in self.unfinished(active_jobs)]
        self._send_again()
        for one in self.checking:
            yield one

    def report_job_error(self, job_info: SubmittedJobInfo, msg: Any = None, **kwargs: Any) -> None:
        if not job_info.external_jobid and (outage := _OUTAGE.search(msg or "")):
            # As failures, a few seconds of these would use up the job's retries.
            self.warn_once(f"Job {job_info.job.jobid} waits for the scheduler: {outage[0]}")
            self._unsent.append(job_info.job)
            return
        if msg and job_info.job.is_group():  # Snakemake doesn't print a bundle's message
            self.logger.error(msg)
        self._remove_old_outputs(job_info.job)
        super().report_job_error(job_info, msg, **kwargs)

    def _remove_old_outputs(self, job: Any) -> None:
        """Snakemake records a failed job's new settings, and keep-incomplete keeps its files.

        So an earlier run's output, which a job that never started has left, would pass for current.
        Our datasets and pages say for themselves whether they are, so the last good ones stay.
        """
        for path in (Path(file) for file in job.output if not is_flagged(file, "update")):
            if (modified := _modified(path)) and modified == self._before.get(path):
                path.unlink(missing_ok=True)

    def _send_again(self) -> None:
        """Submit the jobs that met an outage, until one meets it again."""
        while self.wait and (waiting := len(self._unsent)):
            self.run_job(self._unsent.popleft())
            if len(self._unsent) >= waiting:
                return

    def cancel_jobs(self, active_jobs: Submissions) -> None:
        self._unsent.clear()
        # Snakemake takes the jobs off its list while it checks them, so Ctrl-C would miss those.
        every = {one.external_jobid: one for one in [*active_jobs, *self.checking]}
        super().cancel_jobs([one for name, one in every.items() if name])

    def is_lost(self, name: str | None, missing: bool) -> bool:
        """Whether the job has been missing for longer than news of its end may take to arrive."""
        if not missing:
            self._missed.pop(name, None)
            return False
        since = self._missed.setdefault(name, time.monotonic())
        return bool(time.monotonic() - since >= self.workflow.execution_settings.latency_wait)

    def warn_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.logger.warning(text)
