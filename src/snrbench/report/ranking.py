"""The forecast from the measured cells, as sentences and tables."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from snrbench.advice.ranking import Ranking, Rankings
from snrbench.core.models import ROLES
from snrbench.report.entries import BLANK, Entry, Table, between, plain, snr_entry
from snrbench.report.frames import SYMBOLS


class Worded(NamedTuple):
    sentence: str
    table: Table


def section(rankings: Rankings) -> dict[str, Any]:
    name, worded, lines = "total SNR" if rankings.total else "SNR", {}, {}
    for (unit, amount), models in rankings.within.items():
        budget = budget_words(unit, amount)
        lines[budget] = f"advice: {{{unit}: {amount:g}, trial: {{}}}}"
        worded[budget] = {
            model: Worded(_sentence(ranking, budget), _table(ranking.rows, name))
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


def _table(rows: pd.DataFrame, name: str) -> Table:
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
        "gap of L_K,\nnats",
        "ms a\nstep",
    ]
    table = Table(header + ["trained\nlog p(x)"] * trained, [])
    for _, row in rows.iterrows():
        entries = [row["estimator"], plain(row["M"]), plain(row["K"])]
        entries += [_interval(row, "cosine", partial(between, form=".3f"))]
        entries += [_interval(row, role, snr_entry) for role in ROLES]
        entries += [_bias(row, role) for role in ROLES]
        entries += [_with_half(row["gap"], row["gap_half"]), plain(1000 * row["seconds"], ",.3g")]
        table.rows.append(entries + ([plain(row["log_likelihood"], ".2f")] if trained else []))
    return table


def _with_half(value: float, half: float) -> Entry:
    text = plain(value, ".3g") + (f"\n± {half:.2g}" if np.isfinite(half) else "")
    return Entry(text, value=value, low=value - half, high=value + half)


def _bias(row: Any, role: str) -> Entry:
    if not row[f"{role}_biased"]:
        return Entry("none found", found=False) if np.isfinite(row[f"{role}_low"]) else BLANK
    size = row[f"{role}_bias"]
    return Entry(f"{size:.3g}" if np.isfinite(size) else "found", found=True, value=size)


def _interval(row: Any, name: str, entry: Callable[..., Entry]) -> Entry:
    value, low, high = (row[f"{name}_{key}"] for key in ("value", "low", "high"))
    return entry(value, low, high) if np.isfinite(value) else BLANK
