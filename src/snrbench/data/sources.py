"""From a config's data section to checked splits."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from snrbench.core.errors import UserError
from snrbench.core.models import Array
from snrbench.core.streams import stream
from snrbench.data import Data, draw_pixels, formats
from snrbench.data.published import PUBLISHED, locate, read_file

DIGITS, OWN = "digits", "file"
_DIGITS_TRAIN, _DIGITS_FEATURES = 1500, 64  # the other 297 images are the test set
_TABLES = (".csv", ".tsv", ".txt")


class Summary(NamedTuple):
    features: int
    points: int  # for training and validation together
    fingerprint: str | None


class Splits(NamedTuple):
    train: Array
    test: Array
    fingerprint: str | None


def fingerprint(checksums: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(checksums).encode()).hexdigest()[:16]


def _published_fingerprint(name: str) -> str:
    return fingerprint(file.checksum for file in PUBLISHED[name].files)


def stands_in(name: str | None, found: str | None) -> bool:
    """Whether data with that fingerprint go by a published set's name, and are not that set."""
    return name in PUBLISHED and found != _published_fingerprint(name)


@dataclass(frozen=True)
class Source:
    """Where points come from. If `binary`, they are for a Bernoulli likelihood."""

    name: str
    binary: bool = True
    path: str | None = None
    test_path: str | None = None
    test: int | None = None
    divide_by: float | None = None
    drop: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    mirrors: Sequence[str] | None = None

    def summary(self) -> Summary:
        """Reads and checks the user's files. It downloads nothing."""
        if self.path is not None:
            train, _, found = self.read()
            return Summary(train.shape[1], len(train), found)
        if self.name == DIGITS:
            return Summary(_DIGITS_FEATURES, _DIGITS_TRAIN, None)
        count = sum(file.points for file in PUBLISHED[self.name].files if "train" in file.splits)
        return Summary(formats.SIDE**2, count, _published_fingerprint(self.name))

    def load(self, validation: int = 0, expected: str | None = None) -> Data:
        """The last `validation` training points are held out."""
        train, test, found = self.read()
        if expected not in (None, found):
            raise UserError(f"{self.path} has changed since the jobs were planned")
        train, held = np.split(train, [len(train) - validation])
        if not self.binary:
            return Data(train, test, False, held)
        test = draw_pixels(test, stream(0, "test binarization"))
        held = draw_pixels(held, stream(0, "validation binarization"))
        return Data(train, test, bool(((train > 0) & (train < 1)).any()), held)

    def read(self) -> Splits:
        if self.name == DIGITS:
            from sklearn import datasets  # slow to import, and planning needs only the sizes

            images = (datasets.load_digits().data / 16).astype(np.float32)
            return Splits(images[:_DIGITS_TRAIN], images[_DIGITS_TRAIN:], None)
        return self._own() if self.name == OWN else self._published()

    def _published(self) -> Splits:
        if self.path is None:
            from snrbench.data.download import download

            paths = download(self.name, self.mirrors)
        else:
            paths = locate(self.name, Path(self.path))
        splits: dict[str, list[Array]] = {"train": [], "test": []}
        checksums = []
        for file, path in zip(PUBLISHED[self.name].files, paths, strict=True):
            with formats.reading(path):
                arrays, checksum = read_file(self.name, file, path)
                for split, x in zip(file.splits, arrays, strict=True):
                    splits[split].append(self._checked(x))
            checksums.append(checksum)
        train, test = map(np.concatenate, splits.values())
        return Splits(train, test, fingerprint(checksums))

    def _own(self) -> Splits:
        arrays: list[Array] = []
        for path in map(Path, filter(None, (self.path, self.test_path))):
            with formats.reading(path):
                arrays += map(self._checked, self._parse(path))
        found = fingerprint(hashlib.sha256(x.tobytes()).hexdigest() + str(x.shape) for x in arrays)
        if len(arrays) + (self.test is not None) > 2:
            raise UserError(f"{self.path} has a test set already. Remove test and test_path")
        # Files are often sorted, and the held-out points should be like the rest.
        train = arrays[0][stream(0, "split").permutation(len(arrays[0]))]
        if len(arrays) == 2:
            if arrays[1].shape[1] != train.shape[1]:
                raise UserError(
                    f"{self.test_path or self.path}: the test points have {arrays[1].shape[1]} "
                    f"features, and the training points {train.shape[1]}"
                )
            return Splits(train, arrays[1], found)
        count = self.test or max(1, len(train) // 10)
        if count >= len(train):
            raise UserError(f"{self.path} has {len(train)} points, too few to test on {count}")
        return Splits(train[:-count], train[-count:], found)

    def _parse(self, path: Path) -> list[Array]:
        kind = Path(path.name.lower().removesuffix(".gz")).suffix
        if kind in _TABLES:
            from snrbench.data.table import table_points

            return [table_points(formats.content(path), self.drop, self.keep)]
        if kind not in (".npy", ".npz"):
            raise UserError(
                "is not a .npy, .npz or .csv file. "
                f"For a folder of a published set, add its name: {', '.join(PUBLISHED)}"
            )
        if self.drop or self.keep:
            raise UserError("drop and keep are for the columns of a CSV. Remove them")
        data = formats.content(path)
        return [formats.npy_points(data)] if kind == ".npy" else formats.npz_points(data)

    def _checked(self, x: Array) -> Array:
        with np.errstate(over="ignore"):
            x = x / np.float32(self.divide_by) if self.divide_by else x

        def refuse(bad: Array, why: str) -> None:
            if bad.any():
                point, feature = np.unravel_index(bad.argmax(), bad.shape)
                value = "NaN" if np.isnan(x[point, feature]) else f"{x[point, feature]:.8g}"
                raise UserError(f"point {point + 1:,}, feature {feature + 1:,} is {value}{why}")

        refuse(~np.isfinite(x), ". Every value must be a finite number")
        if self.binary:
            refuse(
                (x < 0) | (x > 1),
                f", and a Bernoulli likelihood needs 0 to 1. The values run from {x.min():g} to "
                f"{x.max():g}: set data.divide_by, or model.likelihood: gaussian",
            )
        return x
