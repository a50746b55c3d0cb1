"""The plan of a whole study, and the record of the one that last started."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.pipeline.config.load import Study
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Job
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.kinds.check_agreement import VerdictJob
from snrbench.pipeline.kinds.render_index import IndexJob
from snrbench.pipeline.kinds.render_leaderboard import suite_page
from snrbench.pipeline.kinds.render_page import PageJob
from snrbench.pipeline.kinds.render_sweep import SweepPageJob
from snrbench.pipeline.sizes import Sizes
from snrbench.pipeline.sources import of_study
from snrbench.store.files import write_text

STUDY_FILE = Path("results", ".study.json")  # so that it goes wherever the results are copied


class Plan:
    """Every job of a study, by its output. For a trial that is under way, it has the most."""

    def __init__(self, study: Study):
        config = study.config
        grids = [Grid(config.only(name)) for name in config.experiments]
        size = sum(grid.size for grid in grids)
        check_limit("the number of jobs", size, limits.JOBS, "Make the grid smaller")
        self.study, self.grids = study, {grid.name: grid for grid in grids}
        self.jobs: dict[Path, Job] = {}
        self.made_from: dict[Path, list[Path]] = {}  # the outputs that each job reads
        self._named: dict[str, Job] = {}  # text is quicker to look up than a path
        self._sizes: dict[str, Sizes] = {}
        if config.suite:
            self._add(suite_page(config))
        else:
            self._add_report(study)

    def _add_report(self, study: Study) -> None:
        datasets = {name: tuple(dataset_jobs(study.config, name)) for name in self.grids}
        pages = {
            name: self._add(PageJob(config=grid.config, sweep=study.sweep_of(name)))
            for name, grid in self.grids.items()
        }
        for name, members in study.sweeps.items():
            sweep = SweepPageJob(name=name, members=members, datasets=datasets[next(iter(members))])
            pages[name] = self._add(sweep, [pages[member] for member in members])
        index = IndexJob(datasets=datasets, sweeps=study.sweeps)
        checked = tuple(name for name, kinds in datasets.items() if "crosscheck" in kinds)
        self._add(VerdictJob(experiments=checked), [self._add(index, list(pages.values()))])

    def _add(self, job: Job, after: list[Path] | None = None) -> Path:
        output = job.output
        if output not in self.jobs:
            self.jobs[output] = self._named[output.as_posix()] = job
            self.made_from[output] = [*map(self._add, job.needs + job.follows), *(after or [])]
        return output

    def update(self, job: Job) -> None:
        """Plan the job's inputs again, now that the job that it `awaits` has run."""
        self.made_from[job.output] = [*map(self._add, job.needs)]

    @property
    def targets(self) -> list[str]:
        """The files that users open. Snakemake makes any of these again if it is deleted."""
        return [str(output) for output, job in self.jobs.items() if job.is_target]

    def job(self, kind: type[Job], wildcards: Mapping[str, str]) -> Job:
        name = kind.pattern.format(**wildcards)
        if name not in self._named:
            raise UserError(
                f"this config has no job that makes {name}. If a study was running, its config "
                "or code has changed since it started: run snakemake again"
            )
        return self._named[name]

    def sizes(self, job: Job) -> Sizes | None:
        """Those of the job's experiment. None for a job of the whole study."""
        name = job.wildcards.get("experiment")
        if name is not None and name not in self._sizes:
            self._sizes[name] = Sizes(self.grids[name])
        return None if name is None else self._sizes[name]


def save_study(study: Study) -> None:
    config = json.loads(study.config.to_json())
    # `status` reads the data again, perhaps after the folder has moved.
    for data in (experiment.get("data", {}) for experiment in config["experiments"].values()):
        for key in data.keys() & {"path", "test_path"}:
            data[key] = data[key].removeprefix(f"{Path.cwd()}{os.sep}")
    write_text(json.dumps({"config": json.dumps(config), "sweeps": study.sweeps}), STUDY_FILE)
    for tracked in of_study(study):
        tracked.record_imports()


def saved_study(file: Path = STUDY_FILE) -> Study:
    if not file.exists():
        raise UserError(f"no study has started in {Path.cwd()}. Give its folder, or run snakemake")
    saved = json.loads(file.read_bytes())
    return Study(Config.model_validate_json(saved["config"]), saved["sweeps"])
