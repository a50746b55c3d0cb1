"""Reading one data file as points [N, features]."""

import gzip
import io
import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit, unknown
from snrbench.core.models import Array

SIDE = 28
_POINTS = ("x", "data", "images")  # what people call the points in an archive
_SMALLER = "Use a part of the data"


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


def content(path: Path) -> bytes:
    """The file's bytes, unpacked. Browsers unpack a .gz and keep its name, so that says nothing."""
    check_limit("its size in bytes", path.stat().st_size, limits.FILE_BYTES, _SMALLER)
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.FILE_BYTES + 1)
        if len(data) > limits.FILE_BYTES:
            raise UserError(f"unpacks to more than {limits.FILE_BYTES:,} bytes. {_SMALLER}")
    if not data:
        raise UserError("is empty")
    return data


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
    lines = [(n, line.translate(None, b" \t")) for n, line in enumerate(data.splitlines(), 1)]
    for number, digits in lines:
        if digits and (len(digits) != SIDE**2 or digits.translate(None, b"01")):
            raise UserError(f"line {number:,} is not {SIDE**2} zeros and ones")
    pixels = np.frombuffer(b"".join(digits for _, digits in lines), np.uint8)
    return (pixels.reshape(-1, SIDE**2) == ord("1")).astype(np.float32)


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
    return [points(arrays[name].T.reshape(-1, SIDE, SIDE).transpose(0, 2, 1)) for name in names]


def npy_points(data: bytes) -> Array:
    return points(_npy_array(data))


def _npy_array(data: bytes) -> Array:
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        raise UserError(f"is not a .npy file: it starts with {data[:16]!r}")
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise UserError(f"is damaged, or holds something other than numbers: {error}") from None


def _archive(data: bytes) -> tuple[ZipFile, dict[str, str]]:
    """An .npz, and its members by the names of their arrays."""
    archive = ZipFile(io.BytesIO(data))
    size = sum(member.file_size for member in archive.infolist())
    check_limit("its unpacked size in bytes", size, limits.FILE_BYTES, _SMALLER)
    return archive, {name.removesuffix(".npy"): name for name in archive.namelist()}


def npz_arrays(data: bytes, names: Iterable[str]) -> dict[str, Array]:
    """The named arrays, with their shapes and dtypes."""
    (archive, members), found = _archive(data), {}
    spellings = {name.lower(): member for name, member in members.items()} | members
    for name in names:
        if (member := spellings.get(name) or spellings.get(name.lower())) is None:
            raise unknown("array", name, members)
        found[name] = _npy_array(archive.read(member))
    return found


def npz_points(data: bytes) -> list[Array]:
    """The training set, and the test set if there is one."""
    archive, members = _archive(data)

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
    return [npy_points(archive.read(members[name])) for name in train + test]


def points(array: Array) -> Array:
    """The first axis counts the points, and the others are flattened."""
    if array.dtype.kind not in "biuf":
        raise UserError(f"holds {array.dtype} values, not real numbers")
    if array.ndim < 2 or array.size == 0:
        raise UserError(f"has shape {array.shape}. Give a row for each point")
    check_size(array.size)
    with np.errstate(over="ignore"):  # refused later, as not finite
        return array.reshape(len(array), math.prod(array.shape[1:])).astype(np.float32)
