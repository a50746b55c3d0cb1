"""Reading and atomic writing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import xarray as xr

from snrbench.errors import UserError
from snrbench.results.layout import FORMAT_VERSION

TEMPORARY = ".{}.tmp"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary file to fill, which replaces `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(TEMPORARY.format(uuid4().hex))
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(text: str, path: Path) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_dataset(dataset: xr.Dataset, path: Path) -> None:
    with atomic(path) as temporary:
        dataset.to_netcdf(temporary, engine="netcdf4")


def read_dataset(path: Path) -> xr.Dataset:
    try:
        dataset = xr.load_dataset(path, engine="netcdf4")
    except OSError as error:
        raise UserError(f"{path} can't be read as netCDF: {error.strerror or error}") from None
    version = dataset.attrs.get("format_version")
    if version != FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this snrbench reads version {FORMAT_VERSION}"
        )
    return dataset
