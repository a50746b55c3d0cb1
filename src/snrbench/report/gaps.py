"""What snr.nc doesn't hold, and why: declined cells, missing twins and short groups."""

import pandas as pd
import xarray as xr

from snrbench.report.entries import Entry, Table, plain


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
    return Table(["estimator", "backend", "cells", "reason"], rows) if rows else None


def short_table(snr: xr.Dataset) -> Table | None:
    groups = snr["replicates"] * snr["M"] * snr.attrs["batch_size"]
    shares = _frame(snr["short_groups"] / groups.where(groups > 0))
    worst = shares[shares["value"] > 0].groupby(["estimator", "K"], sort=False)["value"].max()
    rows = [
        [label, plain(K), Entry(f"{100 * share:.3g}%", value=share)]
        for (label, K), share in worst.items()
    ]
    return Table(["estimator", "K", "groups left out, at most"], rows) if rows else None
