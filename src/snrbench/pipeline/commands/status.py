"""`snrbench status`: what is done, running, failed and waiting, from the files alone."""

import math
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from snrbench.pipeline.commands import table
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.attempts import last_attempt
from snrbench.pipeline.running.current import is_current
from snrbench.pipeline.running.stale import stale_notice
from snrbench.store.revision import KINDS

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


def status_text(planned: Plan) -> str:
    found = states(planned)
    counts = Counter((planned.jobs[path].rule, s.name) for path, s in found.items())
    rows = [[rule, *(counts[rule, name] for name in STATES)] for rule in KINDS]
    totals = Counter(state.name for state in found.values())
    rows = [*(row for row in rows if any(row[1:])), ["total", *(totals[name] for name in STATES)]]
    parts = [*filter(None, [stale_notice(planned.grids)]), table(["rule", *STATES], rows)]

    runs = []
    for path, job in planned.jobs.items():
        # A trial has many runs, so only those that are running or have failed are listed.
        listed = type(job) is TrainJob or found[path].name in ("running", "failed")
        if listed and isinstance(job, TrainJob) and (sizes := planned.sizes(job)):
            step, per_epoch = job.saved_steps(sizes), job.steps_in_epoch(sizes)
            run = [sizes.grid.name, job.runs_on.backend, job.training.name, found[path].name]
            epoch = f"{math.floor(10 * step / per_epoch) / 10:,g} of {job.epochs[-1]:,}"
            runs.append([*run, epoch, f"{100 * step // (per_epoch * job.epochs[-1])}%"])
    if runs:
        parts.append(table(["experiment", "backend", "run", "state", "epoch saved", ""], runs, 4))
    for path, state in found.items():
        if state.name == "failed":
            parts.append(f"Failed: {planned.jobs[path].title}\n  {state.error}\n  {state.log}")
    return "\n\n".join(parts)
