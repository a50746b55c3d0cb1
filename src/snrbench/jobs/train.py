"""The job that trains a run."""

import math
import sys

import xarray as xr

from snrbench.backends.protocol import Backend
from snrbench.core.models import Model
from snrbench.core.progress import progress
from snrbench.data import Data
from snrbench.jobs.checkpoints import RunFolder, read_checkpoint
from snrbench.jobs.loading import open_estimators, open_setup
from snrbench.plan.compute import TrainJob
from snrbench.store.provenance import provenance
from snrbench.training.checkpoints import (
    Checkpoint,
    curves_dataset,
)
from snrbench.training.loop import train


def train_model(job: TrainJob) -> xr.Dataset:
    backend, model, data = open_setup(job.training.setup)
    curves = curves_dataset(finish_training(job, backend, model, data))
    return curves.assign_attrs(provenance(job.to_json(), job.training.recipe.seed, backend))


def finish_training(job: TrainJob, backend: Backend, model: Model, data: Data) -> Checkpoint:
    """Store each checkpoint that is missing, going on from the latest one before it."""
    training, recipe = job.training, job.training.recipe
    (estimator,) = open_estimators(backend, [recipe.estimator], training.code)
    points = len(data.train)
    folder = RunFolder(job, backend, math.ceil(points / recipe.batch_size))
    with folder.writing():
        missing = [epoch for epoch in job.epochs if not training.checkpoint(epoch).exists()]
        for epoch in missing:
            start = folder.resume(epoch) or Checkpoint.start(model.initial(data.train, recipe.seed))
            if start.state.step and epoch == missing[0]:
                print(f"{training.name} goes on from step {start.state.step:,}", file=sys.stderr)
            done = start.epoch * points + start.batch * recipe.batch_size
            title = f"Training {training.name} on {backend.name}, to epoch {epoch}"
            with progress(title, epoch * points, "point", done) as bar:
                end = train(
                    backend,
                    model,
                    data,
                    recipe,
                    start,
                    epoch,
                    estimator=estimator,
                    saver=folder,
                    advance=bar.update,
                )
            folder.save(end, keep=True, constants=model.unchanging())

    last = read_checkpoint(training, training.checkpoint(job.epochs[-1]))
    if last.declined:
        print(f"{training.name} is declined: {last.declined}", file=sys.stderr)
    if last.diverged_step:
        print(f"{training.name} diverged at step {last.diverged_step:,}", file=sys.stderr)
    return last
