"""`snrbench snr`: measuring one cell, outside the workflow."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Annotated, Any

from pydantic import AfterValidator

from snrbench.backends import load_backend
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError, unknown
from snrbench.core.models import Gaussian
from snrbench.data import Data
from snrbench.data.problem_file import read_problem
from snrbench.measurement.cells import measure_cells
from snrbench.measurement.problem import Problem
from snrbench.pipeline.config.fields import BackendName, Device, Dtype, Section, Seed, listed, lower
from snrbench.pipeline.config.models import MODELS
from snrbench.pipeline.config.own import estimator_code
from snrbench.pipeline.config.paths import Folders
from snrbench.pipeline.config.schema import Snr
from snrbench.pipeline.config.validation import validate
from snrbench.pipeline.kinds.prepare_data import make_data, read_data
from snrbench.pipeline.running.loading import Loaded, open_checkpoint, open_estimators
from snrbench.pipeline.runs import Subject
from snrbench.plugins.code import split_name
from snrbench.store.files import write_dataset
from snrbench.store.revision import revision


def _model(typed: str) -> str:
    if lower(typed) in MODELS:
        return str(lower(typed))
    if named := split_name(typed):
        return str(named)
    raise unknown("model", typed, MODELS)


class Options(Section):
    model: Annotated[str, AfterValidator(_model)]
    backend: BackendName
    device: Device
    dtype: Dtype
    seed: Seed


def measure_one(params: Path, out: Path, options: dict[str, Any], cell: dict[str, Any]) -> None:
    names = [name for typed in cell["estimators"] for name in listed(typed)]
    checked, snr = validate(Options, options), validate(Snr, cell | {"estimators": names})
    if len(snr.cells) > 1:
        raise UserError("-M and -K take one number each. For a grid, write a config")
    if out.is_dir() or out.resolve() == params.resolve():
        raise UserError(f"--out must name a file of its own, not {out}")
    # A folder that can't be written should fail now, not after the measurement.
    out.parent.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out.parent).close()
    code = estimator_code(snr.estimators, Folders())
    # A framework takes seconds to import, so it waits until the files have been read.
    open_backend = cache(partial(load_backend, checked.backend, checked.device, checked.dtype))
    if checked.model == Gaussian.family and params.suffix.lower() != ".nc":
        problem, origin = _from_json(params, checked, snr)
    else:
        problem, origin = _from_checkpoint(params, checked, snr, open_backend)
    if (snr.batch_size or 0) > len(problem.x):
        raise UserError(f"--batch-size is {snr.batch_size}, but there are {len(problem.x)} points")
    if snr.reference_K and problem.model.synthetic:
        raise UserError(f"the {checked.model} model's log p(x) is exact. Leave out --reference-K")

    config = checked.model_dump() | snr.model_dump(exclude_none=True) | {"params": str(params)}
    backend, cells = open_backend(), [snr.cell(*snr.cells[0])]
    estimators = open_estimators(backend, snr.estimators, code)
    config_text = json.dumps(config | origin)
    (result,) = measure_cells(backend, problem, estimators, cells, config_text, snr.reference_K)
    write_dataset(result, out)


def _from_json(params: Path, options: Options, snr: Snr) -> tuple[Problem, dict[str, Any]]:
    """The problem, and what the result's config says of it."""
    model, parameters, x = read_problem(params)
    problem = Problem.on(model, parameters, Data(x, x[:0], False), snr.batch_size, options.seed)
    return replace(problem, fresh=None), {"variance": model.variance}


def _from_checkpoint(
    params: Path, options: Options, snr: Snr, open_backend: Callable[[], Backend]
) -> tuple[Problem, dict[str, Any]]:
    trained, checkpoint = open_checkpoint(params)
    setup = trained.training.setup
    if setup.model.name != options.model:
        raise UserError(
            f"{params} holds a {setup.model.name} model, but --model is {options.model}"
        )
    if options.backend not in setup.model.backends:
        raise UserError(f"{options.model} is not written for --backend {options.backend}")
    if (then := trained.training.revision or 1) != (now := revision("train_model")):
        print(
            f"Note: {params} was trained at revision {then}, and training is now at revision {now}",
            file=sys.stderr,
        )
    # Prefer the study's prepared data: the path in the checkpoint is relative to another folder.
    prepared = (params.resolve() / "../../../../jobs" / setup.data.output.name).resolve()
    data = read_data(prepared) if prepared.is_file() else make_data(setup.data)
    subject = Subject.of(setup.model, trained, snr.batch_size, options.seed)
    origin = {"trained": trained.model_dump()} | setup.model.model_dump(include={"variance"})
    return Loaded(setup, open_backend(), data).problem(subject, checkpoint), origin
