"""The jobs that collect results and compare the backends."""

from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from snrbench.core.errors import UserError
from snrbench.measurement.cells import join_cells
from snrbench.measurement.crosscheck.compare import compare, disagreements
from snrbench.plan.compute import EvaluateJob, SnrJob
from snrbench.plan.results import (
    CollectSnrJob,
    CollectTrainingJob,
    CompareJob,
    IndexJob,
    VerdictJob,
)
from snrbench.plan.runs import Training
from snrbench.stats.missing import with_reasons
from snrbench.stats.runs import at_epoch, compare_runs
from snrbench.store.collect import collect
from snrbench.store.files import read_dataset
from snrbench.store.layout import describe
from snrbench.store.provenance import combined_provenance


def _run_axes(trainings: Sequence[Training]) -> dict[str, Sequence[Any]]:
    return {
        "run": list(dict.fromkeys(one.recipe.label for one in trainings)),
        "seed": sorted({one.recipe.seed for one in trainings}),
    }


def _snr(job: CollectSnrJob, cells: Sequence[SnrJob]) -> xr.Dataset:
    grid, snr, backends = job.grid, job.grid.experiment.snr, job.config.backends
    assert snr is not None
    axes: dict[str, Sequence[Any]]
    axes = {"backend": backends, "estimator": snr.estimators, "M": snr.M, "K": snr.K}
    if grid.trainings:
        axes |= {"train_backend": backends, **_run_axes(grid.measured), "epoch": grid.snr_epochs}
    stored = (read_dataset(cell.output) for cell in cells)
    return join_cells(stored, axes, job.config.to_json(), job.config.seed)


def collect_snr(job: CollectSnrJob) -> xr.Dataset:
    return _snr(job, job.grid.snr_jobs())


def partial_snr(job: CollectSnrJob, done: Container[Path]) -> xr.Dataset | None:
    """snr.nc from the cells whose outputs are `done`. The others are marked as missing."""
    cells = job.grid.snr_jobs()
    if not (finished := [cell for cell in cells if cell.output in done]):
        return None
    snr = _snr(job, finished)
    for cell in (cell for cell in cells if cell.output not in done):
        place = {"backend": cell.setup.backend, "M": cell.M, "K": cell.K}
        if trained := cell.checkpoint:
            setup, recipe = trained.training.setup, trained.training.recipe
            place |= {"train_backend": setup.backend, "run": recipe.label}
            place |= {"seed": recipe.seed, "epoch": trained.epoch}
        snr["stopped_by"].loc[place] = "missing"
    return with_reasons(_with_runs(snr, job.grid.measured, "train_"))


def _training(job: CollectTrainingJob, scores: Sequence[EvaluateJob]) -> xr.Dataset:
    epochs = job.grid.evaluated_epochs

    def parts() -> Iterator[xr.Dataset]:
        for needed in scores:
            scored = read_dataset(needed.output)
            yield at_epoch(scored)
            if scored.sizes["epoch"] == epochs[-1]:
                yield scored

    axes = {"backend": job.config.backends, **_run_axes(job.grid.trainings)}
    axes["evaluated_epoch"] = epochs
    joined = collect(parts(), axes, job.config.to_json(), job.config.seed)
    return with_reasons(describe(compare_runs(_with_runs(joined, job.grid.trainings))))


def collect_training(job: CollectTrainingJob) -> xr.Dataset:
    return _training(job, job.grid.evaluate_jobs())


def partial_training(job: CollectTrainingJob, done: Container[Path]) -> xr.Dataset | None:
    finished = [scores for scores in job.grid.evaluate_jobs() if scores.output in done]
    ended = any(scores.trained.epoch == job.grid.evaluated_epochs[-1] for scores in finished)
    return _training(job, finished) if ended else None


def _with_runs(joined: xr.Dataset, trainings: Sequence[Training], prefix: str = "") -> xr.Dataset:
    """Fill in every run's settings, also for a run that has no result yet."""
    for recipe in (one.recipe for one in trainings):
        for name, (_, (value,)) in recipe.coordinates(prefix).items():
            if name in joined.coords:
                joined[name].loc[recipe.label] = value
    return joined


def compare_backends(job: CompareJob) -> xr.Dataset:
    parts = [read_dataset(needed.output) for needed in job.needs]
    first, second, *snr = parts
    result = compare(first, second, snr[0] if snr else None, job.config.dtype)
    attributes = [part.attrs for part in parts]
    return with_reasons(result).assign_attrs(
        combined_provenance(job.config.to_json(), job.config.seed, attributes),
        model=job.grid.experiment.model.name,
    )


def check_agreement(job: VerdictJob) -> str:
    lines = []
    for name, path in zip(job.experiments, job.sources, strict=True):
        crosscheck = read_dataset(path)
        lines += [
            f"  {name} (model {crosscheck.attrs['model']}), estimator {found.estimator}, "
            f"{found.check}: {', '.join(found.parameters)}"
            for found in disagreements(crosscheck)
        ]
    if lines:
        heading = f"the backends disagree. The results are kept; see {IndexJob.pattern}"
        raise UserError("\n".join([heading, *lines]))
    return "".join(f"{name}\n" for name in job.experiments)
