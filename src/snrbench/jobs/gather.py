"""Running the jobs that gather results."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from snrbench.crosscheck.compare import compare, disagreements
from snrbench.errors import UserError
from snrbench.jobs.plan import (
    CollectSnrJob,
    CollectTrainingJob,
    CompareJob,
    ExperimentJob,
    IndexJob,
    VerdictJob,
)
from snrbench.jobs.specs import Training
from snrbench.results.collect import collect, with_laws
from snrbench.results.files import read_dataset
from snrbench.results.layout import describe
from snrbench.results.provenance import combined_provenance
from snrbench.results.scores import at_epoch, compare_runs


def _collect(
    job: ExperimentJob, parts: Iterable[xr.Dataset], axes: dict[str, Sequence[Any]]
) -> xr.Dataset:
    return collect(parts, axes, job.config.to_json(), job.config.seed)


def _run_axes(trainings: Sequence[Training]) -> dict[str, Sequence[Any]]:
    return {
        "run": list(dict.fromkeys(one.recipe.label for one in trainings)),
        "seed": sorted({one.recipe.seed for one in trainings}),
    }


def collect_snr(job: CollectSnrJob) -> xr.Dataset:
    grid, snr, backends = job.grid, job.grid.experiment.snr, job.config.backends
    assert snr is not None
    axes: dict[str, Sequence[Any]]
    axes = {"backend": backends, "estimator": snr.estimators, "M": snr.M, "K": snr.K}
    if grid.trainings:
        axes |= {"train_backend": backends, **_run_axes(grid.measured), "epoch": grid.snr_epochs}
    return with_laws(_collect(job, (read_dataset(needed.output) for needed in job.needs), axes))


def collect_training(job: CollectTrainingJob) -> xr.Dataset:
    epochs = job.grid.evaluated_epochs

    def parts() -> Iterator[xr.Dataset]:
        for needed in job.needs:
            scored = read_dataset(needed.output)
            yield at_epoch(scored)
            if scored.sizes["epoch"] == epochs[-1]:
                yield scored

    axes = {"backend": job.config.backends, **_run_axes(job.grid.trainings)}
    return describe(compare_runs(_collect(job, parts(), axes | {"evaluated_epoch": epochs})))


def compare_backends(job: CompareJob) -> xr.Dataset:
    sources = [read_dataset(needed.output) for needed in job.needs]
    first, second, *snr = sources
    result = compare(first, second, snr[0] if snr else None, job.config.dtype)
    attributes = [source.attrs for source in sources]
    return result.assign_attrs(
        combined_provenance(job.config.to_json(), job.config.seed, attributes),
        model=job.grid.experiment.model.name,
    )


def check_agreement(job: VerdictJob) -> str:
    lines = []
    for name in job.experiments:
        crosscheck = read_dataset(Path(CompareJob.pattern.format(experiment=name)))
        lines += [
            f"  {name} (model {crosscheck.attrs['model']}), estimator {found.estimator}, "
            f"{found.check}: {', '.join(found.parameters)}"
            for found in disagreements(crosscheck)
        ]
    if lines:
        heading = f"the backends disagree. The results are kept; see {IndexJob.pattern}"
        raise UserError("\n".join([heading, *lines]))
    return "".join(f"{name}\n" for name in job.experiments)
