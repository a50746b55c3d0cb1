"""The jobs that write the report."""

import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import xarray as xr
import yaml

from snrbench.config.export import Settings, as_yaml, experiment_of, swept
from snrbench.config.load import Study
from snrbench.plan.results import IndexJob, PageJob, SweepPageJob, dataset_jobs
from snrbench.plan.suite import BOARD, LeaderboardPageJob
from snrbench.report import pages
from snrbench.report.leaderboard import leaderboard_page
from snrbench.report.pages import Page
from snrbench.report.results import Results
from snrbench.store.files import TEMPORARY, atomic, read_dataset, write_dataset, write_text

_REPORTS = Path("reports")
_EXPORTS = ("*.nc", "figures/*.*", "tables/*.*", TEMPORARY.format("*"))


def _copy(experiment: str, kind: str, folder: Path = _REPORTS) -> Path:
    """Where a dataset's copy goes. The report links to copies, so its folder can be sent alone."""
    return folder / experiment / f"{kind}.nc"


def _results(name: str, settings: Settings, datasets: Mapping[str, xr.Dataset]) -> Results:
    return Results(name, experiment_of(settings), settings["backends"], as_yaml(settings), datasets)


def _published_settings(name: str) -> Settings:
    return dict(yaml.safe_load((_REPORTS / name / pages.CONFIG).read_bytes()))


def _published(name: str, kinds: Iterable[str]) -> Results:
    """An experiment's results, from the folder of its page."""
    datasets = {kind: read_dataset(_copy(name, kind)) for kind in kinds}
    return _results(name, _published_settings(name), datasets)


def _export(page: Page, folder: Path, datasets: Iterable[Path] = ()) -> str:
    """Fill the page's folder. No file in it is replaced until all the new ones are whole."""
    with ExitStack() as replacing:
        written = set()

        def temporary(name: str) -> Path:
            written.add(folder / name)
            return replacing.enter_context(atomic(folder / name))

        for dataset in datasets:
            shutil.copyfile(dataset, temporary(dataset.name))
        for name, content in page.exports.files():
            temporary(name).write_bytes(content)
    for earlier in {path for pattern in _EXPORTS for path in folder.glob(pattern)} - written:
        earlier.unlink()
    return page.html


def render_page(job: PageJob) -> str:
    name = job.grid.name
    paths = {kind: maker.output for kind, maker in dataset_jobs(job.config, name).items()}
    datasets = {kind: read_dataset(path) for kind, path in paths.items()}
    results = _results(name, json.loads(job.config.to_json()), datasets)
    return _export(pages.experiment_page(results, job.sweep), _REPORTS / name, paths.values())


def render_sweep(job: SweepPageJob) -> str:
    members = ((values, _published(name, job.datasets)) for name, values in job.members.items())
    config = swept(
        job.name, {values: _published_settings(name) for name, values in job.members.items()}
    )
    return _export(pages.sweep_page(job.name, as_yaml(config), members), _REPORTS / job.name)


def render_index(job: IndexJob) -> str:
    return pages.index_page((_published(*item) for item in job.datasets.items()), job.sweeps)


def render_leaderboard(job: LeaderboardPageJob) -> str:
    page = leaderboard_page(BOARD, read_dataset(job.board.output))
    return _export(page, _REPORTS / BOARD, [job.board.output])


def write_partial_leaderboard(
    folder: Path, board: xr.Dataset, missing: Sequence[tuple[str, str, str]]
) -> Path:
    html = _export(leaderboard_page(BOARD, board, missing), folder / BOARD)
    write_dataset(board, _copy(BOARD, BOARD, folder))
    write_text(html, page := folder / f"{BOARD}.html")
    return page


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
        sweep = next((one for one, members in study.sweeps.items() if name in members), None)
        html = _export(pages.experiment_page(found[name], sweep), folder / name)
        for kind, dataset in found[name].datasets.items():
            write_dataset(dataset, _copy(name, kind, folder))
        write_text(html, folder / f"{name}.html")
    for name, members in study.sweeps.items():
        config = as_yaml(swept(name, {values: settings[one] for one, values in members.items()}))
        page = pages.sweep_page(
            name, config, ((values, found[one]) for one, values in members.items())
        )
        write_text(_export(page, folder / name), folder / f"{name}.html")
    write_text(pages.index_page(found.values(), study.sweeps), folder / "index.html")
