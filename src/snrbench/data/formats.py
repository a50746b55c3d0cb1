"""Reading a user's data file, by the library that is made for its format."""

import gzip
import io
import math
import pickle
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, cast
from zipfile import BadZipFile, ZipFile

import numpy as np

from snrbench.core import limits
from snrbench.core.batches import as_arrays
from snrbench.core.errors import UserError, check_limit, folded
from snrbench.core.extras import require
from snrbench.core.limits import check_size
from snrbench.core.models import Array
from snrbench.data.dialect import Dialect

if TYPE_CHECKING:
    from snrbench.data.table import Table

Arrays: TypeAlias = Mapping[str, Callable[[], Any]]  # by name. Each is read when it is called
TEXTS, BOOKS = (".csv", ".tsv", ".txt"), (".xlsx", ".xlsm")
_SMALLER = "Use a part of the data"
_POINTS = "(x|data|images|set|points|features|inputs)*"  # what people call them in an archive
_SPLITS = {
    "train": "train|training",
    "test": "test|testing|heldout|holdout",
    "validation": "val|valid|validation|dev",
}


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Put the file's name in front of whatever is wrong with it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (gzip.BadGzipFile, BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is damaged or cut short: {error}") from None
    except OSError as error:
        raise UserError(f"{path} can't be read: {error.strerror or error}") from None


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The file, unpacked. Browsers unpack a .gz and keep its name, so that says nothing."""
    check_limit("its size in bytes", path.stat().st_size, limits.FILE_BYTES, _SMALLER)
    with path.open("rb") as raw:
        packed = raw.peek(2).startswith(b"\x1f\x8b")
        file = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if packed else raw
        if packed and file.seek(limits.FILE_BYTES + 1) > limits.FILE_BYTES:
            raise UserError(f"unpacks to more than {limits.FILE_BYTES:,} bytes. {_SMALLER}")
        if file.seek(0) or not file.read(1):
            raise UserError("is empty")
        file.seek(0)
        yield file


@contextmanager
def content_of(
    path: Path, given: Dialect, missing: str | None, notes: list[str]
) -> Iterator["Table | Arrays"]:
    """The file's table, or its arrays. `notes` gets a sentence on anything else that it holds."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind not in (kinds := (*TEXTS, *BOOKS, ".zip", ".parquet", *_ARRAYS)):
        raise UserError(
            f"is not a file that snrbench reads: {', '.join(kinds)}. Load any other yourself, as "
            "in data: my_data.py:load. For a folder of a published set, add its name"
        )
    with opened(path) as file:
        if kind in _ARRAYS:
            with _parsing(kind):
                arrays = _ARRAYS[kind](file, path, notes)
            yield arrays
            return
        import pandas as pd

        from snrbench.data.table import Csv, Table

        with _parsing(kind):
            if kind == ".parquet":
                about = require("pyarrow.parquet", "tables").read_metadata(file)
                check_size(about.num_rows * about.num_columns)
                frame = pd.read_parquet(file)
            elif kind in BOOKS:
                require("openpyxl", "tables")
                _archive(file)
                book = pd.read_excel(file, None, header=None, dtype=object, keep_default_na=False)
                sheet, *others = [name for name in book if book[name].size] or book
                notes += unused("sheet", others)
                file = io.BytesIO(book[sheet].to_csv(header=False, index=False).encode())
                given = Dialect(given.header, ",", given.decimal or ".", given.thousands, "utf-8")
            elif kind == ".zip":
                names = (archive := _archive(file)).namelist()
                names = [one for one in names if not re.search(r"(^|/)(\.|__MACOSX|$)", one)]
                if len(csvs := [one for one in names if one.lower().endswith(TEXTS)]) > 1:
                    csvs = [one for one in csvs if not one.lower().endswith(".txt")]
                if len(csvs) != 1:
                    raise UserError(f"must hold one CSV, but holds {names!s:.200}. Unpack it")
                notes += unused("file", [one for one in names if one != csvs[0]])
                file = archive.open(csvs[0])
        yield Table(frame, missing) if kind == ".parquet" else Csv(file, given, missing)


def unused(thing: str, names: Any) -> list[str]:
    listed = ", ".join([*(f"{name!r:.40}" for name in names[:8]), *"…" * (len(names) > 8)])
    said = f"The {thing}s {listed} are" if len(names) > 1 else f"The {thing} {listed} is"
    return [f"{said} not used"] * bool(names)


def split_names(names: list[str]) -> dict[str, str]:
    """The name of the array that is each split, for those splits that have one."""
    found = {
        split: [one for one in names if re.fullmatch(f"{_POINTS}({words}){_POINTS}", folded(one))]
        for split, words in _SPLITS.items()
    }
    found["train"] = found["train"] or [
        one for one in names if folded(one) in ("x", "data", "images")
    ]
    if len(names) == 1:
        return {"train": names[0]}
    if not found["train"] or max(map(len, found.values())) > 1:
        raise UserError(
            f"holds the arrays {', '.join(names) or 'none'}. "
            "Save just one, name them train, validation and test, or pick some with fields"
        )
    return {split: own[0] for split, own in found.items() if own}


@contextmanager
def _parsing(kind: str) -> Iterator[None]:
    """Each library has errors of its own for a file that it can't read."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except pickle.UnpicklingError:
        raise UserError("holds something other than tensors, which is not safe to load") from None
    except Exception as error:
        raise UserError(f"is damaged, or not a {kind} file: {error!s:.200}") from None


def _archive(file: IO[bytes]) -> ZipFile:
    archive = ZipFile(file)
    size = sum(member.file_size for member in archive.infolist())
    check_limit("its unpacked size in bytes", size, limits.FILE_BYTES, _SMALLER)
    return archive


def _npy(start: Callable[[], IO[bytes]]) -> Array:
    """Its header is checked first, so that an array past the limit is never held."""
    with _parsing(".npy"):
        npy, file = np.lib.format, start()
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise UserError("holds something other than numbers")
        check_size(count := math.prod(shape))
        check_limit("its size in bytes", count * dtype.itemsize, limits.FILE_BYTES, _SMALLER)
        file.seek(0)
        return npy.read_array(file)


def _npz(file: IO[bytes], *_: object) -> Arrays:
    names = (archive := _archive(file)).namelist()
    if {"format.npy", "shape.npy", "data.npy"} <= {*names}:
        from scipy.sparse import load_npz

        file.seek(0)
        return _read({"": load_npz(file)})
    return {one.removesuffix(".npy"): partial(_npy, partial(archive.open, one)) for one in names}


def _mtx(file: IO[bytes], path: Path, notes: list[str]) -> Arrays:
    from scipy.io import mminfo, mmread

    check_limit("its number of stored values", mminfo(path)[2], limits.SPARSE_VALUES, _SMALLER)
    matrix = mmread(path)
    # 10x Genomics writes a column for each cell, and lists the cells in this file.
    for barcodes in path.parent.glob(path.name.partition("matrix")[0] + "barcodes.tsv*"):
        with opened(barcodes) as cells:
            if sum(1 for _ in cells) == matrix.shape[1]:
                notes.append(f"Each column is a point, as {barcodes.name} shows")
                return _read({"": matrix.T})
    return _read({"": matrix})


def _h5ad(file: IO[bytes], *_: object) -> Arrays:
    found = require("anndata", "anndata").read_h5ad(file)
    about = {
        name: one if one.dtype.kind in "biuf" else one.astype("string").fillna("")
        for name, one in found.obs.items()
    }
    return _read({**found.obsm, **about, **found.layers, "X": found.X})


def _pt(file: IO[bytes], *_: object) -> Arrays:
    found = require("torch", "torch").load(file, "cpu", weights_only=True)
    if isinstance(found, tuple | list):  # the points, and then such things as their labels
        found = {str(place + 1) if place else "x": one for place, one in enumerate(found)}
    return _read(found if isinstance(found, Mapping) else {"": found})


def _read(arrays: Mapping[Any, Any]) -> Arrays:
    def converted(one: Any) -> Any:
        return one if hasattr(one, "tocsr") else np.asarray(as_arrays(one))

    return {str(name): partial(converted, one) for name, one in arrays.items()}


_ARRAYS: dict[str, Callable[[IO[bytes], Path, list[str]], Arrays]] = {
    ".npy": lambda file, *_: {"": partial(_npy, lambda: file)},
    ".npz": _npz,
    ".mtx": _mtx,
    ".h5ad": _h5ad,
    ".pt": _pt,
    ".pth": _pt,
}
