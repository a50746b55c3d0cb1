"""Reading one data file as points [N, features]."""

import gzip
import io
import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast
from zipfile import BadZipFile, ZipFile

import numpy as np

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit, unknown
from snrbench.core.models import Array

SIDE = 28
_POINTS = ("x", "data", "images")  # what people call the points in an archive
_SMALLER = "Use a part of the data"
_PIECE = 2**20  # values that are converted at a time


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Put the file's name in front of whatever is wrong with it."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except (gzip.BadGzipFile, BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is damaged or cut short: {error}") from None
    except UnicodeError as error:
        raise UserError(f"{path} has another encoding: {error}") from None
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
        if not _start(file):
            raise UserError("is empty")
        yield file


def _start(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(16)
    file.seek(0)
    return start


def content(path: Path) -> bytes:
    """The bytes of a published set's file, which has at least a value in every three."""
    with opened(path) as file:
        check_limit(
            "its size in bytes", file.seek(0, io.SEEK_END), 3 * limits.FILE_VALUES, _SMALLER
        )
        file.seek(0)
        return file.read()


def check_size(values: int) -> None:
    check_limit("its number of values", values, limits.FILE_VALUES, _SMALLER)


def idx_images(data: bytes) -> Array:
    magic, count, *shape = struct.unpack(">4I", data[:16].ljust(16, b"\0"))
    if magic == 2049:
        raise UserError("holds labels, not images")
    if magic != 2051:
        raise UserError(f"is not an IDX file of images: it starts with {data[:16]!r}")
    if shape != [SIDE, SIDE]:
        raise UserError(f"holds images of {shape[0]}×{shape[1]}, not {SIDE}×{SIDE}")
    if len(data) != 16 + count * SIDE**2:
        raise UserError(
            f"is damaged or cut short: its {count:,} images need {16 + count * SIDE**2:,} bytes, "
            f"and it has {len(data):,}"
        )
    check_size(count * SIDE**2)
    return np.frombuffer(data, np.uint8, offset=16).reshape(count, SIDE**2) / np.float32(255)


def idx_labels(data: bytes) -> Array:
    magic, count = struct.unpack(">2I", data[:8].ljust(8, b"\0"))
    if magic != 2049:
        raise UserError(f"is not an IDX file of labels: it starts with {data[:16]!r}")
    if len(data) != 8 + count:
        raise UserError(f"is damaged or cut short: it has {len(data) - 8:,} of {count:,} labels")
    return np.frombuffer(data, np.uint8, offset=8).astype(np.int64)


def amat_images(data: bytes) -> Array:
    pixels = bytearray()
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), "latin-1"), 1):
        digits = line.encode().translate(None, b" \t\n")
        if digits and (len(digits) != SIDE**2 or digits.translate(None, b"01")):
            raise UserError(f"line {number:,} is not {SIDE**2} zeros and ones")
        pixels += digits
    check_size(len(pixels))
    return np.subtract(np.frombuffer(pixels, np.uint8), ord("0"), dtype="f4").reshape(-1, SIDE**2)


def omniglot_images(data: bytes) -> list[Array]:
    """The training and the test set. Each image is a column, and is stored transposed."""
    from scipy.io.matlab import MatReadError, loadmat

    names = ["data", "testdata"]
    try:
        arrays = loadmat(io.BytesIO(data), variable_names=names)
    except (MatReadError, ValueError, TypeError, IndexError, OSError, NotImplementedError) as error:
        raise UserError(f"is damaged, or not a MATLAB file: {error}") from None
    for name in names:
        if name not in arrays or arrays[name].shape[0] != SIDE**2:
            raise UserError(f"is not Omniglot: it has no {name!r} with {SIDE**2} rows")
    images = (arrays[name].T.reshape(-1, SIDE, SIDE).transpose(0, 2, 1) for name in names)
    return [one.astype(np.float32, "C").reshape(-1, SIDE**2) for one in images]


def npy_points(file: IO[bytes]) -> Array:
    """The first axis counts the points, and the others are flattened."""
    array = _npy_array(file, as_points=True)
    return array.reshape(len(array), -1)


def _npy_array(file: IO[bytes], as_points: bool = False) -> Array:
    """Its header is checked first, and points become float32 in pieces, to spare memory."""
    npy = np.lib.format
    if not (start := _start(file)).startswith(npy.MAGIC_PREFIX):
        raise UserError(f"is not a .npy file: it starts with {start!r}")
    try:
        old = npy.read_magic(file) == (1, 0)
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
            file
        )
    except ValueError as error:
        raise UserError(f"is damaged: {error}") from None
    if dtype.hasobject:
        raise UserError("holds something other than numbers")
    if as_points and dtype.kind not in "biuf":
        raise UserError(f"holds {dtype} values, not real numbers")
    if min(shape, default=0) < 0 or (as_points and (len(shape) < 2 or 0 in shape)):
        raise UserError(f"has shape {shape}. Give a row for each point")
    check_size(count := math.prod(shape))
    check_limit("its size in bytes", count * dtype.itemsize, limits.FILE_BYTES, _SMALLER)
    values = np.empty(count, np.float32 if as_points else dtype)
    for piece in np.split(values, range(_PIECE, count, _PIECE)):
        if len(data := file.read(size := len(piece) * dtype.itemsize)) < size:
            raise UserError(f"is damaged or cut short: it has fewer than {count:,} values")
        with np.errstate(over="ignore"):  # refused later, as not finite
            piece[:] = np.frombuffer(data, dtype)
    return np.asarray(values.reshape(shape, order="F" if fortran else "C"), order="C")


def _archive(file: IO[bytes]) -> tuple[ZipFile, dict[str, str]]:
    """An .npz, and its members by the names of their arrays."""
    archive = ZipFile(file)
    size = sum(member.file_size for member in archive.infolist())
    check_limit("its unpacked size in bytes", size, limits.FILE_BYTES, _SMALLER)
    return archive, {name.removesuffix(".npy"): name for name in archive.namelist()}


def npz_arrays(file: IO[bytes], names: Iterable[str]) -> dict[str, Array]:
    """The named arrays, with their shapes and dtypes."""
    (archive, members), found = _archive(file), {}
    spellings = {name.lower(): member for name, member in members.items()} | members
    for name in names:
        if (member := spellings.get(name) or spellings.get(name.lower())) is None:
            raise unknown("array", name, members)
        found[name] = _npy_array(archive.open(member))
    return found


def npz_points(file: IO[bytes]) -> list[Array]:
    """The training set, and the test set if there is one."""
    archive, members = _archive(file)

    def named(split: str) -> list[str]:
        spellings = {split, *(f"{x}{split}" for x in _POINTS), *(f"{split}{x}" for x in _POINTS)}
        return [name for name in members if name.lower().replace("_", "") in spellings]

    train, test = named("train") or named(""), named("test")
    if len(members) == 1:
        train, test = list(members), []
    if len(train) != 1 or len(test) > 1:
        raise UserError(
            f"holds the arrays {', '.join(members) or 'none'}. "
            "Save just one, name them train and test, or pick some with fields"
        )
    return [npy_points(archive.open(members[name])) for name in train + test]
