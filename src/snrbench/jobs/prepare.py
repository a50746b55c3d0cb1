"""The job that turns a data set into arrays, and how the other jobs open its result."""

import sys
from collections.abc import Iterable
from pathlib import Path

import xarray as xr

from snrbench.config.data import DataSet
from snrbench.core.batches import Layout
from snrbench.data import Data
from snrbench.data.sources import NONE, stands_in
from snrbench.plan.setup import DataJob
from snrbench.store.files import read_dataset
from snrbench.store.layout import describe
from snrbench.store.provenance import provenance

_SPLITS = ("train", "test", "validation")


def make_data(job: DataJob) -> Data:
    return job.source.load(job.binary)


def as_read(jobs: Iterable[DataJob]) -> list[str]:
    """What was read from each data set, a line for each."""
    lines = (
        f"Read {data.path or data.name}: "
        + data.source(job.binary).summary(data.fingerprint).as_read
        for job in jobs
        if isinstance(data := job.source, DataSet) and data.name != NONE
    )
    return list(dict.fromkeys(lines))


def prepare_data(job: DataJob) -> xr.Dataset:
    data = make_data(job)
    source = job.source
    if isinstance(source, DataSet) and stands_in(source.name, source.fingerprint):
        print(f"Note: {source.path} has fewer or more images than {source.name}", file=sys.stderr)
    packed = {"zlib": True, "complevel": 1, "shuffle": False}
    splits = {
        name: xr.Variable((f"{name}_point", "feature"), getattr(data, name), encoding=packed)
        for name in _SPLITS
    }
    seed = 0 if isinstance(source, DataSet) else source.seed
    attributes = provenance(job.to_json(), seed) | {"binarize": int(data.binarize)}
    attributes |= {"layout": data.fields.to_json()} if data.fields else {}
    attributes |= {"as_read": data.as_read} if data.as_read else {}
    return describe(xr.Dataset(splits, attrs=attributes))


def read_data(path: Path) -> Data:
    stored = read_dataset(path)
    train, test, validation = (stored[name].values for name in _SPLITS)
    fields = Layout.from_json(stored.attrs["layout"]) if "layout" in stored.attrs else None
    binarize, text = bool(stored.attrs["binarize"]), stored.attrs.get("as_read", "")
    return Data(train, test, binarize, validation, fields, text)
