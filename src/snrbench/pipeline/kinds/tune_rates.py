"""Training a suite's task at each learning rate, and scoring the runs on the validation points."""

from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._suite import RunsJob
from snrbench.pipeline.runs import Training


class TuningJob(RunsJob):
    rule, pattern = "tune_rates", "results/{experiment}/jobs/tuning/{backend}/{job}.nc"
    rates: tuple[float, ...]

    @property
    def runs(self) -> int:
        return super().runs * len(self.rates)

    @property
    def needs(self) -> list[Job]:
        return self._needs(self.seeds)

    @property
    def trains(self) -> list[Training]:
        return self._trains(self.rates)

    def run(self) -> Dataset:
        found = (runs := self._open()).tuning(self.rates)
        return self.made(found, self.seeds[0], runs.backend)
