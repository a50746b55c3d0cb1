"""A run's samples and reconstructions, as strips of images that a page holds inline."""

import base64
import struct
import zlib
from typing import Any

import numpy as np
import xarray as xr

from snrbench.core.models import Array

_KINDS = {
    "test_image": "Test images",
    "reconstructed_image": "Reconstructions",
    "sampled_image": "Samples",
}


def _png(grey: Array) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(f">I{4 + len(data)}sI", len(data), kind + data, zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", *grey.shape[::-1], 8, 0, 0, 0, 0)
    lines = np.pad(grey.astype(np.uint8), ((0, 0), (1, 0)))  # each starts with its filter, none
    parts = chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(lines.tobytes()))
    return b"".join([b"\x89PNG\r\n\x1a\n", *parts, chunk(b"IEND", b"")])


def _strip(images: Array) -> str:
    spaced = np.pad(images, ((0, 0), (0, 0), (0, 1)), constant_values=255)
    return "data:image/png;base64," + base64.b64encode(_png(np.hstack([*spaced])[:, :-1])).decode()


def galleries(training: xr.Dataset) -> list[dict[str, Any]]:
    """For each run and backend, the strips of its first seed that has images."""
    if "images" not in training:
        return []
    made = training["images"].to_series().reorder_levels(["run", "backend", "seed"])
    first = made[made > 0].reset_index().drop_duplicates(["run", "backend"])
    found = []
    for place in first[["run", "backend", "seed"]].to_dict("records"):
        own = training[list(_KINDS)].sel(place)
        strips = {title: _strip(own[name].values) for name, title in _KINDS.items()}
        found.append(place | {"strips": strips})
    return found
