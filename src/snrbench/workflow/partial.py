"""A report of what has finished, in a folder apart from the one that Snakemake keeps."""

from pathlib import Path

import xarray as xr

from snrbench.core.errors import UserError
from snrbench.jobs import gather
from snrbench.jobs.leaderboard import leaderboard
from snrbench.jobs.publish import write_partial, write_partial_leaderboard
from snrbench.plan.compute import CostJob, EvaluateJob, ProbeJob, SnrJob, TrainJob
from snrbench.plan.job import Job
from snrbench.plan.results import CollectSnrJob, CollectTrainingJob, dataset_jobs
from snrbench.plan.study import Plan
from snrbench.plan.suite import suite_page
from snrbench.plan.trial import TrialStageJob
from snrbench.store.files import read_dataset
from snrbench.workflow.status import State, job_title, states

FOLDER = Path("partial-report")
_MEASURING = (TrainJob, EvaluateJob, SnrJob, CostJob, ProbeJob, TrialStageJob)


def write_report(planned: Plan) -> tuple[Path, int]:
    """Gives the index, and the number of jobs whose results it lacks."""
    found = states(planned)
    done = {output for output, state in found.items() if state.name == "done"}
    if planned.study.config.suite:
        return _of_the_suite(planned, found, done)

    def dataset(job: Job) -> xr.Dataset | None:
        if job.output in done:
            return read_dataset(job.output)
        if isinstance(job, CollectSnrJob):
            return gather.partial_snr(job, done)
        if isinstance(job, CollectTrainingJob):
            return gather.partial_training(job, done)
        return None

    datasets = {
        name: {
            kind: stored
            for kind, job in dataset_jobs(planned.study.config, name).items()
            if (stored := dataset(job)) is not None
        }
        for name in planned.grids
    }
    missing: dict[str, list[tuple[str, str, str]]] = {name: [] for name in planned.grids}
    for output, job in planned.jobs.items():
        state, name = found[output], job.wildcards.get("experiment")
        if name and output not in done and (isinstance(job, _MEASURING) or state.name == "failed"):
            missing[name].append((job_title(job), state.name, state.log))
    write_partial(FOLDER, planned.study, datasets, missing)
    return FOLDER / "index.html", sum(map(len, missing.values()))


def _of_the_suite(planned: Plan, found: dict[Path, State], done: set[Path]) -> tuple[Path, int]:
    """A leaderboard of the finished tasks. Places among only some estimators would mislead."""
    job = suite_page(planned.study.config).board
    finished = [task for task in job.tasks if all(one.output in done for one in task.jobs)]
    if not finished:
        raise UserError("no task of the suite has finished. `snrbench status` shows their jobs")
    left = [one for one in job.needs if one.output not in done]
    missing = [(job_title(one), found[one.output].name, found[one.output].log) for one in left]
    return write_partial_leaderboard(FOLDER, leaderboard(job, finished), missing), len(missing)
