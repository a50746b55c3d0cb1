"""Joining an experiment's scored runs into training.nc."""

from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Self

from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._experiment import CollectJob, run_axes, with_runs
from snrbench.pipeline.kinds.evaluate_model import evaluate_jobs
from snrbench.store.files import read_dataset
from snrbench.store.layout import describe


class CollectTrainingJob(CollectJob):
    rule, pattern = "collect_training", "results/{experiment}/training.nc"

    @classmethod
    def of_experiment(cls, config: Config, name: str) -> Self | None:
        asked = config.experiments[name].train
        return cls(config=config.only(name, "snr", "advice")) if asked else None

    @property
    def needs(self) -> list[Job]:
        return [*evaluate_jobs(self.grid)]

    def run(self) -> Dataset:
        return self._join(self.sources)

    def so_far(self, done: Container[Path]) -> Dataset | None:
        finished = [job for job in evaluate_jobs(self.grid) if job.output in done]
        ended = any(job.trained.epoch == self.grid.evaluated_epochs[-1] for job in finished)
        return self._join(job.output for job in finished) if ended else None

    def _join(self, scores: Iterable[Path]) -> Dataset:
        from snrbench.stats.missing import with_reasons
        from snrbench.stats.runs import at_epoch, compare_runs
        from snrbench.store.collect import collect

        trainings, epochs = self.grid.trainings, self.grid.evaluated_epochs

        def parts() -> Iterator[Dataset]:
            for scored in map(read_dataset, scores):
                yield at_epoch(scored)
                if scored.sizes["epoch"] == epochs[-1]:
                    yield scored

        axes = {"backend": self.config.backends, **run_axes(trainings), "evaluated_epoch": epochs}
        joined = collect(parts(), axes, self.config.to_json(), self.config.seed)
        return with_reasons(describe(compare_runs(with_runs(joined, trainings))))
