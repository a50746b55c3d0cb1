"""What a page is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xarray as xr

from snrbench.report.doubts import flags


@dataclass(frozen=True)
class Results:
    """All that there is of one experiment."""

    name: str
    experiment: Mapping[str, Any]  # its section of the config
    backends: Sequence[str]
    config: str  # the YAML that makes its page again
    datasets: Mapping[str, xr.Dataset]  # by kind: the file's name
    unfinished: Sequence[tuple[str, str, str]] = ()  # what each job is, its state and its log

    @cached_property
    def snr(self) -> xr.Dataset | None:
        """snr.nc, unless nothing was measured, as when every run diverged."""
        snr = self.datasets.get("snr")
        if snr is None or not snr["replicates"].any():
            return None
        if "run" not in snr.dims:
            return snr
        # A page opens on its first run, so the soundest goes first.
        last = flags(snr).to_array().sel(epoch=snr["epoch"].max())
        unsound = last.any([dim for dim in last.dims if dim != "run"]).values
        return snr.isel(run=unsound.argsort(kind="stable")) if unsound.any() else snr

    @property
    def estimators(self) -> list[str]:
        found = [
            self.datasets[kind] for kind in ("snr", "training", "advice") if kind in self.datasets
        ]
        return [label for one in found for label in one["estimator"].values.tolist() if label]
