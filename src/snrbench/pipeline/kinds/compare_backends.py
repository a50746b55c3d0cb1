"""Comparing the backends' probes, and the moments that each measured, into crosscheck.nc."""

from typing import Self

from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._experiment import ExperimentJob
from snrbench.pipeline.kinds.collect_snr import CollectSnrJob
from snrbench.pipeline.kinds.probe_backend import probe_jobs
from snrbench.store.files import read_dataset
from snrbench.store.provenance import combined_provenance


class CompareJob(ExperimentJob):
    rule, pattern = "compare_backends", "results/{experiment}/crosscheck.nc"

    @classmethod
    def of_experiment(cls, config: Config, name: str) -> Self | None:
        alone = config.only(name, "evaluate", "advice")
        return cls(config=alone) if len(alone.backends) > 1 else None

    @property
    def needs(self) -> list[Job]:
        snr = [CollectSnrJob(config=self.config)] if self.grid.experiment.snr else []
        return [*probe_jobs(self.grid), *snr]

    def run(self) -> Dataset:
        from snrbench.measurement.crosscheck.compare import compare
        from snrbench.stats.missing import with_reasons

        first, second, *snr = parts = [*map(read_dataset, self.sources)]
        result = compare(first, second, snr[0] if snr else None, self.config.dtype)
        attributes = [part.attrs for part in parts]
        return with_reasons(result).assign_attrs(
            combined_provenance(self.config.to_json(), self.config.seed, attributes),
            model=self.grid.experiment.model.name,
        )
