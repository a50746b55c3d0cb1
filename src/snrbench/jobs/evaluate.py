"""The job that scores a checkpoint."""

import numpy as np
import xarray as xr

from snrbench.core.progress import progress
from snrbench.jobs.checkpoints import read_checkpoint, require_fit
from snrbench.jobs.loading import open_setup
from snrbench.plan.compute import EvaluateJob
from snrbench.stats.runs import PAIRED
from snrbench.store.layout import describe
from snrbench.store.provenance import model_notes, provenance
from snrbench.training.checkpoints import curves_dataset
from snrbench.training.evaluation import Evaluator, active_units, mean_and_error
from snrbench.training.images import images
from snrbench.training.proof import Prover


def evaluate_model(job: EvaluateJob) -> xr.Dataset:
    """One run's part of training.nc: its scores, and the curves that led to them."""
    training = job.trained.training
    recipe, checkpoint = training.recipe, read_checkpoint(training, job.trained.path)
    backend, model, data = open_setup(training.setup)
    require_fit(Prover(backend, model, data), training, checkpoint)
    test, validation = data.test[: job.points], data.validation[: job.points]
    evaluator, parameters = Evaluator(backend, model, recipe.seed), checkpoint.state.parameters
    title = f"Evaluating {job.trained.name} on {backend.name}"
    with progress(title, len(test) + len(validation), "point") as bar:
        scores = evaluator.score(parameters, test, job.samples, bar.update)
        held_out = evaluator.score(parameters, validation, job.samples, bar.update)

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

    result = curves_dataset(checkpoint).assign(checkpoint=str(job.trained.path))
    for name, (value, error) in metrics.items():
        result[name], result[f"{name}_se"] = value, error
    for name in PAIRED:
        result[f"point_{name}"] = "point", per_point[name]
    result = result.assign(images(model, parameters, test, recipe.seed))
    result = result.expand_dims(backend=[backend.name], run=[recipe.label], seed=[recipe.seed])
    return describe(result.assign_coords(recipe.coordinates())).assign_attrs(
        provenance(job.to_json(), recipe.seed, backend) | model_notes(model),
        evaluation_samples=job.samples,
        evaluation_points=len(test),
        training_points=len(data.train),
        validation_points=len(validation),
    )
