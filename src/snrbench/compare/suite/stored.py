"""The built-in estimators' results at the small size, which come with the package."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from snrbench.core.errors import UserError
from snrbench.core.models import Parameters
from snrbench.store.revision import revision

if TYPE_CHECKING:
    import xarray as xr

FOLDER = Path(__file__).with_name("stored")
RESULTS = "leaderboard.nc"  # without its times
MODELS = "models.safetensors"  # those on which the gradients were measured, as task/parameter


@dataclass(frozen=True)
class Contents:
    fingerprint: str  # of the files
    estimators: tuple[str, ...]
    tasks: dict[str, str]  # each one's fingerprint


def stored_contents() -> Contents | None:
    """None unless there are stored results of this revision."""
    from snrbench.store.files import read_dataset

    if not (FOLDER / RESULTS).exists():
        return None
    board = read_dataset(FOLDER / RESULTS)
    if board.attrs["revision"] != revision("collect_leaderboard"):
        return None
    tasks = dict(zip(*(board[name].values.tolist() for name in ("task", "settings")), strict=True))
    return Contents(_fingerprint(), tuple(board["estimator"].values.tolist()), tasks)


def _fingerprint() -> str:
    content = b"".join((FOLDER / name).read_bytes() for name in (RESULTS, MODELS))
    return hashlib.sha256(content).hexdigest()[:16]


def _require(fingerprint: str | None) -> None:
    if fingerprint not in (None, _fingerprint()):
        raise UserError("snrbench has changed since the jobs were planned. Start snakemake again")


def stored_results(fingerprint: str | None = None) -> "xr.Dataset":
    """With the `fingerprint` that a job was planned for, only those results will do."""
    from snrbench.store.files import read_dataset

    _require(fingerprint)
    return read_dataset(FOLDER / RESULTS)


def stored_model(task: str, fingerprint: str | None = None) -> Parameters:
    from safetensors.numpy import load_file

    _require(fingerprint)
    found = ((*name.partition("/"), value) for name, value in load_file(FOLDER / MODELS).items())
    return {name: value for owner, _, name, value in found if owner == task}


def store(board: "xr.Dataset", models: Mapping[str, Parameters]) -> None:
    """Replace the package's results with those of a `board` that was computed from nothing."""
    from safetensors.numpy import save_file

    from snrbench.store.files import atomic, write_dataset

    if board["stored"].any() or json.loads(board.attrs["suite"])["size"] != "small":
        raise UserError("only a run of the small size with `stored: false` can be stored")
    timeless = board.drop_vars([name for name in board if str(name).startswith("seconds")])
    for variable in timeless.data_vars.values():
        if variable.dtype.kind in "fb":
            variable.encoding = {"zlib": True}
    with atomic(FOLDER / MODELS) as temporary:
        save_file({f"{t}/{k}": v for t, one in models.items() for k, v in one.items()}, temporary)
    write_dataset(timeless, FOLDER / RESULTS)
