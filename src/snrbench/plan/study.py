"""The plan of a whole study."""

from collections.abc import Mapping
from pathlib import Path

from snrbench.config.load import Study
from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.plan.checks import CheckEstimatorJob, CheckModelJob
from snrbench.plan.compute import CostJob, EvaluateJob, ProbeJob, ReferenceJob, SnrJob, TrainJob
from snrbench.plan.grid import Grid
from snrbench.plan.job import Job
from snrbench.plan.results import (
    CollectAdviceJob,
    CollectSnrJob,
    CollectTrainingJob,
    CompareJob,
    IndexJob,
    PageJob,
    SweepPageJob,
    VerdictJob,
    dataset_jobs,
)
from snrbench.plan.setup import DataJob
from snrbench.plan.suite import (
    GradientsJob,
    LeaderboardJob,
    LeaderboardPageJob,
    TunedRunsJob,
    TuningJob,
    suite_page,
)
from snrbench.plan.trial import TrialRunJob, TrialStageJob

# Every kind of job, in the order in which they run.
JOB_KINDS: tuple[type[Job], ...] = (
    *(DataJob, CheckModelJob, CheckEstimatorJob, TrainJob, EvaluateJob),
    *(ReferenceJob, SnrJob, CostJob, ProbeJob, CollectSnrJob, CollectTrainingJob),
    *(TrialRunJob, TrialStageJob, CollectAdviceJob),
    *(GradientsJob, TuningJob, TunedRunsJob, LeaderboardJob, LeaderboardPageJob),
    *(CompareJob, VerdictJob, PageJob, SweepPageJob, IndexJob),
)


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
        self._named: dict[str, Path] = {}
        if config.suite:
            self._add(suite_page(config))
        else:
            self._add_report(study)

    def _add_report(self, study: Study) -> None:
        config, grids = study.config, self.grids.values()
        datasets = {name: tuple(dataset_jobs(config, name)) for name in config.experiments}
        swept = {member: name for name, members in study.sweeps.items() for member in members}
        pages = {
            grid.name: self._add(PageJob(config=grid.config, sweep=swept.get(grid.name)))
            for grid in grids
        }
        for name, members in study.sweeps.items():
            sweep = SweepPageJob(name=name, members=members, datasets=datasets[next(iter(members))])
            pages[name] = self._add(sweep, [pages[member] for member in members])
        sweeps = {name: list(members) for name, members in study.sweeps.items()}
        index = IndexJob(datasets=datasets, sweeps=sweeps)
        checked = tuple(name for name, kinds in datasets.items() if "crosscheck" in kinds)
        self._add(VerdictJob(experiments=checked), [self._add(index, list(pages.values()))])

    def _add(self, job: Job, after: list[Path] | None = None) -> Path:
        output = job.output
        if output not in self.jobs:
            self.jobs[output], self._named[output.as_posix()] = job, output
            self.made_from[output] = [*map(self._add, job.needs + job.follows), *(after or [])]
        return output

    def update(self, job: Job) -> None:
        """Plan the job's inputs again, now that the job that it `awaits` has run."""
        self.made_from[job.output] = [*map(self._add, job.needs)]

    @property
    def targets(self) -> list[str]:
        """The files that users open. Snakemake makes any of these again if it is deleted."""
        return [str(output) for output, job in self.jobs.items() if job.is_target]

    def output(self, kind: type[Job], wildcards: Mapping[str, str]) -> Path:
        name = kind.pattern.format(**wildcards)
        if name not in self._named:
            raise UserError(
                f"this config has no job that makes {name}. If a study was running, its config "
                "or code has changed since it started: run snakemake again"
            )
        return self._named[name]

    def job(self, kind: type[Job], wildcards: Mapping[str, str]) -> Job:
        return self.jobs[self.output(kind, wildcards)]

    def inputs(self, kind: type[Job], wildcards: Mapping[str, str]) -> list[str]:
        return [str(path) for path in self.made_from[self.output(kind, wildcards)]]

    def trainings(self, kind: type[Job], wildcards: Mapping[str, str]) -> list[str]:
        """The output of the training that has to finish before this job, if there is one."""
        trained = self.job(kind, wildcards).checkpoint
        return [str(trained.training.curves)] if trained else []
