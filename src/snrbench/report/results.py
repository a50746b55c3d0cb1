"""What a page is made from."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import xarray as xr


class Results(NamedTuple):
    """All that there is of one experiment."""

    name: str
    experiment: Mapping[str, Any]  # its section of the config
    backends: Sequence[str]
    config: str  # the YAML that makes its page again
    datasets: Mapping[str, xr.Dataset]  # by kind: the file's name
    unfinished: Sequence[tuple[str, str, str]] = ()  # what each job is, its state and its log

    @property
    def snr(self) -> xr.Dataset | None:
        """snr.nc, unless nothing was measured, as when every run diverged."""
        snr = self.datasets.get("snr")
        return snr if snr is not None and snr["replicates"].any() else None

    @property
    def estimators(self) -> list[str]:
        found = [
            self.datasets[kind] for kind in ("snr", "training", "advice") if kind in self.datasets
        ]
        return [label for one in found for label in one["estimator"].values.tolist() if label]
