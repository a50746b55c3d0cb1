"""The leaderboard's tables."""

import math
from typing import Any

import pandas as pd
import xarray as xr

from snrbench.compare.suite.board import DECLINED, DIVERGED
from snrbench.core.estimators import format_number
from snrbench.core.models import ROLES
from snrbench.report.entries import (
    BLANK,
    UNRESOLVED,
    Entry,
    Table,
    absent,
    plain,
    with_error,
)

_ENDS = ("", "_low", "_high")
_GREEK = dict(zip(ROLES, "θφ", strict=True))


def entries(board: xr.Dataset) -> pd.DataFrame:
    """A row for each task, estimator and split. A role is a column's last word, as in snr_phi."""
    flat = board.drop_dims(["rate", "seed", "role"])
    for name in (name for name in board if "role" in board[name].dims):
        for role in ROLES:
            flat[f"{name}_{role}"] = board[name].sel(role=role, drop=True)
    rows = flat.to_dataframe(["task", "estimator", "split"]).reset_index()
    sharing = rows[rows["chosen"]].groupby(["task", "place"]).size()
    rows["tied"] = [sharing[key] > 1 for key in zip(rows["task"], rows["place"], strict=True)]
    rows["state"] = ""
    rows.loc[rows["log_likelihood"].isna(), "state"] = DIVERGED
    rows.loc[rows["declined"] != "", "state"] = DECLINED
    rows["place_text"] = rows["tied"].map({True: "=", False: ""}) + rows["place"].astype(str)
    return rows


def _stacked(value: float, low: float, high: float, sign: str = "") -> Entry:
    """A value over the longer half of its interval, which keeps a table narrow."""
    text = with_error(value, max(high - value, value - low), sign).replace(" ±", "\n±")
    return Entry("0" if low == high == 0 else text, value=value, low=low, high=high)


def _nats(row: Any, name: str, sign: str = "") -> Entry:
    if row["state"]:
        return absent(row["state"])
    value, low, high = (row[name + end] for end in _ENDS)
    return BLANK if math.isnan(value) else _stacked(value, low, high, sign)


def _bias(row: Any, role: str) -> Entry:
    value, low, high = (row[f"bias{end}_{role}"] for end in _ENDS)
    if row["unmeasured"]:
        return BLANK
    if row[f"biased_{role}"]:
        return _stacked(value, low, high) if math.isfinite(value) else Entry("found", value="found")
    if math.isnan(value):
        return absent(UNRESOLVED)
    return Entry("0" if high < 1e-4 else f"< {high:.2g}", value=value, low=low, high=high)


def _snr(row: Any, role: str) -> Entry:
    value, low, high = (row[f"snr{end}_{role}"] for end in _ENDS)
    if low == 0:
        return Entry(f"< {high:.2g}", value=value, low=low, high=high, state=UNRESOLVED)
    return BLANK if math.isnan(value) else _stacked(value, low, high)


def _note(row: Any, seeds: int) -> str:
    if row["state"] == DECLINED:
        return str(row["declined"])
    notes = [f"not measured: {row['unmeasured']}"] if row["unmeasured"] else []
    if row["state"] and math.isnan(row["learning_rate"]):
        notes.append("diverged at every rate")
    elif row["state"]:
        notes.append(f"{row['diverged_seeds']} of {seeds} seeds diverged")
    if row["at_edge"]:
        notes.append("its rate is at the grid's edge")
    return "; ".join(notes)


def _row(row: Any, seeds: int) -> list[str]:
    rate, placed = row["learning_rate"], row["chosen"] and row["place"]
    return [
        row["estimator"],
        Entry(row["place_text"], value=row["place"]) if placed else BLANK,
        plain(row["M"]),
        plain(row["K"]),
        _nats(row, "log_likelihood"),
        BLANK if row["state"] else _nats(row, "gain", "+"),
        BLANK if math.isnan(rate) else Entry(format_number(rate), value=rate),
        *(_snr(row, role) for role in ROLES),
        *(_bias(row, role) for role in ROLES),
        plain(1000 * row["seconds"], ".2f"),
        _note(row, seeds),
    ]


def task_tables(rows: pd.DataFrame, seeds: int) -> dict[str, Table]:
    """One for each task, with the best row first."""
    header = ["estimator", "place", "M", "K", "test log p(x)", "gain", "rate"]
    header += [f"{name} {_GREEK[role]}" for name in ("SNR", "bias") for role in ROLES]
    header += ["step, ms", "note"]

    def table(own: pd.DataFrame) -> Table:
        ordered = own.sort_values(["log_likelihood", "state"], ascending=False, kind="stable")
        return Table(header, [_row(row, seeds) for _, row in ordered.iterrows()])

    return {str(task): table(own) for task, own in rows.groupby("task", sort=False)}


def gains_table(rows: pd.DataFrame, order: list[str]) -> Table:
    """Of the chosen splits: a row for each estimator, and a column for each task."""
    tasks, found = list(rows["task"].unique()), rows.set_index(["estimator", "task"])
    cells = [[one, *(_nats(found.loc[one, task], "gain", "+") for task in tasks)] for one in order]
    return Table(["estimator", *tasks], cells)


def tasks_table(board: xr.Dataset) -> Table:
    rows = []
    for name in board["task"].values.tolist():
        task = board.sel(task=name)
        rates = ", ".join(map(format_number, task["learning_rates"].values.tolist()))
        counts = (plain(int(task[key])) for key in ("epochs", "replicates"))
        shift = plain(float(task["check_shift"]), ".1e")
        rows.append([name, str(task["baseline"].item()), *counts, rates, shift])
    header = ["task", "baseline", "epochs", "gradients drawn", "rates", "change from stored, nats"]
    return Table(header, rows)
