"""`snrbench evaluate`: the log p(x) of a model in a file."""

import sys
from pathlib import Path
from typing import Any

from snrbench.backends import load_backend
from snrbench.backends.own_model import as_model, data_of
from snrbench.cli.data_option import config_on, data_section
from snrbench.core.errors import UserError
from snrbench.measurement.evaluation import Settings, evaluation_dataset, score
from snrbench.pipeline.config.fields import Device, Section
from snrbench.pipeline.config.own_model import OwnModel
from snrbench.pipeline.config.validation import validate
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.prepare_data import as_read, make_data
from snrbench.pipeline.running.models import checked_own
from snrbench.report.evaluation_text import sentences
from snrbench.store.files import write_dataset


class _Options(Section):
    device: Device


def evaluate_named(
    model: dict[str, str | None], data: str | None, device: str, out: Path | None, *given: Any
) -> str:
    """`given` are the `Settings`."""
    settings, device = Settings(*given).checked(), validate(_Options, {"device": device}).device
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise UserError(f"--out must name a file in a folder that exists, not {out}")
    experiment: dict[str, Any] = {"model": {key: value for key, value in model.items() if value}}
    try:  # nothing is trained, so no points need be held out
        whole = {"data": {"test": 0} | (data_section(data) or {})}
        config = config_on(data, "evaluate", experiment | whole)
    except UserError:  # the data have test points of their own
        config = config_on(data, "evaluate", experiment)
    grid = Grid(config)
    if not isinstance(section := grid.experiment.model, OwnModel):
        raise UserError("give your own model, as in mine.py:MyModel")
    print(*as_read([grid.data]), sep="\n", file=sys.stderr)
    backend, points = load_backend(section.backends[0], device, config.dtype), make_data(grid.data)
    own = as_model(inspector := checked_own(backend, section, points, 0))
    scored = score(backend, inspector, own, data_of(own, points).test, settings)
    found = evaluation_dataset([scored], settings)
    if out:
        write_dataset(found, out)
    bare = ["With no --weights, that is of the model as its own code makes it."]
    return "\n".join(sentences(found) + bare * (not section.weights))
