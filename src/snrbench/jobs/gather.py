"""Running the jobs that gather results."""

from collections.abc import Sequence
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
from snrbench.results.collect import collect
from snrbench.results.files import read_dataset
from snrbench.results.layout import describe
from snrbench.results.provenance import combined_provenance
from snrbench.snr.laws import laws


def _collect(job: ExperimentJob, axes: dict[str, Sequence[Any]]) -> xr.Dataset:
    parts = (read_dataset(needed.output) for needed in job.needs)
    return collect(parts, axes, job.config.to_json(), job.config.seed)


def collect_snr(job: CollectSnrJob) -> xr.Dataset:
    grid, snr, backends = job.grid, job.grid.experiment.snr, job.config.backends
    assert snr is not None
    axes: dict[str, Sequence[Any]]
    axes = {"backend": backends, "estimator": snr.estimators, "M": snr.M, "K": snr.K}
    if grid.trainings:
        axes |= {"train_backend": backends, "run": grid.runs}
        axes |= {"seed": grid.seeds, "epoch": grid.snr_epochs}
    cells = _collect(job, axes)
    return describe(cells.assign(laws(cells, "K")).assign(laws(cells, "M")))


def collect_training(job: CollectTrainingJob) -> xr.Dataset:
    grid = job.grid
    return _collect(job, {"backend": job.config.backends, "run": grid.runs, "seed": grid.seeds})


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
