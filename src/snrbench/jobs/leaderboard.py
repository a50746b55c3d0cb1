"""The job that joins the suite's results, computed and stored, into leaderboard.nc."""

import json
import math
from collections.abc import Sequence

import xarray as xr

from snrbench.compare.suite.board import ranked, with_rates
from snrbench.compare.suite.check import checked_shift
from snrbench.compare.suite.layout import LEADERBOARD_VARIABLES
from snrbench.compare.suite.stored import stored_results
from snrbench.compare.suite.tasks import BATCH_SIZE, VERSION, split_label
from snrbench.plan.job import Job
from snrbench.plan.suite import LeaderboardJob, TaskPlan
from snrbench.stats.missing import with_reasons
from snrbench.store.collect import collect
from snrbench.store.files import read_attributes, read_dataset
from snrbench.store.layout import describe
from snrbench.store.provenance import combined_provenance

_OF_STORED = ("versions", "git_commit", "device", "kernel")
_TIMES = ["seconds", "seconds_q1", "seconds_q3"]


def collect_leaderboard(job: LeaderboardJob) -> xr.Dataset:
    return leaderboard(job, job.tasks)


def leaderboard(job: LeaderboardJob, tasks: Sequence[TaskPlan]) -> xr.Dataset:
    """Of those tasks, whose jobs must have run."""
    used = job.stored if any(task.stored for task in tasks) else None
    stored = stored_results(used.fingerprint) if used else xr.Dataset()
    parts = [ranked(_results(task, stored)).expand_dims(task=[task.name]) for task in tasks]
    board = xr.concat(parts, "task", coords="minimal", compat="equals", join="exact")
    board["yours"] = board["estimator"].isin(job.suite.estimators)
    made = [read_attributes(one.output) for task in tasks for one in task.jobs]
    task = tasks[0].task
    attributes = combined_provenance(job.to_json(), job.config.seed, made) | {
        "suite": json.dumps(_as_typed(job)),
        "suite_version": VERSION,
        "batch_size": BATCH_SIZE,
        "evaluation_samples": task.test_samples,
        "tuning_seeds": len(task.tuning_seeds),
    }
    attributes |= {f"stored_{key}": stored.attrs[key] for key in _OF_STORED if used}
    return with_reasons(describe(board.drop_attrs(), LEADERBOARD_VARIABLES)).assign_attrs(
        attributes
    )


def _as_typed(job: LeaderboardJob) -> dict[str, object]:
    return {"size": job.suite.size} | job.suite.model_dump(exclude_defaults=True)


def _collected(plan: TaskPlan, jobs: Sequence[Job], labels: Sequence[str]) -> xr.Dataset:
    parts, task = [read_dataset(one.output) for one in jobs], plan.task
    axes = {
        "estimator": labels,
        "split": [split_label(*one) for one in task.splits],
        "rate": task.rates,
        "tuning_seed": task.tuning_seeds,
        "seed": task.seeds,
    }
    present = {dim: one for dim, one in axes.items() if any(dim in part.dims for part in parts)}
    return collect(parts, present, "", 0)


def _results(plan: TaskPlan, stored: xr.Dataset) -> xr.Dataset:
    """A task's measurements, scores and times."""
    parts, shift, task = [], math.nan, plan.task
    if computed := [one for one in plan.labels if one not in plan.reused]:
        jobs = [one for one in plan.jobs if one not in (*plan.checks, plan.cost)]
        parts.append(with_rates(_collected(plan, jobs, computed)))
    if plan.stored:
        kept = stored.sel(task=plan.name, drop=True).reset_coords(drop=True)
        fresh = _collected(plan, plan.checks, [task.baseline])
        shift = checked_shift(plan.name, kept.sel(estimator=task.baseline), fresh.isel(estimator=0))
        names = [*fresh, "declined", "learning_rate", "tuning_log_likelihood"]
        parts.append(kept[names].sel(estimator=plan.reused))
    found = xr.concat(parts, "estimator", join="exact").sel(estimator=list(plan.labels))

    Ms, Ks = (xr.DataArray(list(one), dims="split") for one in zip(*task.splits, strict=True))
    cost = read_dataset(plan.cost.output)[_TIMES].squeeze("backend", drop=True).sel(M=Ms, K=Ks)
    return found.assign(cost.sel(estimator=list(plan.labels))).assign(
        stored=found["estimator"].isin(plan.reused),
        learning_rates=("rate", list(task.rates)),
        baseline=task.baseline,
        settings=task.fingerprint,
        epochs=task.epochs,
        replicates=task.replicates,
        check_shift=shift,
    )
