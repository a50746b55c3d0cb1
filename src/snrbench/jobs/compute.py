"""Running the jobs that compute."""

import math

import numpy as np
import xarray as xr

from snrbench.architectures import Parameters
from snrbench.backends import Backend, load_backend
from snrbench.crosscheck.probe import probe
from snrbench.data import Data
from snrbench.data.digits import load_digits
from snrbench.data.gaussian import draw_points
from snrbench.errors import UserError
from snrbench.jobs.specs import (
    DataJob,
    EvaluateJob,
    GaussianPoints,
    ProbeJob,
    ReferenceJob,
    Setup,
    SnrJob,
    Subject,
    Trained,
    TrainJob,
)
from snrbench.progress import progress
from snrbench.results.cells import on_checkpoint, run_coordinates
from snrbench.results.checkpoints import checkpoint_dataset, curves_dataset, to_checkpoint
from snrbench.results.files import read_dataset, write_dataset
from snrbench.results.layout import describe
from snrbench.results.provenance import provenance
from snrbench.results.references import reference_dataset, referenced_cell
from snrbench.snr.coordinates import kept_coordinates
from snrbench.snr.measure import Sampling
from snrbench.snr.sampling import Problem
from snrbench.training.evaluation import Evaluator
from snrbench.training.loop import Checkpoint, train


def make_data(job: DataJob) -> Data:
    if isinstance(job.source, GaussianPoints):
        return draw_points(job.source.dim, job.source.points, job.source.seed)
    return load_digits(job.source.validation)


def prepare_data(job: DataJob) -> xr.Dataset:
    data = make_data(job)
    splits = {
        name: ((f"{name}_point", "feature"), getattr(data, name)) for name in ("train", "test")
    }
    seed = job.source.seed if isinstance(job.source, GaussianPoints) else 0
    attributes = provenance(job.to_json(), seed) | {"binarize": int(data.binarize)}
    return describe(xr.Dataset(splits, attrs=attributes))


def _open(setup: Setup) -> tuple[Backend, Data]:
    stored = read_dataset(setup.data.output)
    data = Data(stored["train"].values, stored["test"].values, bool(stored.attrs["binarize"]))
    return load_backend(setup.backend, setup.device, setup.dtype), data


def _read_checkpoint(trained: Trained) -> Checkpoint:
    if not trained.path.exists():
        raise UserError(f"{trained.path} is gone. To make it again, add --forcerun train_model")
    return to_checkpoint(read_dataset(trained.path), trained.training.setup.model.architecture)


def train_model(job: TrainJob) -> xr.Dataset:
    """Store each checkpoint that is missing, going on from the latest one before it."""
    training, recipe = job.training, job.training.recipe
    backend, data = _open(training.setup)
    model = training.setup.model.architecture
    pattern = training.checkpoint("*")
    stored = {int(path.stem.removeprefix("epoch-")) for path in pattern.parent.glob(pattern.name)}

    starts = {}
    for epoch in sorted(set(job.epochs) - stored):
        starts[epoch] = max((earlier for earlier in stored if earlier < epoch), default=None)
        stored.add(epoch)
    work = sum(epoch - (start or 0) for epoch, start in starts.items()) * len(data.train)
    with progress(f"Training {training.name} on {backend.name}", work, "point") as bar:
        for epoch, start in starts.items():
            begin = (
                Checkpoint.start(model.initial(data.train, recipe.seed))
                if start is None
                else _read_checkpoint(Trained(training=training, epoch=start))
            )
            end = train(backend, model, data, recipe, begin, epoch, advance=bar.update)
            trained = Trained(training=training, epoch=epoch)
            attributes = provenance(trained.to_json(), recipe.seed, backend)
            write_dataset(checkpoint_dataset(end).assign_attrs(attributes), trained.path)

    last = _read_checkpoint(Trained(training=training, epoch=job.epochs[-1]))
    return curves_dataset(last).assign_attrs(provenance(job.to_json(), recipe.seed, backend))


def evaluate_model(job: EvaluateJob) -> xr.Dataset:
    """One run's part of training.nc: its final scores, and the curves that led to them."""
    setup, recipe = job.trained.training.setup, job.trained.training.recipe
    checkpoint = _read_checkpoint(job.trained)
    backend, data = _open(setup)
    x = data.test[: job.points]
    evaluator = Evaluator(backend, setup.model.architecture, recipe.seed)
    with progress(f"Evaluating {job.trained.name} on {backend.name}", len(x), "point") as bar:
        scores = evaluator.score(checkpoint.state.parameters, x, job.samples, bar.update)

    result = curves_dataset(checkpoint).assign(checkpoint=str(job.trained.path))
    for name, values in scores._asdict().items():
        result[name] = values.mean()
        result[f"{name}_se"] = values.std(ddof=1) / math.sqrt(len(x)) if len(x) > 1 else np.nan
    result = result.expand_dims(backend=[backend.name], run=[recipe.label], seed=[recipe.seed])
    return describe(result.assign_coords(run_coordinates(recipe))).assign_attrs(
        provenance(job.to_json(), recipe.seed, backend),
        evaluation_samples=job.samples,
        evaluation_points=len(x),
    )


def make_problem(setup: Setup, subject: Subject, data: Data, parameters: Parameters) -> Problem:
    model = setup.model.architecture
    x = data.fixed_batch(subject.batch_size, subject.seed)
    return Problem(model, parameters, x, kept_coordinates(model, subject.seed))


def _open_problem(setup: Setup, subject: Subject) -> tuple[Backend, Problem]:
    backend, data = _open(setup)
    if subject.trained:
        parameters = _read_checkpoint(subject.trained).state.parameters
    else:
        parameters = setup.model.architecture.initial(data.train, subject.seed)
    return backend, make_problem(setup, subject, data, parameters)


def measure_reference(job: ReferenceJob) -> xr.Dataset:
    backend, problem = _open_problem(job.setup, job.subject)
    found = reference_dataset(backend, problem, job.K, job.subject.seed)
    return found.assign_attrs(provenance(job.to_json(), job.subject.seed, backend))


def measure_snr(job: SnrJob) -> xr.Dataset:
    subject, shared = job.reference.subject, read_dataset(job.reference.output)
    backend, problem = _open_problem(job.setup, subject)
    sampling = Sampling(job.replicates, job.precision)
    cell = referenced_cell(
        backend, problem, job.estimators, job.M, job.K, sampling, subject.seed, shared
    )
    return locate(cell, subject.trained).assign_attrs(
        provenance(job.to_json(), subject.seed, backend)
    )


def locate(cell: xr.Dataset, trained: Trained | None) -> xr.Dataset:
    if trained is None:
        return cell
    return on_checkpoint(
        cell, trained.training.setup.backend, trained.training.recipe, trained.epoch
    )


def probe_backend(job: ProbeJob) -> xr.Dataset:
    backend, data = _open(job.setup)
    result = probe(backend, job.setup.model.architecture, data, job.estimators, job.seed)
    return result.assign_attrs(provenance(job.to_json(), job.seed, backend))
