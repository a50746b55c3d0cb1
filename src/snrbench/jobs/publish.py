"""The jobs that write the report."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import xarray as xr
import yaml

from snrbench.config.export import Settings, as_yaml, experiment_of, swept
from snrbench.config.load import Study
from snrbench.plan.results import IndexJob, PageJob, SweepPageJob, dataset_jobs
from snrbench.report import pages
from snrbench.report.pages import Page, Results
from snrbench.store.files import atomic, read_dataset, write_dataset, write_text

_REPORTS = Path("reports")


def _copy(experiment: str, kind: str, folder: Path = _REPORTS) -> Path:
    """Where a dataset's copy goes. The report links to copies, so its folder can be sent alone."""
    return folder / experiment / f"{kind}.nc"


def _read_copies(name: str, kinds: Iterable[str]) -> dict[str, xr.Dataset]:
    return {kind: read_dataset(_copy(name, kind)) for kind in kinds}


def _results(name: str, settings: Settings, datasets: Mapping[str, xr.Dataset]) -> Results:
    return Results(name, experiment_of(settings), settings["backends"], as_yaml(settings), datasets)


def _published_settings(name: str) -> Settings:
    return dict(yaml.safe_load((_REPORTS / name / pages.CONFIG).read_bytes()))


def _published(name: str, kinds: Iterable[str]) -> Results:
    """An experiment's results, from the folder of its page."""
    return _results(name, _published_settings(name), _read_copies(name, kinds))


def _export(page: Page, folder: Path) -> str:
    for name, content in page.exports.files():
        with atomic(folder / name) as temporary:
            temporary.write_bytes(content)
    return page.html


def render_page(job: PageJob) -> str:
    name = job.grid.name
    makers = dataset_jobs(job.config, name)
    for kind, maker in makers.items():
        with atomic(_copy(name, kind)) as temporary:
            shutil.copyfile(maker.output, temporary)
    results = _results(name, json.loads(job.config.to_json()), _read_copies(name, makers))
    return _export(pages.experiment_page(results), _REPORTS / name)


def render_sweep(job: SweepPageJob) -> str:
    members = ((values, _published(name, job.datasets)) for name, values in job.members.items())
    config = swept(
        job.name, {values: _published_settings(name) for name, values in job.members.items()}
    )
    return _export(pages.sweep_page(job.name, as_yaml(config), members), _REPORTS / job.name)


def render_index(job: IndexJob) -> str:
    return pages.index_page((_published(*item) for item in job.datasets.items()), job.sweeps)


def write_partial(
    folder: Path,
    study: Study,
    datasets: Mapping[str, Mapping[str, xr.Dataset]],
    missing: Mapping[str, Sequence[tuple[str, str, str]]],
) -> None:
    """The report of an unfinished study, from whichever of its datasets there are.

    `missing` has each experiment's unfinished jobs: what it is, its state, and its log or "".
    """
    found, settings = {}, {}
    for name in study.config.experiments:
        settings[name] = json.loads(study.config.only(name).to_json())
        results = _results(name, settings[name], datasets.get(name, {}))
        found[name] = results._replace(unfinished=missing.get(name, ()))
        for kind, dataset in found[name].datasets.items():
            write_dataset(dataset, _copy(name, kind, folder))
        page = pages.experiment_page(found[name])
        write_text(_export(page, folder / name), folder / f"{name}.html")
    for name, members in study.sweeps.items():
        config = as_yaml(swept(name, {values: settings[one] for one, values in members.items()}))
        page = pages.sweep_page(
            name, config, ((values, found[one]) for one, values in members.items())
        )
        write_text(_export(page, folder / name), folder / f"{name}.html")
    write_text(pages.index_page(found.values(), study.sweeps), folder / "index.html")
