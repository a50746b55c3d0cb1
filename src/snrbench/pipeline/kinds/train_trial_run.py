"""Training one run of a trial, in the folder that `train_model` would give it, and scoring it."""

from snrbench.compare.race import Scores
from snrbench.pipeline.job import Dataset
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.nominal import Work
from snrbench.pipeline.sizes import Sizes
from snrbench.store.layout import describe


class TrialRunJob(TrainJob):
    rule, pattern = "train_trial_run", "results/{experiment}/jobs/trial/{backend}/{job}.nc"
    samples: int
    points: int
    test: bool  # whether the test points are scored too

    @property
    def wildcards(self) -> dict[str, str]:
        return self.runs_on.wildcards(f"{self.last.name}-{self.digest}")

    def work(self, sizes: Sizes) -> Work:
        work, scored = super().work(sizes), min(sizes.test, self.points) * self.samples
        return work._replace(scored=work.scored + (1 + self.test) * scored)

    def run(self) -> Dataset:
        import xarray as xr

        from snrbench.pipeline.running.training import finish_training
        from snrbench.training.evaluation import Evaluator, mean_and_error

        loaded, seed = self.runs_on.load(), self.training.recipe.seed
        parameters = finish_training(self, loaded).state.parameters
        evaluator, data = Evaluator(loaded.backend, loaded.model, seed), loaded.data
        splits = data.validation[: self.points], data.test[: self.points if self.test else 0]
        held, test = (evaluator.score(parameters, x, self.samples).log_likelihood for x in splits)
        scores = {
            "validation_log_likelihood": mean_and_error(held)[0],
            "log_likelihood": mean_and_error(test)[0],
        }
        points = {"validation_points": ("held", held), "test_points": ("point", test)}
        return self.made(describe(xr.Dataset({**scores, **points})), seed, loaded.backend)

    def scores(self) -> Scores:
        """Those that it stored."""
        stored = self.read()
        means = float(stored["validation_log_likelihood"]), float(stored["log_likelihood"])
        return Scores(
            *means, points=(stored["validation_points"].values, stored["test_points"].values)
        )
