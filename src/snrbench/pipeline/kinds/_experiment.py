"""What the jobs that sum up one experiment share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds.train_model import train_jobs
from snrbench.pipeline.nominal import WRITTEN_BYTES, Work
from snrbench.pipeline.runs import Training
from snrbench.pipeline.sizes import Sizes


class ExperimentJob(Job):
    """It holds a config, and no list of files, so its command stays short for any grid."""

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

    def memory(self, sizes: Sizes) -> int:
        return 4 * sizes.snr_bytes


class CollectJob(ExperimentJob):
    """Joins the results of jobs that may read the runs' checkpoints."""

    @property
    def follows(self) -> list[Job]:
        # The cells mark their training `ancient`, so training further doesn't rerun them. This
        # direct edge makes Snakemake collect again all the same, or the dataset would be stale.
        return [*train_jobs(self.grid)]

    def work(self, sizes: Sizes) -> Work:
        # Opening fifteen files takes about as long as a start.
        return Work(starts=1 + len(self.needs) / 15 + self.disk(sizes) / WRITTEN_BYTES)


def run_axes(trainings: Sequence[Training]) -> dict[str, Sequence[Any]]:
    return {
        "run": list(dict.fromkeys(one.recipe.label for one in trainings)),
        "seed": sorted({one.recipe.seed for one in trainings}),
    }


def with_runs(joined: Dataset, trainings: Sequence[Training], prefix: str = "") -> Dataset:
    """Fill in every run's settings, also for a run that has no result yet."""
    for recipe in (one.recipe for one in trainings):
        for name, (_, (value,)) in recipe.coordinates(prefix).items():
            if name in joined.coords:
                joined[name].loc[recipe.label] = value
    return joined
