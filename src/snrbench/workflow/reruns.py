"""Deciding from the files which jobs Snakemake runs, and keeping their last good outputs.

Snakemake has no hook for either, so this replaces three members of its objects. That also serves
the workflows that an earlier `init` copied, and leaves any rule that a user has added as it is.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from snakemake.io import flag
from snakemake.jobs import Reason

from snrbench.plan.results import VerdictJob
from snrbench.plan.study import JOB_KINDS, Plan

_KINDS = {kind.rule: kind for kind in JOB_KINDS}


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
            if job.rule.name not in _KINDS:
                return self.setdefault(job, Reason())
            output = planned.output(_KINDS[job.rule.name], job.wildcards_dict)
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
