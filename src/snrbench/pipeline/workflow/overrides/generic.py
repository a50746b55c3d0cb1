"""The executor for PBS, SGE and LSF, on which only a job itself can say that it succeeded.

These schedulers may forget a job as soon as it ends, so one that was deleted looks like one that
finished. Snakemake would then mark the output of an earlier run as current.
"""

import os
import re
import shlex
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_cluster_generic as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from snrbench.pipeline.workflow.overrides.watching import Submissions, Watching

# A line of bsub, qsub or sbatch that gives a job's id, in a sentence or alone.
_ID = re.compile(
    r"^(?:Job <|Your job |Submitted batch job )(\d+)|^(\d[\w.-]*)(?:;\S+)?\s*$", re.MULTILINE
)


def job_id(reply: str) -> str | None:
    """The id in a submit command's reply. For another scheduler, it is the first line."""
    if found := _ID.search(reply):
        return found[1] or found[2]
    return reply.partition("\n")[0].strip() or None


class GenericExecutor(Watching, plugin.Executor):
    def run_job(self, job: Any) -> None:
        """The plugin's would take bsub's whole line for the id, and drop a refusal's reason."""
        script = self.get_jobscript(job)
        self.write_jobscript(job, script)
        Path("logs").mkdir(exist_ok=True)  # for the scheduler's own log
        earlier = " ".join(self.external_jobid[f] for f in job.input if f in self.external_jobid)
        submit = job.format_wildcards(
            self.workflow.executor_settings.submit_cmd, dependencies=earlier
        )
        reply = self._call(submit, script)
        if reply.returncode:
            reason = (reply.stderr + reply.stdout).strip()
            message = f"The submission failed: {reason}\n    {submit}\n"
            self.report_job_error(SubmittedJobInfo(job), message)
            return
        if reply.stderr:
            self.warn_once(reply.stderr.strip())
        if name := job_id(reply.stdout):
            self.external_jobid.update(dict.fromkeys(job.output, name))
        self.logger.info(f"Submitted job {job.jobid} with external jobid '{name}'.")
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=name))

    def get_job_exec_suffix(self, job: Any) -> str:
        done, failed = (shlex.quote(str(self._marker(job, end))) for end in ("done", "failed"))
        return f"touch {done} || (touch {failed}; exit 1)"

    async def unfinished(self, submissions: Submissions) -> AsyncIterator[SubmittedJobInfo]:
        for one in submissions:
            if not self.wait:  # Snakemake is shutting down
                return
            if self._take_marker(one.job, "done"):
                self.report_job_success(one)
            elif self._take_marker(one.job, "failed"):
                self.report_job_error(one)
            elif self.is_lost(one.external_jobid, await self._has_left(one.external_jobid)):
                self.report_job_error(one, "It left the queue without finishing. ")
            else:
                yield one

    def _marker(self, job: Any, outcome: str) -> Path:
        return Path(self.tmpdir, f"{job.jobid}.{job.attempt}.{outcome}")

    def _take_marker(self, job: Any, outcome: str) -> bool:
        try:
            self._marker(job, outcome).unlink()
        except FileNotFoundError:
            return False
        return True

    async def _has_left(self, name: str | None) -> bool:
        """A status command that fails says nothing about the job."""
        command = self.workflow.executor_settings.status_cmd
        if not command or not name:
            return False
        async with self.status_rate_limiter:
            reply = self._call(command, name)
        if reply.stderr:
            self.warn_once(reply.stderr.strip())
        return reply.stdout.strip() in ("success", "failed")

    def _call(self, command: str, argument: str) -> subprocess.CompletedProcess[str]:
        # A job that inherited the profile would submit itself again.
        env = {key: value for key, value in os.environ.items() if key != "SNAKEMAKE_PROFILE"}
        if self.sidecar_vars:
            env["SNAKEMAKE_CLUSTER_SIDECAR_VARS"] = self.sidecar_vars
        line = f"{command} {shlex.quote(argument)}"
        return subprocess.run(
            line, shell=True, env=env, capture_output=True, text=True, errors="replace"
        )
