"""What is done, running, failed and waiting, from the files alone."""

import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from snrbench.jobs.attempts import last_attempt
from snrbench.jobs.current import is_current
from snrbench.plan.compute import EvaluateJob, SnrJob, TrainJob
from snrbench.plan.job import Job
from snrbench.plan.runs import stored_checkpoints
from snrbench.plan.study import JOB_KINDS, Plan
from snrbench.plan.suite import RunsJob
from snrbench.plan.trial import TrialRunJob
from snrbench.store.stale import stale_notice
from snrbench.workflow.sizes import Sizes
from snrbench.workflow.text import table

STATES = ("done", "running", "failed", "waiting")


class State(NamedTuple):
    name: str
    log: str = ""
    error: str = ""


def states(planned: Plan) -> dict[Path, State]:
    found: dict[Path, State] = {}

    def state(output: Path) -> State:
        if output not in found:
            if last := last_attempt(output):
                found[output] = State("running" if last.running else "failed", last.log, last.error)
            else:
                found[output] = State("done" if is_done(output) else "waiting")
        return found[output]

    def is_done(output: Path) -> bool:
        job = planned.jobs[output]
        if not is_current(job):
            return False
        if isinstance(job, TrainJob):
            return all(job.training.checkpoint(epoch).exists() for epoch in job.epochs)
        # A dataset or a page that is still to be made will be summed up again.
        later = (one for one in planned.made_from[output] if planned.jobs[one].is_target)
        return all(state(needed).name == "done" for needed in later)

    return {output: state(output) for output in planned.jobs}


def job_title(job: Job) -> str:
    match job:
        case SnrJob():
            of = f" of {job.checkpoint.name}" if job.checkpoint else ""
            return f"SNR{of} on {job.setup.backend} at M = {job.M:,}, K = {job.K:,}"
        case TrainJob():
            return f"training of {job.training.name} on {job.training.setup.backend}"
        case EvaluateJob():
            return f"scores of {job.trained.name} on {job.trained.training.setup.backend}"
        case RunsJob():
            return f"{job.rule} of {', '.join(job.estimators)} in {job.setup.data.experiment}"
    return f"{job.rule} for {job.output}"


def saved_steps(job: TrainJob, sizes: Sizes) -> tuple[int, int]:
    """The step of the run's last checkpoint, and the steps in an epoch."""
    per_epoch = math.ceil(sizes.training_points(job) / job.training.recipe.batch_size)
    steps = (stored.step for stored in stored_checkpoints(job.training, per_epoch))
    return min(max(steps, default=0), job.epochs[-1] * per_epoch), per_epoch


def status_text(planned: Plan) -> str:
    found = states(planned)
    counts = Counter((planned.jobs[path].rule, s.name) for path, s in found.items())
    rows = [[kind.rule, *(counts[kind.rule, name] for name in STATES)] for kind in JOB_KINDS]
    totals = Counter(state.name for state in found.values())
    rows = [*(row for row in rows if any(row[1:])), ["total", *(totals[name] for name in STATES)]]
    parts = [*filter(None, [stale_notice(planned.grids)]), table(["rule", *STATES], rows)]

    runs = []
    for name, grid in planned.grids.items():
        # A trial has many runs, so only those that are running or have failed are listed.
        jobs = [job for job in grid.train_jobs() if job.output in found] + [
            job
            for path, job in planned.jobs.items()
            if isinstance(job, TrialRunJob)
            and job.wildcards["experiment"] == name
            and found[path].name in ("running", "failed")
        ]
        if jobs:
            sizes = Sizes(grid)
            for job in jobs:
                step, per_epoch = saved_steps(job, sizes)
                run = [name, job.training.setup.backend, job.training.name, found[job.output].name]
                epoch = f"{math.floor(10 * step / per_epoch) / 10:,g} of {job.epochs[-1]:,}"
                runs.append([*run, epoch, f"{100 * step // (per_epoch * job.epochs[-1])}%"])
    if runs:
        parts.append(table(["experiment", "backend", "run", "state", "epoch saved", ""], runs, 4))
    for path, state in found.items():
        if state.name == "failed":
            parts.append(f"Failed: {job_title(planned.jobs[path])}\n  {state.error}\n  {state.log}")
    return "\n\n".join(parts)
