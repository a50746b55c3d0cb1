"""Scoring a checkpoint. The output is one run's part of training.nc, with its curves."""

import numpy as np

from snrbench.pipeline.config.schema import Evaluate
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.nominal import Work
from snrbench.pipeline.runs import Setup, Trained
from snrbench.pipeline.sizes import Sizes
from snrbench.store.layout import describe
from snrbench.store.provenance import model_notes, provenance


class EvaluateJob(Job):
    rule, pattern = "evaluate_model", "results/{experiment}/jobs/evaluate/{backend}/{job}.nc"
    bundled = True
    trained: Trained
    samples: int
    points: int | None = None

    @property
    def needs(self) -> list[Job]:
        return [self.runs_on.data]

    @property
    def runs_on(self) -> Setup:
        return self.trained.training.setup

    @property
    def checkpoint(self) -> Trained:
        return self.trained

    @property
    def prefix(self) -> str:
        return f"{self.trained.name}-"

    @property
    def title(self) -> str:
        return f"scores of {self.trained.name} on {self.runs_on.backend}"

    def work(self, sizes: Sizes) -> Work:
        points = sum(min(self.points or n, n) for n in (sizes.test, sizes.validation))
        return Work(traces=1, scored=points * self.samples)

    def run(self) -> Dataset:
        from snrbench.core.progress import progress
        from snrbench.stats.runs import PAIRED
        from snrbench.training.checkpoints import curves_dataset
        from snrbench.training.evaluation import Evaluator, active_units, mean_and_error
        from snrbench.training.images import images

        training, loaded = self.trained.training, self.runs_on.load()
        recipe, checkpoint = training.recipe, loaded.checkpoint(training, self.trained.path)
        backend, model, data = loaded.backend, loaded.model, loaded.data
        test, validation = data.test[: self.points], data.validation[: self.points]
        evaluator, parameters = Evaluator(backend, model, recipe.seed), checkpoint.state.parameters
        title = f"Evaluating {self.trained.name} on {backend.name}"
        with progress(title, len(test) + len(validation), "point") as bar:
            scores = evaluator.score(parameters, test, self.samples, bar.update)
            held_out = evaluator.score(parameters, validation, self.samples, bar.update)

        with np.errstate(invalid="ignore"):  # a point with no density has no gap
            per_point = scores._asdict() | {
                "iwae_64_gap": scores.log_likelihood - scores.iwae_64,
                "elbo_gap": scores.log_likelihood - scores.elbo,
                "validation_log_likelihood": held_out.log_likelihood,
            }
        metrics = {name: mean_and_error(values) for name, values in per_point.items()}
        means = evaluator.posterior_means(parameters, test)
        metrics["active_units"] = active_units(means)
        if model.top_units:
            metrics["top_active_units"] = active_units(means[..., model.top_units])

        result = curves_dataset(checkpoint).assign(checkpoint=str(self.trained.path))
        for name, (value, error) in metrics.items():
            result[name], result[f"{name}_se"] = value, error
        for name in PAIRED:
            result[f"point_{name}"] = "point", per_point[name]
        if (kl := evaluator.unit_kl(parameters, test)).size:
            result["kl"] = "unit", kl
        result = result.assign(images(backend, model, parameters, test, recipe.seed))
        result = result.expand_dims(backend=[backend.name], run=[recipe.label], seed=[recipe.seed])
        return describe(result.assign_coords(recipe.coordinates())).assign_attrs(
            provenance(self.to_json(), recipe.seed, backend) | model_notes(model),
            evaluation_samples=self.samples,
            evaluation_points=len(test),
            training_points=len(data.train),
            validation_points=len(validation),
        )


def evaluate_jobs(grid: Grid) -> list[EvaluateJob]:
    asked = grid.experiment.evaluate or Evaluate()
    return [
        EvaluateJob(
            trained=Trained(training=one, epoch=epoch), samples=asked.samples, points=asked.points
        )
        for one in grid.trainings
        for epoch in grid.evaluated_epochs
    ]
