"""Turning a data set into arrays."""

import sys
from collections.abc import Iterable
from pathlib import Path

from snrbench.core.batches import Layout
from snrbench.data import Data
from snrbench.data.sources import NONE, stands_in
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.points import DrawnPoints
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.nominal import FILE_BYTES
from snrbench.pipeline.sizes import Sizes
from snrbench.store.files import read_dataset
from snrbench.store.layout import describe

_SPLITS = ("train", "test", "validation")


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
        packed = {"zlib": True, "complevel": 1, "shuffle": False}
        splits = {
            name: xr.Variable((f"{name}_point", "feature"), getattr(data, name), encoding=packed)
            for name in _SPLITS
        }
        seed = 0 if isinstance(source, DataSet) else source.seed
        attributes: dict[str, object] = {"binarize": int(data.binarize)}
        attributes |= {"layout": data.fields.to_json()} if data.fields else {}
        attributes |= {"as_read": data.as_read} if data.as_read else {}
        return self.made(describe(xr.Dataset(splits, attrs=attributes)), seed)


def make_data(job: DataJob) -> Data:
    """From their source. `read_data` opens the job's output."""
    return job.source.load(job.binary)


def read_data(path: Path) -> Data:
    stored = read_dataset(path)
    train, test, validation = (stored[name].values for name in _SPLITS)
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
