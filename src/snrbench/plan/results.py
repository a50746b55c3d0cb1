"""The jobs that collect results and write the report.

These jobs carry a config, not lists of files, so a command line stays short however large the grid.
"""

from pathlib import Path
from typing import Any

from pydantic import SerializationInfo, SerializerFunctionWrapHandler, model_serializer

from snrbench.config.fields import IDENTITY
from snrbench.config.schema import Config
from snrbench.plan.grid import Grid
from snrbench.plan.job import Job
from snrbench.plan.trial import final_stages


class ExperimentJob(Job):
    config: Config  # of one experiment

    @property
    def grid(self) -> Grid:
        return Grid(self.config)

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.grid.name}

    @property
    def sources(self) -> list[Path]:
        return [job.output for job in self.needs]


class CollectJob(ExperimentJob):
    @property
    def follows(self) -> list[Job]:
        # The cells mark their training `ancient`, so training further doesn't rerun them. This
        # direct edge makes Snakemake collect again all the same, or the dataset would be stale.
        return [*self.grid.train_jobs()]


class CollectSnrJob(CollectJob):
    rule, pattern = "collect_snr", "results/{experiment}/snr.nc"

    @property
    def needs(self) -> list[Job]:
        return [*self.grid.snr_jobs()]


class CollectTrainingJob(CollectJob):
    rule, pattern = "collect_training", "results/{experiment}/training.nc"

    @property
    def needs(self) -> list[Job]:
        return [*self.grid.evaluate_jobs()]


class CollectAdviceJob(ExperimentJob):
    rule, pattern = "collect_advice", "results/{experiment}/advice.nc"

    @property
    def needs(self) -> list[Job]:
        return [*final_stages(self.grid)]


class CompareJob(ExperimentJob):
    rule, pattern = "compare_backends", "results/{experiment}/crosscheck.nc"

    @property
    def needs(self) -> list[Job]:
        snr = [CollectSnrJob(config=self.config)] if self.grid.experiment.snr else []
        return [*self.grid.probe_jobs(), *snr]


def dataset_jobs(config: Config, name: str) -> dict[str, Job]:
    """What makes each of an experiment's datasets."""
    experiment, of_snr = config.experiments[name], config.only(name, "evaluate", "advice")
    jobs: dict[str, Job] = {}
    if experiment.snr:
        jobs["snr"] = CollectSnrJob(config=of_snr)
        jobs["cost"] = Grid(of_snr).cost_job()
    if experiment.train:
        jobs["training"] = CollectTrainingJob(config=config.only(name, "snr", "advice"))
    if experiment.trial:
        jobs["advice"] = CollectAdviceJob(config=config.only(name, "snr", "evaluate"))
    if len(of_snr.backends) > 1:
        jobs["crosscheck"] = CompareJob(config=of_snr)
    return jobs


class PageJob(ExperimentJob):
    rule, pattern = "render_page", "reports/{experiment}.html"
    sweep: str | None = None  # to link to. It is left out of the digest, which is older than it

    @model_serializer(mode="wrap")
    def _serialise(self, handler: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        hidden = "sweep" if info.context == IDENTITY else None
        return {key: value for key, value in handler(self).items() if key != hidden}

    @property
    def needs(self) -> list[Job]:
        return list(dataset_jobs(self.config, self.grid.name).values())

    @property
    def sources(self) -> list[Path]:
        # The copies count too, since the page links to them and the index reads them.
        datasets, folder = super().sources, self.output.with_suffix("")
        return [*datasets, *(folder / dataset.name for dataset in datasets)]


def _page(name: str) -> Path:
    return Path(PageJob.pattern.format(experiment=name))


class SweepPageJob(Job):
    rule, pattern = "render_sweep", "reports/{sweep}.html"
    name: str
    members: dict[str, str]
    datasets: tuple[str, ...]

    @property
    def wildcards(self) -> dict[str, str]:
        return {"sweep": self.name}

    @property
    def sources(self) -> list[Path]:
        return [*map(_page, self.members)]


class IndexJob(Job):
    rule, pattern = "render_index", "reports/index.html"
    datasets: dict[str, tuple[str, ...]]  # each experiment's
    sweeps: dict[str, list[str]]

    @property
    def sources(self) -> list[Path]:
        return [*map(_page, self.datasets)]


class VerdictJob(Job):
    """Fails if the backends disagree. It is last, so the results and the report are kept."""

    rule, pattern = "check_agreement", "results/.backends-agree"
    experiments: tuple[str, ...]  # those that were cross-checked

    @property
    def sources(self) -> list[Path]:
        return [Path(CompareJob.pattern.format(experiment=name)) for name in self.experiments]
