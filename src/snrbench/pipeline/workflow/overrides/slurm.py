"""The executor for Slurm. Each change to version 2.8 of its plugin has the reason beside it."""

import re
import shlex
import time
from collections.abc import AsyncIterator
from types import SimpleNamespace
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_executor_plugin_slurm import job_status_query as queries
from snakemake_executor_plugin_slurm.utils import set_gres_string
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from snrbench.pipeline.workflow.overrides.watching import Submissions, Watching

States = dict[str, str]  # by the job's id

# On these the plugin waits for Slurm to queue the job again, which it may never do.
_INTERRUPTED = ("PREEMPTED", "NODE_FAIL")
_LONGEST_PAUSE = 4.5  # times the first. The plugin's defaults, 180 s and 40 s, have this ratio


def _gpu_options(job: Any) -> str:
    """The plugin refuses a GPU type with a hyphen, such as a100-80gb. Slurm takes it."""
    resources = dict(job.resources.items())
    if not (model := resources.pop("gpu_model", None)):
        return str(set_gres_string(job))
    gpus = shlex.quote(f"{model}:{resources.pop('gpu', 1)}")
    others = set_gres_string(
        SimpleNamespace(resources=SimpleNamespace(get=resources.get, **resources))
    )
    return f"{others} --gpus={gpus}"


class SlurmExecutor(Watching, plugin.Executor):
    next_seconds_between_status_checks: float

    def __post_init__(self, test_mode: bool = False) -> None:
        # The plugin calls both by these names, and has no method to override for either.
        plugin.query_job_status, plugin.set_gres_string = self._states, _gpu_options
        super().__post_init__(test_mode)

    def format_job_exec(self, job: Any) -> str:
        command = str(super().format_job_exec(job))
        if self.workflow.executor_settings.pass_command_as_script:
            return command
        # The plugin puts it in double quotes, where the shell would expand a $ in a folder's name.
        return re.sub("[$`]", r"\\\g<0>", command)

    def run_job(self, job: Any) -> None:
        try:
            super().run_job(job)
        except AttributeError as error:
            # The plugin's handler of errors fails on a bundle, which then would never be reported.
            reason = error.__context__ or error
            self.report_job_error(SubmittedJobInfo(job), f"The submission failed: {reason}\n")

    async def unfinished(self, submissions: Submissions) -> AsyncIterator[SubmittedJobInfo]:
        async for one in plugin.Executor.check_active_jobs(self, submissions):
            yield one
        # The plugin's pauses would grow to 180 s, however short the first is set.
        longest = _LONGEST_PAUSE * self.workflow.executor_settings.init_seconds_before_status_checks
        self.next_seconds_between_status_checks = min(
            self.next_seconds_between_status_checks, longest
        )

    async def _ask(self, command: str) -> States | None:
        states, _ = await queries.query_job_status(command, self.logger)
        # sacct says "CANCELLED by 1000". The plugin would take UNKNOWN for a success.
        return states and {
            name: state.partition(" ")[0] for name, state in states.items() if state != "UNKNOWN"
        }

    async def _queue(self) -> States | None:
        """What the controller holds, in hidden partitions too. None if it doesn't answer."""
        clusters = " --clusters=all" if self._submitted_job_clusters else ""
        command = queries.query_job_status_squeue(self.run_uuid)
        return await self._ask(f"{command} --all --array{clusters}")

    async def _states(self, command: str, _logger: Any) -> tuple[States, float]:
        """The jobs' states, and the seconds taken. It never fails: the plugin would drop them all.

        Where `command` leaves a doubt, the controller decides, and after it the accounting.
        """
        start, states = time.monotonic(), await self._ask(command) or {}
        names = [one.external_jobid for one in self.checking if one.external_jobid]
        unsure = [name for name in names if states.get(name) in (None, *_INTERRUPTED)]
        if unsure:
            recorded = await self._ask(queries.query_job_status_sacct(self.run_uuid))
            queue = await self._queue()
            if queue is None:
                self.warn_once("Slurm's controller doesn't answer. Its jobs count as running.")
            known = (recorded or {}) | (queue or {})
            for name in unsure:
                state = known.get(name)
                lost = self.is_lost(name, queue is not None and state is None)
                if lost or (queue is not None and state in _INTERRUPTED):
                    self.logger.warning(f"Slurm won't run job {name} again: {state or 'unknown'}")
                    state = "FAILED"
                states[name] = state or "PENDING"
        return states, time.monotonic() - start
