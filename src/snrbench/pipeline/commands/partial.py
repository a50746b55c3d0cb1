"""`snrbench report`: a report of what has finished, in a folder apart from Snakemake's."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import xarray as xr

from snrbench.core.errors import UserError
from snrbench.pipeline.commands.status import State, states
from snrbench.pipeline.config.export import as_yaml, swept
from snrbench.pipeline.config.load import Study
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.kinds.check_model import CheckModelJob
from snrbench.pipeline.kinds.measure_reference import ReferenceJob
from snrbench.pipeline.kinds.render_leaderboard import BOARD, suite_page
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.pages import export, results_of
from snrbench.report import pages
from snrbench.report.leaderboard import leaderboard_page
from snrbench.store.files import read_dataset, write_dataset, write_text

FOLDER = Path("partial-report")
Unfinished = tuple[str, str, str]  # a job's title, its state, and its log or ""


def write_report(planned: Plan) -> tuple[Path, int]:
    """Gives the index, and the number of jobs whose results it lacks."""
    found = states(planned)
    done = {output for output, state in found.items() if state.name == "done"}
    if planned.study.config.suite:
        return _of_the_suite(planned, found, done)
    datasets: dict[str, dict[str, xr.Dataset]] = defaultdict(dict)
    for name in planned.grids:
        for kind, job in dataset_jobs(planned.study.config, name).items():
            dataset = read_dataset(job.output) if job.output in done else job.so_far(done)
            if dataset is not None:
                datasets[name][kind] = dataset
    missing: dict[str, list[Unfinished]] = defaultdict(list)
    for output, job in planned.jobs.items():
        state, experiment = found[output], job.wildcards.get("experiment")
        shown = (job.runs_on or job.awaits) and not isinstance(job, CheckModelJob | ReferenceJob)
        if experiment and output not in done and (shown or state.name == "failed"):
            missing[experiment].append((job.title, state.name, state.log))
    write_partial(FOLDER, planned.study, datasets, missing)
    return FOLDER / "index.html", sum(map(len, missing.values()))


def _of_the_suite(planned: Plan, found: dict[Path, State], done: set[Path]) -> tuple[Path, int]:
    """A leaderboard of the finished tasks. Places among only some estimators would mislead."""
    job = suite_page(planned.study.config).board
    finished = [task for task in job.tasks if all(one.output in done for one in task.jobs)]
    if not finished:
        raise UserError("no task of the suite has finished. `snrbench status` shows their jobs")
    left = [one for one in job.needs if one.output not in done]
    missing = [(one.title, found[one.output].name, found[one.output].log) for one in left]
    board, path = job.join(finished), FOLDER / f"{BOARD}.html"
    _write(leaderboard_page(BOARD, board, missing), path, {BOARD: board})
    return path, len(missing)


def write_partial(
    folder: Path,
    study: Study,
    datasets: Mapping[str, Mapping[str, xr.Dataset]],
    missing: Mapping[str, Sequence[Unfinished]],
) -> None:
    """The pages of a study, from each experiment's datasets and its unfinished jobs."""
    found, settings = {}, {}
    for name in study.config.experiments:
        settings[name] = json.loads(study.config.only(name).to_json())
        results = results_of(name, settings[name], datasets.get(name, {}))
        found[name] = replace(results, unfinished=missing.get(name, ()))
        page = pages.experiment_page(found[name], study.sweep_of(name))
        _write(page, folder / f"{name}.html", results.datasets)
    for name, members in study.sweeps.items():
        config = as_yaml(swept(name, {values: settings[one] for one, values in members.items()}))
        compared = ((values, found[one]) for one, values in members.items())
        _write(pages.sweep_page(name, config, compared), folder / f"{name}.html", {})
    write_text(pages.index_page(found.values(), study.sweeps), folder / "index.html")


def _write(page: pages.Page, path: Path, datasets: Mapping[str, xr.Dataset]) -> None:
    html = export(page, path)
    for kind, dataset in datasets.items():
        write_dataset(dataset, path.with_suffix("") / f"{kind}.nc")
    write_text(html, path)
