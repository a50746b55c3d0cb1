"""Deciding from the files which jobs Snakemake runs, and which of their files it deletes.

Snakemake has no hook for either, so this replaces five members of its objects. Any rule that a user
has added is left as it is.
"""

import asyncio
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import flag
from snakemake.jobs import Reason
from snakemake.logging import logger

from snrbench.core.errors import UserError
from snrbench.pipeline.kinds import kind_of
from snrbench.pipeline.kinds.check_agreement import VerdictJob
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.attempts import lock_directory
from snrbench.pipeline.running.current import is_current
from snrbench.store.revision import KINDS


class _Reason(Reason):
    """Why a job runs. Neither the files' times nor Snakemake's records of them count."""

    def clear(self) -> None:
        super().clear()
        self.outdated = False

    def __bool__(self) -> bool:
        due = self.outdated or self.forced or self.missing_output or self.updated_input_run
        return bool(due) and not self.finished

    def get_names(self) -> Iterator[str]:
        yield from ["output is out of date"] if self.outdated else super().get_names()

    def __str__(self) -> str:
        return "Output is out of date" if self.outdated else str(super().__str__())


def decide_reruns(workflow: Any, planned: Plan, outdated: Callable[[Path], bool]) -> None:
    """Call it once the DAG exists, and before Snakemake asks which of its jobs must run."""
    # A verdict that the backends agree must not outlive a check that fails.
    lasting = set(planned.targets) - {VerdictJob.pattern}
    kept: set[Path] = set()

    class Reasons(dict[Any, Any]):
        def __missing__(self, job: Any) -> Any:
            if job.rule.name not in KINDS:
                return self.setdefault(job, Reason())
            output = planned.job(kind_of(job.rule.name), job.wildcards_dict).output
            if str(output) in lasting:
                # Snakemake deletes any other output before its job starts, and after it fails.
                kept.update(Path(flag(file, "update")) for file in job.output)
            self[job] = _Reason()
            self[job].outdated = outdated(output)
            return self[job]

    workflow.dag._reason = Reasons(workflow.dag._reason)

    # Our jobs write atomically, so they need no backup. Snakemake's would be put back over the
    # good file even when a full disk had cut it short.
    records = workflow.persistence
    back_up, restore = records.backup_output, records.restore_output
    records.backup_output = lambda path: path in kept or back_up(path)
    records.restore_output = lambda path: path.exists() if path in kept else restore(path)

    check_outputs = workflow.dag.check_and_touch_output

    async def check(job: Any, wait: float, ignore_missing_output: Any, **options: Any) -> None:
        """Where a scheduler can't tell that a job was killed, its old output must not pass."""
        await check_outputs(job, wait, ignore_missing_output, **options)
        if ignore_missing_output is True or not workflow.is_main_process:  # as with --touch
            return
        deadline = time.monotonic() + wait  # a shared file system may show the old file for a while
        for output in kept.intersection(map(Path, job.output)) & planned.jobs.keys():
            while not is_current(planned.jobs[output]):
                if time.monotonic() >= deadline:
                    raise WorkflowError(f"{output} is out of date: its job failed or was killed")
                await asyncio.sleep(1)

    workflow.dag.check_and_touch_output = check


def delete_checkpoints_too(dag: Any, planned: Plan) -> None:
    """Extend `--delete-all-output` to the folders of its jobs' runs, which are not outputs."""
    delete_outputs = dag.clean

    async def clean(only_temp: bool = False, dryrun: bool = False) -> None:
        if not (only_temp or dryrun):
            try:
                with lock_directory():
                    pass
            except UserError as error:
                raise WorkflowError(str(error)) from None
        await delete_outputs(only_temp=only_temp, dryrun=dryrun)
        ours = (job for job in dag.jobs if job.rule.name in KINDS and not only_temp)
        jobs = (planned.job(kind_of(job.rule.name), job.wildcards_dict) for job in ours)
        folders = {run.curves.parent for job in jobs for run in job.trains}
        for folder in sorted(filter(Path.exists, folders)):
            logger.info(f"{'Would delete' if dryrun else 'Deleting'} {folder}")
            if not dryrun:
                shutil.rmtree(folder)

    dag.clean = clean
