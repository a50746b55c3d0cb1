"""The leaderboard's tables."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.compare.suite.board import AHEAD, BEHIND, DECLINED, DIVERGED, LEVEL
from snrbench.core.estimators import format_number
from snrbench.core.models import ROLES
from snrbench.report.entries import (
    BLANK,
    UNRESOLVED,
    Columns,
    Entry,
    Table,
    absent,
    plain,
    shown,
    table_of,
    with_error,
)
from snrbench.report.words import SYMBOLS
from snrbench.stats.paired import beats
from snrbench.stats.tidy import ends


def entries(board: xr.Dataset) -> pd.DataFrame:
    """A row for each task, estimator and split. A role is a column's first word, as in phi_snr."""
    flat = board.drop_dims(["rate", "seed", "role"])
    for name in (name for name in board if "role" in board[name].dims):
        for role in ROLES:
            flat[f"{role}_{name}"] = board[name].sel(role=role, drop=True)
    rows = flat.to_dataframe(["task", "estimator", "split"]).reset_index()
    sharing = rows[rows["chosen"]].groupby(["task", "place"]).size()
    rows["tied"] = [sharing[key] > 1 for key in zip(rows["task"], rows["place"], strict=True)]
    rows["state"] = ""
    rows.loc[rows["log_likelihood"].isna(), "state"] = DIVERGED
    rows.loc[rows["declined"] != "", "state"] = DECLINED
    beaters = {task: _beaters(board.sel(task=task)) for task in board["task"].values}
    keys = zip(rows["task"], rows["estimator"], strict=True)
    rows["beaters"] = [beaters[task][one] for task, one in keys]
    rows["unbeaten"] = ~rows["beaters"].map(bool) & rows["standing"].isin([AHEAD, LEVEL])
    return rows


def _beaters(task: xr.Dataset) -> dict[str, list[str]]:
    """Who beats each estimator. Against the baseline that is its standing, so the two agree."""
    seeds = task["seed_log_likelihood"].isel(split=task["chosen"].argmax("split"))
    labels, base = task["estimator"].values.tolist(), task["baseline"].item()
    scores = dict(zip(labels, seeds.transpose("estimator", "seed").values, strict=True))
    standing = dict(zip(labels, task["standing"].values, strict=True))

    def wins(one: str, other: str) -> bool:
        if base in (one, other):
            return bool(standing[one] == AHEAD or standing[other] == BEHIND)
        return not np.isnan([scores[one], scores[other]]).any() and beats(
            scores[one], scores[other]
        )

    return {other: [one for one in labels if wins(one, other)] for other in labels}


def rivals(rows: pd.DataFrame, own: str) -> dict[str, str]:
    """How each estimator that has a score does against that one, on one task's chosen splits."""
    scored = rows[rows["state"] == ""]
    beaters = dict(zip(scored["estimator"], scored["beaters"], strict=True))
    return {
        one: "beats" if one in beaters[own] else "loses" if own in theirs else "ties"
        for one, theirs in (beaters.items() if own in beaters else ())
        if one != own
    }


def _stacked(value: float, low: float, high: float, sign: str = "") -> Entry:
    """A value over the longer half of its interval, which keeps a table narrow."""
    text = with_error(value, max(high - value, value - low), sign).replace(" ±", "\n±")
    return Entry("0" if low == high == 0 else text, value=value, low=low, high=high)


def _nats(row: Any, name: str, sign: str = "") -> Entry:
    if row["state"]:
        return absent(row["state"])
    value, low, high = row[ends(name)]
    return BLANK if math.isnan(value) else _stacked(value, low, high, sign)


def _bias(row: Any, role: str) -> Entry:
    value, low, high = row[ends(f"{role}_bias")]
    if row["unmeasured"]:
        return BLANK
    if row[f"{role}_biased"]:
        return _stacked(value, low, high) if math.isfinite(value) else Entry("found", value="found")
    if math.isnan(value):
        return absent(UNRESOLVED)
    return Entry("0" if high < 1e-4 else f"< {high:.2g}", value=value, low=low, high=high)


def _snr(row: Any, role: str) -> Entry:
    value, low, high = row[ends(f"{role}_snr")]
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


def _name(row: Any) -> Entry:
    whose = "yours" if row["yours"] else "baseline" * (row["estimator"] == row["baseline"])
    text = row["estimator"] + f" ({whose})" * bool(whose) + "†" * row["stored"]
    return Entry(text, value=row["estimator"], whose=whose, stored=row["stored"])


def _beaten(row: Any) -> Entry:
    if not row["chosen"] or row["state"]:
        return BLANK
    count, more = len(row["beaters"]), {key: row[key] for key in ("place", "tied", "standing")}
    return Entry(str(count or "none"), value=count, **more)


def _rate(row: Any) -> Entry:
    rate = row["learning_rate"]
    return BLANK if math.isnan(rate) else Entry(format_number(rate), value=rate)


def task_tables(rows: pd.DataFrame, seeds: int) -> dict[str, Table]:
    """One for each task, with the best row first."""
    best, yours = rows[rows["chosen"]], rows["estimator"][rows["yours"]].unique()
    verdicts = {(k, own): rivals(one, own) for k, one in best.groupby("task") for own in yours}

    def against(row: Any, own: str) -> str:
        return (row["chosen"] and verdicts[row["task"], own].get(row["estimator"])) or BLANK

    columns: Columns = {
        "estimator": _name,
        "M": shown("M"),
        "K": shown("K"),
        "test log p(x)": lambda row: _nats(row, "log_likelihood"),
        "gain": lambda row: BLANK if row["state"] else _nats(row, "gain", "+"),
        "beaten by": _beaten,
        **{
            f"against\n{one if len(yours) > 1 else 'yours'}": partial(against, own=one)
            for one in yours
        },
        "rate": _rate,
        **{f"SNR {SYMBOLS[role]}": partial(_snr, role=role) for role in ROLES},
        **{f"bias {SYMBOLS[role]}": partial(_bias, role=role) for role in ROLES},
        "step, ms": lambda row: plain(1000 * row["seconds"], ".2f"),
        "note": partial(_note, seeds=seeds),
    }
    ordered = rows.sort_values(["log_likelihood", "state"], ascending=False, kind="stable")
    paper = (2, 3, 4, [*columns].index("SNR φ"))
    return {
        task: table_of(ordered[ordered["task"] == task], columns)._replace(paper=paper)
        for task in rows["task"].unique()
    }


def gains_table(rows: pd.DataFrame, order: list[str]) -> Table:
    """Of the chosen splits: a row for each estimator, and a column for each task."""
    tasks, found = list(rows["task"].unique()), rows.set_index(["estimator", "task"])

    def gain(row: Any) -> Entry:
        entry = _nats(row, "gain", "+")
        return Entry(entry, **entry.fields, verdict=row["standing"])

    cells = [[one, *(gain(found.loc[one, task]) for task in tasks)] for one in order]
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
