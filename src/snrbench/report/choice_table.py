"""The table of the measured choices within each budget."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.compare.measured import CHOICE, measured_rows
from snrbench.core.estimators import labelled
from snrbench.core.models import ROLES
from snrbench.report import doubts
from snrbench.report.bounds import with_own_gaps
from snrbench.report.entries import (
    BLANK,
    CHOICE_COLUMNS,
    STEP_COLUMN,
    Columns,
    Entry,
    Table,
    between,
    shown,
    snr_entry,
    table_of,
    with_error,
    with_warnings,
)
from snrbench.report.results import Results
from snrbench.report.words import SYMBOLS, budget_words
from snrbench.stats.tidy import ends


class Budget(NamedTuple):
    words: str  # empty if the config sets none
    line: str  # of a config that runs a trial within it
    tables: dict[str, Table]  # for each measured model


def section(results: Results, snr: xr.Dataset) -> dict[str, Any]:
    backend = min(snr["backend"].values.tolist(), key=lambda name: name != "torch")
    cost, training = map(results.datasets.get, ("cost", "training"))
    rows, total = _rows(snr, backend, cost, training), "snr_total_mean" in snr
    name = "total SNR" if total else "SNR"

    def within(unit: str, amount: float, words: str) -> Budget:
        models = rows[rows[unit] <= amount].groupby("model", sort=False)
        line = f"advice: {{{unit}: {amount:g}, trial: {{}}}}"
        return Budget(words, line, {model: _table(own, name) for model, own in models})

    given = results.experiment.get("advice", {})
    budgets = [
        within(unit, amount, budget_words(unit, amount))
        for unit in ("samples", "seconds")
        for amount in given.get(unit) or ()
    ]
    if not budgets and len(rows):
        budgets = [within("samples", rows["samples"].max(), "")]
    timing = {} if cost is None else cost.attrs
    return {"budgets": budgets, "total": total, "backend": backend} | timing


def _rows(
    snr: xr.Dataset, backend: str, cost: xr.Dataset | None, training: xr.Dataset | None
) -> pd.DataFrame:
    """Of a trained model, each run is shown at its last measured epoch and its first seed."""
    rows = with_own_gaps(measured_rows(snr, backend))
    if "run" in rows:
        ordered = rows.sort_values("train_backend", key=lambda b: b != backend, kind="stable")
        rows = rows[rows["model"].isin(ordered.drop_duplicates("run")["model"])]
    if cost is None:
        rows["seconds"] = math.nan
    else:
        timed = cost["seconds"].squeeze("backend", drop=True).to_dataframe().reset_index()
        rows = rows.merge(timed, on=CHOICE, how="left")
    if training is not None:
        trained = _trained(training.sel(backend=backend))
        keys = (labelled(label).gradient_key(M, K) for label, M, K in rows[CHOICE].values)
        rows["log_likelihood"] = [trained.get(key, math.nan) for key in keys]
    warnings = doubts.by_choice(snr.sel(backend=backend))
    rows["warning"] = [*map(warnings.get, rows[["model", *CHOICE]].itertuples(index=False))]
    return rows.assign(samples=rows["M"] * rows["K"])


def _trained(training: xr.Dataset) -> dict[tuple[str, int, int], float]:
    """Each trained gradient's test score. Of several learning rates, only a chosen one counts."""
    scores = training["log_likelihood"].mean("seed")
    usable = scores[training["selected"] & scores.notnull()]
    columns = (usable[key].values.tolist() for key in CHOICE)
    return {
        labelled(label).gradient_key(M, K): score
        for score, label, M, K in zip(usable.values, *columns, strict=True)
    }


def _table(rows: pd.DataFrame, name: str) -> Table:
    columns: Columns = {
        **CHOICE_COLUMNS,
        "θ's cosine with\n∇log p(x)": partial(_interval, partial(between, form=".3f"), "cosine"),
        **{f"{name}\nof {SYMBOLS[r]}": partial(_interval, snr_entry, f"snr_{r}") for r in ROLES},
        **{f"bias\nof {SYMBOLS[role]}": partial(_bias, role) for role in ROLES},
        "gap of its\nbound, nats": _gap,
        **STEP_COLUMN,
    }
    if "log_likelihood" in rows:
        columns["trained\nlog p(x)"] = shown("log_likelihood", ".2f")
    return with_warnings(table_of(rows, columns, 3)._replace(paper=(4, 5, 7)), rows["warning"])


def _gap(row: Any) -> Entry:
    value, half, bound = row["gap"], row["gap_half"], row["bound"]
    if not np.isfinite(value):
        return Entry("not measured", bound=bound)
    text = f"{with_error(value, half)}\n{bound}"
    return Entry(text, value=value, low=value - half, high=value + half, bound=bound)


def _bias(role: str, row: Any) -> Entry:
    if not row[f"biased_{role}"]:
        return Entry("none found", found=False) if np.isfinite(row[f"snr_{role}_low"]) else BLANK
    size = row[f"bias_{role}"]
    return Entry(f"{size:.3g}" if np.isfinite(size) else "found", found=True, value=size)


def _interval(entry: Callable[..., Entry], name: str, row: Any) -> Entry:
    return entry(*row[ends(name)]) if np.isfinite(row[name]) else BLANK
