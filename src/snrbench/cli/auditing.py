"""`snrbench audit`: the audit of a loss in a file, with an exit status for CI."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from snrbench.backends import load_backend
from snrbench.cli.data_option import config_on
from snrbench.core.errors import UserError
from snrbench.measurement.audit import audit_loss
from snrbench.pipeline.config.own_model import OwnModel
from snrbench.pipeline.config.paths import Folders
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.prepare_data import as_read, make_data
from snrbench.pipeline.running.models import checked_own
from snrbench.plugins.code import load_code, locate_code, split_name
from snrbench.report.audit_text import AuditResult
from snrbench.store.files import write_dataset

BIASED, UNRESOLVED = 1, 3  # exit statuses. 2 is a mistake in the command line


def audit_named(
    model: dict[str, str | None],
    loss: str,
    data: str | None,
    batch_size: int,
    out: Path | None,
    **settings: Any,
) -> tuple[str, int]:
    """What to print, and the exit status. `settings` are those of `audit_loss`."""
    section = {key: value for key, value in model.items() if value}
    config = config_on(data, "audit", {"model": section})
    grid, named = Grid(config), split_name(loss)
    if not isinstance(own := grid.experiment.model, OwnModel) or named is None:
        raise UserError("give your model and your loss, as in mine.py:MyModel mine.py:my_loss")
    found, points = locate_code(named, Folders().resolve), make_data(grid.data)
    print(*as_read([grid.data]), sep="\n", file=sys.stderr)
    backend = load_backend(own.backends[0], "cpu", config.dtype)
    instance = checked_own(backend, own, points, 0).model
    rows = points.fixed_batch(batch_size, settings["seed"])
    x = points.layout.unpack(rows, np.reshape, np.ndarray.astype)
    result = audit_loss(instance, x, load_code(named, found), **settings)
    if out:
        write_dataset(result, out)
    verdicts = result["verdict"]
    roles = verdicts.sel(part=result["part"] == result["role"])
    status = BIASED if "biased" in verdicts else UNRESOLVED if "unresolved" in roles else 0
    return repr(AuditResult(result.data_vars, result.coords, result.attrs)), status
