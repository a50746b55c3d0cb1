"""The file formats of the published sets of images."""

import io
import struct
from pathlib import Path

import numpy as np

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.core.limits import check_size
from snrbench.core.models import Array
from snrbench.data.formats import opened

SIDE = 28


def content(path: Path) -> bytes:
    """The bytes of a published set's file, which has at least a value in every three."""
    with opened(path) as file:
        size = file.seek(0, io.SEEK_END)
        check_limit("its size in bytes", size, 3 * limits.FILE_VALUES, "Use a part of the data")
        file.seek(0)
        return file.read()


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
