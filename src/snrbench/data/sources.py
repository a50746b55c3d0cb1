"""From a config's data section to checked splits."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from snrbench.core import limits
from snrbench.core.batches import Layout, as_arrays, pack
from snrbench.core.errors import UserError, unknown
from snrbench.core.models import Array
from snrbench.core.streams import stream
from snrbench.data import Data, draw_pixels, formats, is_grey
from snrbench.data.dialect import Dialect
from snrbench.data.fields import Fields, Values, chosen_fields, source_names
from snrbench.data.images import SIDE
from snrbench.data.preview import image_preview, preview
from snrbench.data.published import PUBLISHED, locate, read_file
from snrbench.data.sparse import SparseRows, as_points

DIGITS, OWN, NONE = "digits", "file", "none"
IMAGES = (DIGITS, *PUBLISHED)
_DIGITS_TRAIN, _DIGITS_SIDE = 1500, 8  # the other 297 images are the test set


class Summary(NamedTuple):
    features: int
    points: int  # for training and validation together
    fingerprint: str | None
    fields: int = 1
    as_read: str = ""
    validation: int = 0  # how many of those points the data themselves hold out


# By source and fingerprint. Planning asks several times, and a large CSV is slow to read.
_SUMMARIES: dict[tuple[str, str | None], Summary] = {}


class Splits(NamedTuple):
    train: Array
    test: Array
    fingerprint: str | None
    layout: Layout
    as_read: str = ""
    validation: int = 0  # how many of the last training points the data themselves hold out


def fingerprint(checksums: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(checksums).encode()).hexdigest()[:16]


def _published_fingerprint(name: str, labels: bool) -> str:
    return fingerprint(file.checksum for file in PUBLISHED[name].wanted(labels))


def stands_in(name: str | None, found: str | None) -> bool:
    """Whether data with that fingerprint go by a published set's name, and are not that set."""
    return name in PUBLISHED and all(
        found != _published_fingerprint(name, labels) for labels in (False, True)
    )


@dataclass(frozen=True)
class Source:
    """Where points come from. If `binary`, they are for a Bernoulli likelihood."""

    name: str
    binary: bool | Sequence[str] = True
    path: str | None = None
    test_path: str | None = None
    test: int | None = None
    divide_by: float | Mapping[str, float] | None = None
    drop: Sequence[str] | None = None
    keep: Sequence[str] | None = None
    mirrors: Sequence[str] | None = None
    fields: Fields | None = None
    dialect: Dialect = field(default_factory=Dialect)
    missing: str | None = None
    function: Callable[[], Any] | None = field(default=None, repr=False)  # the user's

    def summary(self, known: str | None = None) -> Summary:
        """Reads and checks the user's files, unless those with the fingerprint `known` have been
        read already. It downloads nothing.
        """
        if known and (repr(self), known) in _SUMMARIES:
            return _SUMMARIES[repr(self), known]
        if self.path is not None or self.name not in IMAGES:
            train, _, found, layout, said, own = self.read()
            summary = Summary(train.shape[1], len(train), found, len(layout.fields), said, own)
            _SUMMARIES[repr(self), found] = summary
            return summary
        side, count, found = _DIGITS_SIDE, _DIGITS_TRAIN, None
        if self.name in PUBLISHED:
            side, found = SIDE, _published_fingerprint(self.name, self._labelled)
            count = sum(one.points for one in PUBLISHED[self.name].files if "train" in one.splits)
        blank: dict[str, Array] = {
            "images": np.zeros((1, side**2), np.float32),
            "labels": np.zeros(1, np.int64),
        }
        layout, (row,) = self._images([blank])
        return Summary(row.shape[1], count, found, len(layout.fields), self._said(layout, count))

    def load(self, validation: int = 0, expected: str | None = None) -> Data:
        """The last `validation` training points are held out."""
        train, test, found, layout, as_read, own = self.read()
        if expected not in (None, found):
            seeded = ". Its function must give the same points each time" if self.function else ""
            raise UserError(
                f"{self.path or self.name} has changed since the jobs were planned{seeded}"
            )
        if self.name == NONE:
            return Data(train, train, False, train, layout)
        if self.test == 0 and validation and not own:
            train = _shuffled(train)
        count = len(train) - (own or validation)
        train, held = train[:count], train[count:]
        test = test if len(test) else train
        if is_grey(layout, test) or is_grey(layout, held):
            test = draw_pixels(test, layout, stream(0, "test binarization"))
            held = draw_pixels(held, layout, stream(0, "validation binarization"))
        fields = layout if self.fields or self.function else None
        return Data(train, test, is_grey(layout, train), held, fields, as_read)

    def read(self) -> Splits:
        if self.name == NONE:
            layout, (row,) = pack(None)
            return Splits(row, row, None, layout)
        if self.name == DIGITS:
            return self._digits()
        return self._published() if self.name in PUBLISHED else self._own()

    @property
    def _values(self) -> Values:
        return Values(self.binary, self.divide_by, self.missing == "keep")

    @property
    def _labelled(self) -> bool:
        return "labels" in map(str.lower, source_names(self.fields or {}))

    def _images(self, splits: list[dict[str, Array]]) -> tuple[Layout, list[Array]]:
        """Flat images, or with `fields` square ones and their labels."""
        if not self.fields:
            return self._values.packed([split["images"] for split in splits])
        offered = ["images"] + ["labels"] * bool(self.name == DIGITS or PUBLISHED[self.name].labels)
        fields = {name: str(one).lower() for name, one in self.fields.items()}
        for name in sorted(set(fields.values()).difference(offered)):
            raise unknown(f"array of {self.name}", name, offered)
        side = math.isqrt(splits[0]["images"].shape[1])
        square = [split | {"images": split["images"].reshape(-1, side, side)} for split in splits]
        images = [name for name, one in fields.items() if one == "images"]
        values = self._values._replace(binary=images if self.binary is True else self.binary)
        return values.packed(chosen_fields(fields, square))

    def _said(self, layout: Layout, count: int) -> str:
        return image_preview(layout, count, grey=self.name != "mnist-fixed")

    def _digits(self) -> Splits:
        from sklearn import datasets  # slow to import, and planning needs only the sizes

        images, labels = datasets.load_digits(return_X_y=True)
        arrays = {"images": (images / 16).astype(np.float32), "labels": labels.astype(np.int64)}
        layout, (points,) = self._images([arrays])
        train, test = np.split(points, [_DIGITS_TRAIN])
        return Splits(train, test, None, layout, self._said(layout, len(train)))

    def _published(self) -> Splits:
        if self.path is None:
            from snrbench.data.download import download

            paths = download(self.name, self.mirrors, self._labelled)
        else:
            paths = locate(self.name, Path(self.path), self._labelled)
        splits: dict[str, dict[str, list[Array]]] = {"train": {}, "test": {}}
        checksums = []
        for file, path in zip(PUBLISHED[self.name].wanted(self._labelled), paths, strict=True):
            with formats.reading(path):
                arrays, checksum = read_file(self.name, file, path)
                for split, x in zip(file.splits, arrays, strict=True):
                    self._values.check(x, self.binary is True and file.content == "images")
                    splits[split].setdefault(file.content, []).append(x)
            checksums.append(checksum)
        del arrays, x  # so that each file's array is freed once it is joined
        joined = [{k: np.concatenate(one.pop(k)) for k in list(one)} for one in splits.values()]
        layout, (train, test) = self._images(joined)
        return Splits(train, test, fingerprint(checksums), layout, self._said(layout, len(train)))

    def _own(self) -> Splits:
        where, notes = self.name if self.function else self.path, list[str]()
        layout, splits = self._called() if self.function else self._files(notes)
        found = fingerprint(_content_hash(x) + str(x.shape) for x in splits.values())
        if self.fields or self.function:
            found = fingerprint([found, layout.to_json()])
        if "test" in splits and self.test is not None:
            raise UserError(f"{where} has a test set already. Remove test")
        said = preview(layout, splits, bool(self.divide_by)) + "".join(f" {one}." for one in notes)
        train = splits["train"] if self.test == 0 else _shuffled(splits["train"])
        if (test := splits.get("test")) is None:
            count = max(1, len(train) // 10) if self.test is None else self.test
            if count >= len(train):
                raise UserError(f"{where} has {len(train)} points, too few to test on {count}")
            train, test = train[: len(train) - count], train[len(train) - count :]
        if own := len(splits.get("validation", ())):
            train = np.concatenate([train, splits["validation"]])
        return Splits(train, test, found, layout, said, own)

    def _called(self) -> tuple[Layout, dict[str, Array]]:
        assert self.function is not None
        found, names = self.function(), ("train", "test", "validation")
        with formats.reading(self.name):
            if not (isinstance(found, Mapping) and "train" in found):
                found = {"train": found}
            for other in sorted(map(str, found.keys() - names)):
                raise UserError(f"returns {other}, but a split is train, validation or test")
            found = {name: found[name] for name in names if name in found}
            if any(one is None for one in found.values()):
                raise UserError("returns None. For a model with no data, write data: none")
            if all(hasattr(one, "tocsr") for one in found.values()):
                return self._flat({k: self._values.flat(as_points(found[k])) for k in found})
            layout, arrays = self._values.packed([*map(as_arrays, found.values())])
        return layout, dict(zip(found, arrays, strict=True))

    def _files(self, notes: list[str]) -> tuple[Layout, dict[str, Array]]:
        paths, splits = [*map(Path, filter(None, (self.path, self.test_path)))], dict[str, Any]()
        for path in paths:
            with formats.reading(path):
                found = self._parse(path, notes)
                if splits and (len(found) > 1 or "test" in splits):
                    raise UserError("there is a test set already. Remove test_path")
                splits |= {"test": found.pop("train")} if splits else found
        del found
        with formats.reading(" and ".join(map(str, paths))):
            if not self.fields:
                return self._flat(splits)
            names = [*splits]
            batches = chosen_fields(self.fields, [*map(splits.pop, names)])  # to free the columns
            layout, arrays = self._values.packed(batches)
        return layout, dict(zip(names, arrays, strict=True))

    def _flat(self, splits: dict[str, Array]) -> tuple[Layout, dict[str, Array]]:
        width = splits["train"].shape[1]
        for name, x in splits.items():
            if x.shape[1] != width:
                raise UserError(
                    f"the {name} points have {x.shape[1]} features, and the training points {width}"
                )
        return Layout.flat(width, bool(self.binary)), splits

    def _parse(self, path: Path, notes: list[str]) -> dict[str, Any]:
        """Each split in the file: its flat points, or with `fields` the arrays that they name."""
        names = source_names(self.fields or {})
        with formats.content_of(path, self.dialect, self.missing, notes) as found:
            if not isinstance(found, Mapping):
                from snrbench.data.table_arrays import table_columns, table_points

                points = (
                    table_columns(found, names)
                    if names
                    else self._values.flat(table_points(found, self.drop, self.keep))
                )
                notes += found.notes + formats.unused("column", found.unused)
                return {"train": points}
            keys = {"drop": self.drop or None, "keep": self.keep or None} | self.dialect._asdict()
            for key in (key for key, value in keys.items() if value is not None):
                raise UserError(f"{key} is for a table, such as a CSV. Remove it")
            if names and "" in found:
                raise UserError("holds one array with no name. For fields, save an .npz")
            spelt = {one.lower(): one for one in found} | {one: one for one in found}
            used = {name: spelt.get(name) or spelt.get(name.lower(), "") for name in names}
            for name in (name for name in used if not used[name]):
                raise unknown("array", name, found)
            used = used or formats.split_names([*found])
            notes += formats.unused("array", [one for one in found if one not in used.values()])
            if names:
                return {"train": {name: as_arrays(found[one]()) for name, one in used.items()}}
            return {k: self._values.flat(as_points(found[one]())) for k, one in used.items()}


def _content_hash(points: Any) -> str:
    """Sparse points that a dense file could hold have that file's hash."""
    parts, found = [points], hashlib.sha256()
    if isinstance(points, SparseRows) and math.prod(points.shape) > limits.FILE_VALUES:
        parts = [points.matrix.indptr, points.matrix.indices, points.matrix.data]
    for part in parts:
        found.update(np.ascontiguousarray(part).data)
    return found.hexdigest()


def _shuffled(points: Any) -> Any:
    """Files are often sorted, and the held-out points should be like the rest."""
    if isinstance(points, SparseRows):
        return points[stream(0, "split").permutation(len(points))]
    points = np.ascontiguousarray(points)
    # In place, with each row as one item: a permutation may be larger than the points.
    stream(0, "split").shuffle(points.view(f"V{points[0].nbytes}")[:, 0])
    return points
