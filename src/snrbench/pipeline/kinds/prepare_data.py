"""Turning a data set into arrays."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from snrbench.core.batches import Layout
from snrbench.data import Data
from snrbench.data.sources import NONE, stands_in
from snrbench.data.sparse import SparseRows
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.points import DrawnPoints
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.nominal import FILE_BYTES
from snrbench.pipeline.sizes import Sizes
from snrbench.store.files import read_dataset
from snrbench.store.layout import describe

_SPLITS, _CSR = ("train", "test", "validation"), ("data", "indices", "indptr")


class DataJob(Job):
    rule, pattern = "prepare_data", "results/{experiment}/jobs/data-{job}.nc"
    experiment: str
    source: DrawnPoints | DataSet
    binary: bool = False

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.experiment, "job": self.digest}

    def disk(self, sizes: Sizes) -> int:
        return FILE_BYTES + 2 * sizes.points * sizes.features

    def run(self) -> Dataset:
        import xarray as xr

        data, source = make_data(self), self.source
        if isinstance(source, DataSet) and stands_in(source.name, source.fingerprint):
            note = f"Note: {source.path} has fewer or more images than {source.name}"
            print(note, file=sys.stderr)
        splits: dict[str, Any] = {}
        for name in _SPLITS:
            splits |= _variables(name, getattr(data, name), data)
        seed = 0 if isinstance(source, DataSet) else source.seed
        attributes: dict[str, object] = {"binarize": int(data.binarize)}
        attributes |= {"layout": data.fields.to_json()} if data.fields else {}
        attributes |= {"as_read": data.as_read} if data.as_read else {}
        return self.made(describe(xr.Dataset(splits, attrs=attributes)), seed)


def _variables(name: str, points: Any, data: Data) -> dict[str, Any]:
    """A sparse split is its rows of a CSR matrix, which the splits of one file share."""
    packed = {"zlib": True, "complevel": 1, "shuffle": False}
    if not isinstance(points, SparseRows):
        return {name: ((f"{name}_point", "feature"), points, {}, packed)}
    owner = "train" if points.matrix is getattr(data.train, "matrix", None) else name
    about = {"matrix": owner, "features": points.shape[1]}
    parts = {f"{owner}_{part}": getattr(points.matrix, part) for part in _CSR}
    found: dict[str, Any] = {key: (f"{key}_entry", part, {}, packed) for key, part in parts.items()}
    return found | {name: (f"{name}_point", points.rows, about)}


def make_data(job: DataJob) -> Data:
    """From their source. `read_data` opens the job's output."""
    return job.source.load(job.binary)


def read_data(path: Path) -> Data:
    stored = read_dataset(path)

    def split(name: str) -> Any:
        if not (owner := (one := stored[name]).attrs.get("matrix")):
            return one.values
        from scipy.sparse import csr_array  # slow to import

        parts = tuple(stored[f"{owner}_{part}"].values for part in _CSR)
        return SparseRows(csr_array(parts, (len(parts[2]) - 1, one.attrs["features"])), one.values)

    train, test, validation = map(split, _SPLITS)
    fields = Layout.from_json(stored.attrs["layout"]) if "layout" in stored.attrs else None
    binarize, text = bool(stored.attrs["binarize"]), stored.attrs.get("as_read", "")
    return Data(train, test, binarize, validation, fields, text)


def as_read(jobs: Iterable[DataJob]) -> list[str]:
    """What was read from each data set, a line for each."""
    lines = (
        f"Read {data.path or data.name}: "
        + data.source(job.binary).summary(data.fingerprint).as_read
        for job in jobs
        if isinstance(data := job.source, DataSet) and data.name != NONE
    )
    return list(dict.fromkeys(lines))
