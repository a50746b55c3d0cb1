"""Running the jobs that write the report."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from snrbench.jobs.plan import IndexJob, PageJob, SweepPageJob, dataset_jobs
from snrbench.report import pages
from snrbench.results.files import atomic, read_dataset


def _copy(experiment: str, kind: str) -> Path:
    """The report links to copies, so that its folder can be sent alone."""
    return Path("reports", experiment, f"{kind}.nc")


def _read_copies(experiment: str, kinds: Iterable[str]) -> pages.Datasets:
    return {kind: read_dataset(_copy(experiment, kind)) for kind in kinds}


def render_page(job: PageJob) -> str:
    name = job.grid.name
    sources = dataset_jobs(job.config, name)
    Path("reports", name).mkdir(parents=True, exist_ok=True)
    for kind, source in sources.items():
        with atomic(_copy(name, kind)) as temporary:
            shutil.copyfile(source.output, temporary)
    return pages.experiment_page(name, _read_copies(name, sources), job.config.to_json())


def render_sweep(job: SweepPageJob) -> str:
    members = (
        (name, values, _read_copies(name, job.datasets)) for name, values in job.members.items()
    )
    return pages.sweep_page(job.name, members)


def render_index(job: IndexJob) -> str:
    experiments = ((name, _read_copies(name, kinds)) for name, kinds in job.datasets.items())
    return pages.index_page(experiments, job.sweeps)
