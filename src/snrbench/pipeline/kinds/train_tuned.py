"""Training a suite's task at the best rates, or at the stored ones, and scoring the test points."""

from snrbench.compare.suite.stored import stored_results
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._suite import RunsJob
from snrbench.pipeline.kinds.tune_rates import TuningJob
from snrbench.pipeline.nominal import Work
from snrbench.pipeline.runs import Training
from snrbench.pipeline.sizes import Sizes


class TunedRunsJob(RunsJob):
    rule, pattern = "train_tuned", "results/{experiment}/jobs/tuned/{backend}/{job}.nc"
    tuning: tuple[TuningJob, ...]
    test_samples: int

    @property
    def needs(self) -> list[Job]:
        return [*self.tuning, *self._needs(self.seeds)]

    @property
    def trains(self) -> list[Training]:
        return self._trains({rate for job in self.tuning for rate in job.rates})

    def work(self, sizes: Sizes) -> Work:
        work = super().work(sizes)
        return work._replace(scored=work.scored + self.runs * sizes.test * self.test_samples)

    def run(self) -> Dataset:
        import xarray as xr

        from snrbench.compare.suite.board import best_rates

        if self.stored:
            rates = stored_results(self.stored)["learning_rate"].sel(task=self.task)
        else:
            tuned = [one.read()[["tuning_log_likelihood"]] for one in self.tuning]
            scores = xr.merge(tuned, join="outer", compat="no_conflicts")["tuning_log_likelihood"]
            rates = best_rates(scores)
        found = (runs := self._open()).tuned(rates, self.test_samples)
        return self.made(found, self.seeds[0], runs.backend)
