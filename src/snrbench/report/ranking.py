"""The forecast from the measured cells, as sentences and tables."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from snrbench.advice.ranking import Ranking, Rankings
from snrbench.core.models import ROLES
from snrbench.report.entries import (
    BLANK,
    Entry,
    Table,
    between,
    plain,
    snr_entry,
    with_error,
    with_warnings,
)
from snrbench.report.frames import SYMBOLS

Warnings: TypeAlias = Mapping[tuple[str, str, int, int], str]  # by model, estimator, M and K


class Worded(NamedTuple):
    sentence: str
    table: Table


def section(rankings: Rankings, warnings: Warnings | None = None) -> dict[str, Any]:
    name, worded, lines = "total SNR" if rankings.total else "SNR", {}, {}
    for (unit, amount), models in rankings.within.items():
        budget = budget_words(unit, amount)
        lines[budget] = f"advice: {{{unit}: {amount:g}, trial: {{}}}}"
        worded[budget] = {
            model: Worded(_sentence(ranking, budget), _table(ranking.rows, name, warnings or {}))
            for model, ranking in models.items()
        }
    return {
        "rankings": worded,
        "lines": lines,
        "total": rankings.total,
        "backend": rankings.backend,
    }


def budget_words(unit: str, amount: float) -> str:
    if unit == "samples":
        return f"{amount:,.0f} sample{'' if amount == 1 else 's'} a point"
    return f"{amount * 1000:,.4g} ms a step"


def choice_words(row: Any) -> str:
    groups = f"M = {row['M']:,} and " if row["M"] > 1 else ""
    return f"{row['estimator']} with {groups}K = {row['K']:,}"


def _sentence(ranking: Ranking, budget: str) -> str:
    first = ranking.rows.iloc[0]
    text = f"Within {budget}, the forecast puts {choice_words(first)} first."
    if first["phi_biased"]:
        text += " Its gradient for φ is biased."
    if (outcome := ranking.outcome) is None:
        return f"{text} No training has tested that."
    text += f" Of the {outcome.trained} that were trained, {choice_words(outcome.best)} did best"
    if outcome.clear is None:
        return f"{text}, though one seed can't show that its lead is real."
    return f"{text}, {'beyond' if outcome.clear else 'but within'} the spread over the seeds."


def _table(rows: pd.DataFrame, name: str, warnings: Warnings) -> Table:
    trained = "log_likelihood" in rows
    header = [
        "estimator",
        "M",
        "K",
        "θ's cosine with\n∇log p(x)",
        *(f"{name}\nof {s}" for s in map(SYMBOLS.get, ROLES)),
    ]
    header += [
        *(f"bias\nof {s}" for s in map(SYMBOLS.get, ROLES)),
        "gap of its\nbound, nats",
        "ms a\nstep",
    ]
    table = Table(header + ["trained\nlog p(x)"] * trained, [], 3)
    for _, row in rows.iterrows():
        entries = [row["estimator"], plain(row["M"]), plain(row["K"])]
        entries += [_interval(row, "cosine", partial(between, form=".3f"))]
        entries += [_interval(row, role, snr_entry) for role in ROLES]
        entries += [_bias(row, role) for role in ROLES]
        entries += [_gap(row), plain(1000 * row["seconds"], ",.3g")]
        table.rows.append(entries + ([plain(row["log_likelihood"], ".2f")] if trained else []))
    keys = rows[["model", "estimator", "M", "K"]].itertuples(index=False)
    return with_warnings(table, map(warnings.get, keys))


def _gap(row: Any) -> Entry:
    value, half, bound = row["gap"], row["gap_half"], row["bound"]
    if not np.isfinite(value):
        return Entry("not measured", bound=bound)
    text = f"{with_error(value, half)}\n{bound}"
    return Entry(text, value=value, low=value - half, high=value + half, bound=bound)


def _bias(row: Any, role: str) -> Entry:
    if not row[f"{role}_biased"]:
        return Entry("none found", found=False) if np.isfinite(row[f"{role}_low"]) else BLANK
    size = row[f"{role}_bias"]
    return Entry(f"{size:.3g}" if np.isfinite(size) else "found", found=True, value=size)


def _interval(row: Any, name: str, entry: Callable[..., Entry]) -> Entry:
    value, low, high = (row[f"{name}_{key}"] for key in ("value", "low", "high"))
    return entry(value, low, high) if np.isfinite(value) else BLANK
