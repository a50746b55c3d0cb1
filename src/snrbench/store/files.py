"""Reading and atomic writing. Planning imports this, so the slow libraries wait until needed."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from snrbench.core.errors import UserError
from snrbench.store.layout import FORMAT_VERSION

if TYPE_CHECKING:
    import xarray as xr

TEMPORARY = ".{}.tmp"
_OVERHEAD = 2**20  # more bytes than netCDF adds to a dataset's values


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary file to fill, which replaces `path` only once it is whole."""
    temporary = path.with_name(TEMPORARY.format(uuid4().hex))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UserError(
            f"{path} can't be written: {error.strerror}. Make room, and run the same command again"
        ) from None


def write_text(text: str, path: Path) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_dataset(dataset: "xr.Dataset", path: Path) -> None:
    with atomic(path) as temporary:
        try:
            dataset.to_netcdf(temporary, engine="netcdf4")
        except (OSError, RuntimeError) as error:
            # netCDF calls a full disk "HDF error" or "Permission denied". Writing as many bytes
            # ourselves raises the system's own error, which names the cause.
            with temporary.open("ab") as file:
                file.write(bytes(dataset.nbytes + _OVERHEAD))
                file.flush()
                os.fsync(file.fileno())
            raise UserError(f"{path} can't be written: {error}") from None


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        path.open("rb").close()
    except OSError as error:
        raise UserError(f"{path} can't be read: {error.strerror}") from None
    try:
        yield
    except (OSError, RuntimeError, AttributeError) as error:
        if path.suffix != ".nc":
            raise UserError(f"{path} can't be read as netCDF") from None
        # A checkpoint is no output of Snakemake's, so deleting it reruns nothing by itself.
        again = " with --forcerun train_model" if path.name.startswith("epoch-") else ""
        raise UserError(
            f"{path} is damaged or cut short ({getattr(error, 'strerror', error)}). Copy it again, "
            f"or delete it and run the workflow again{again}"
        ) from None


def read_attributes(path: Path) -> dict[str, Any]:
    import netCDF4

    with _reading(path), netCDF4.Dataset(path) as file:
        return {name: file.getncattr(name) for name in file.ncattrs()}


def read_dataset(path: Path) -> "xr.Dataset":
    import xarray as xr

    # The version comes first, since a newer layout may not even decode.
    version = read_attributes(path).get("format_version")
    if not isinstance(version, Integral):
        raise UserError(f"{path} is not one of snrbench's files: it has no format_version")
    if int(version) > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this snrbench reads up to version "
            f"{FORMAT_VERSION}. Upgrade snrbench"
        )
    with _reading(path):
        return xr.load_dataset(path, engine="netcdf4")
