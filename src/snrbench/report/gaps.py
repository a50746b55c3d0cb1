"""What the datasets don't hold, and why: NaNs, declined cells, missing twins and short groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.report.entries import Entry, Table, plain
from snrbench.report.words import listed
from snrbench.stats.missing import SKIPPED, Missing, missing_values

_PLACES = ("backend", "run", "seed", "choice", "estimator", "M", "K", "part", "target")
_MOST_LABELS = 6


def _cells(rows: pd.DataFrame, measured: pd.DataFrame) -> str:
    cells = set(zip(rows["M"], rows["K"], strict=True))
    if len(cells) == len(measured):
        return "all"
    if len(cells) == measured["K"].isin(rows["K"]).sum():
        return "K = " + ", ".join(f"{K:,}" for K in sorted(set(rows["K"])))
    return "; ".join(f"M = {M:,}, K = {K:,}" for M, K in sorted(cells))


def _frame(values: xr.DataArray) -> pd.DataFrame:
    return values.reset_coords(drop=True).to_dataframe("value").reset_index()


def reason_table(snr: xr.Dataset, name: str) -> Table | None:
    """A row for each estimator and distinct reason in the variable `name`."""
    counts, reasons = _frame(snr["replicates"]), _frame(snr[name])
    measured = counts.loc[counts["value"] > 0, ["M", "K"]].drop_duplicates()
    groups = reasons[reasons["value"] != ""].groupby(["estimator", "value"], sort=False)
    rows = [
        [label, ", ".join(own["backend"].unique()), _cells(own, measured), reason]
        for (label, reason), own in groups
    ]
    return Table(["estimator", "backend", "cells", "reason"], rows, 2) if rows else None


def short_table(snr: xr.Dataset) -> Table | None:
    groups = snr["replicates"] * snr["M"] * snr.attrs["batch_size"]
    shares = _frame(snr["short_groups"] / groups.where(groups > 0))
    worst = shares[shares["value"] > 0].groupby(["estimator", "K"], sort=False)["value"].max()
    rows = [
        [label, plain(K), Entry(f"{100 * share:.3g}%", value=share)]
        for (label, K), share in worst.items()
    ]
    return Table(["estimator", "K", "groups left out, at most"], rows, 2) if rows else None


def _places(dataset: xr.Dataset, found: list[Missing]) -> str:
    """The labels at which the NaNs lie, along each dimension that they don't fill."""
    said = []
    for dim in (dim for dim in _PLACES if dim in dataset.dims):
        along = [
            one.where.any([other for other in one.where.dims if other != dim]).values
            for one in found
            if dim in one.where.dims
        ]
        labels = dataset[dim].values[np.any(along, 0)].tolist() if along else []
        if 0 < len(labels) < dataset.sizes[dim]:
            more = f" and {len(labels) - _MOST_LABELS:,} more" * (len(labels) > _MOST_LABELS)
            said.append(f"{dim}: {', '.join(map(str, labels[:_MOST_LABELS]))}{more}")
    return "\n".join(said)


def _skipped(snr: Mapping[str, Any]) -> str:
    """Which of the settings in an experiment's `snr` section leave cells out."""
    causes = []
    if snr.get("grid") == "axes":
        causes.append("grid: axes keeps only the cells with the smallest M or the smallest K")
    if (most := snr.get("max_samples")) and max(snr["M"]) * max(snr["K"]) > most:
        causes.append(f"max_samples keeps only the cells with M·K up to {most:,}")
    return f"{SKIPPED}. Here {', and '.join(causes)}" if causes else SKIPPED


def nan_table(
    datasets: Mapping[str, xr.Dataset], snr: Mapping[str, Any] | None = None
) -> Table | None:
    """A row for each dataset and reason. `snr` is that section of the experiment."""
    rows = []
    for kind, dataset in datasets.items():
        by_reason: dict[str, list[Missing]] = {}
        for one in missing_values(dataset):
            # An earlier version's cost.nc has other words after these.
            skipped = one.reason.startswith("the cell is skipped")
            by_reason.setdefault(_skipped(snr or {}) if skipped else one.reason, []).append(one)
        for reason, found in by_reason.items():
            names = dict.fromkeys(one.name for one in found)
            # An interval goes without saying where its value is NaN too.
            ends = {f"{name}_{end}" for name in names for end in ("low", "high")}
            shown = [name for name in names if name not in ends]
            rows.append([f"{kind}.nc", reason, _places(dataset, found), ", ".join(shown)])
    return Table(["dataset", "reason", "only at", "variables"], rows) if rows else None


def fitted(snr: xr.Dataset) -> list[str]:
    """A sentence for each number of steps that estimators with parameters were fitted for."""
    if "fit_steps" not in snr:
        return []
    steps, by_count = _frame(snr["fit_steps"]), dict[str, list[str]]()
    for label, own in steps[steps["value"] > 0].groupby("estimator", sort=False)["value"]:
        count = " to ".join(f"{int(n):,}" for n in sorted({own.min(), own.max()}))
        by_count.setdefault(count, []).append(label)
    return [
        f"Before the SNR was measured, the parameters of {listed(labels, len(labels))} were fitted "
        f"for {count} step{'s' * (count != '1')}, with the model held still."
        for count, labels in by_count.items()
    ]
