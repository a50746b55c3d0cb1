"""One cell from the command line, outside the workflow."""

import json
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any, Literal

import xarray as xr
from pydantic import BeforeValidator, ValidationError

from snrbench.backends import load_backend
from snrbench.config.fields import BackendName, Device, Dtype, Section, Seed, lower
from snrbench.config.load import validate
from snrbench.config.schema import Snr
from snrbench.data import Data
from snrbench.data.gaussian import read_problem
from snrbench.errors import UserError
from snrbench.jobs.compute import make_data, snr_cell
from snrbench.jobs.grid import default_batch_size
from snrbench.jobs.specs import SnrJob, Trained
from snrbench.results.cells import measure_cell
from snrbench.results.checkpoints import to_checkpoint
from snrbench.results.files import read_dataset, write_dataset
from snrbench.results.provenance import provenance
from snrbench.snr.coordinates import kept_coordinates
from snrbench.snr.measure import Problem


class Options(Section):
    model: Annotated[Literal["gaussian", "vae"], BeforeValidator(lower)]
    backend: BackendName
    device: Device
    dtype: Dtype
    seed: Seed


def measure_one(params: Path, out: Path, options: dict[str, Any], cell: dict[str, Any]) -> None:
    checked, snr = validate(Options, options), validate(Snr, cell)
    if out.is_dir() or out.resolve() == params.resolve():
        raise UserError(f"--out must name a file of its own, not {out}")
    # A folder that can't be written should fail now, not after the measurement.
    out.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out.parent).close()
    from_checkpoint = checked.model == "vae" or params.suffix.lower() == ".nc"
    write_dataset((_on_checkpoint if from_checkpoint else _on_json)(params, checked, snr), out)


def _check_batch(snr: Snr, data: Data) -> None:
    if (snr.batch_size or 0) > len(data.train):
        raise UserError(f"--batch-size is {snr.batch_size}, but there are {len(data.train)} points")


def _on_json(params: Path, options: Options, snr: Snr) -> xr.Dataset:
    model, parameters, x = read_problem(params)
    data = Data(x, x[:0], binarize=False)
    _check_batch(snr, data)
    batch = data.fixed_batch(snr.batch_size, options.seed)
    problem = Problem(model, parameters, batch, kept_coordinates(model, options.seed))
    backend = load_backend(options.backend, options.device, options.dtype)
    ((M, K),) = snr.cells
    cell = measure_cell(backend, problem, snr.estimators, M, K, snr.replicates, options.seed)
    config = options.model_dump() | snr.model_dump(exclude_none=True)
    config |= {"params": str(params), "variance": model.variance}
    return cell.assign_attrs(provenance(json.dumps(config), options.seed, backend))


def _on_checkpoint(params: Path, options: Options, snr: Snr) -> xr.Dataset:
    stored = read_dataset(params)
    try:
        trained = Trained.model_validate_json(stored.attrs["config"])
    except ValidationError:
        raise UserError(f"{params} is not a checkpoint. Give one of a run's epoch-N.nc") from None
    setup = trained.training.setup
    if setup.model.name != options.model:
        raise UserError(
            f"{params} holds a {setup.model.name} model, but --model is {options.model}"
        )
    data = make_data(setup.data)
    _check_batch(snr, data)
    ((M, K),) = snr.cells
    job = SnrJob(
        setup=setup.model_copy(update=options.model_dump(include={"backend", "device", "dtype"})),
        trained=trained,
        estimators=snr.estimators,
        M=M,
        K=K,
        replicates=snr.replicates,
        batch_size=snr.batch_size or default_batch_size(setup),
        seed=options.seed,
    )
    parameters = to_checkpoint(stored, setup.model.architecture).state.parameters
    backend = load_backend(options.backend, options.device, options.dtype)
    return snr_cell(job, backend, data, parameters)
