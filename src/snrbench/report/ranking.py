"""The rankings of "Which to use", as sentences and tables."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from snrbench.advice.ranking import Outcome, Ranking, Rankings, leaders
from snrbench.report.entries import BLANK, Entry, Table, plain, snr_entry
from snrbench.report.frames import SYMBOLS

_MOST_NAMED = 3


class Worded(NamedTuple):
    sentence: str
    table: Table


def section(rankings: Rankings) -> dict[str, Any]:
    name, worded = "total SNR" if rankings.total else "SNR", {}
    for (unit, amount), models in rankings.within.items():
        budget = f"{amount * 1000:,.4g} ms a step"
        if unit == "samples":
            budget = f"{amount:,} sample{'s' * (amount != 1)} a point"
        worded[budget] = {
            model: Worded(_sentence(ranking, budget, name), _table(ranking.rows, name))
            for model, ranking in models.items()
        }
    return {"rankings": worded, "total": rankings.total, "backend": rankings.backend}


def _sentence(ranking: Ranking, budget: str, name: str) -> str:
    theta, phi = (_leaders(ranking.rows, role) for role in SYMBOLS)
    clauses = [f"Within {budget}, the highest {name} for θ {theta}", f"for φ it {phi}"]
    if ranking.tighter_K:
        clauses.append(f"the bound is tighter at K = {ranking.tighter_K:,}")
    return "; ".join([*clauses, _outcome(ranking.outcome)]) + "."


def _table(rows: pd.DataFrame, name: str) -> Table:
    trained = "log_likelihood" in rows
    header = ["estimator", "M", "K", *(f"{name}\nof {s}" for s in SYMBOLS.values())]
    header += [*(f"bias\nof {s}" for s in SYMBOLS.values()), "gap of L_K,\nnats", "ms a\nstep"]
    table = Table(header + ["trained\nlog p(x)"] * trained, [])
    for _, row in rows.iterrows():
        entries = [row["estimator"], plain(row["M"]), plain(row["K"])]
        entries += [_snr(row, role) for role in SYMBOLS] + [_bias(row, role) for role in SYMBOLS]
        entries += [_with_half(row["gap"], row["gap_half"]), plain(1000 * row["seconds"], ",.3g")]
        table.rows.append(entries + ([plain(row["log_likelihood"], ".2f")] if trained else []))
    return table


def _who(best: pd.DataFrame, role: str) -> str:
    """The highest value, with its interval, and the choices that it can't be told from."""
    value, low, high = (best[f"{role}_{key}"].iloc[0] for key in ("value", "low", "high"))
    first, *others = [_choice(row) for _, row in best.iterrows()]
    text = f"{value:.3g} [{low:.3g}, {high:.3g}], that of {first}"
    if len(others) >= _MOST_NAMED:
        return f"{text} in a tie with {len(others)} others"
    return f"{text} in a tie with {' and '.join(others)}" if others else text


def _leaders(rows: pd.DataFrame, role: str) -> str:
    best, biased = leaders(rows, role), f"{role}_biased"
    if best.empty:
        return "can't be told from zero"
    text = f"is {_who(best, role)}"
    if best[biased].any():
        text += ", biased" if best[biased].all() else ", some of them biased"
        if len(sound := leaders(rows[~rows[biased]], role)):
            text += f", and with no bias found it is {_who(sound, role)}"
    return text


def _outcome(outcome: Outcome | None) -> str:
    if outcome is None:
        return "no two of these were trained, so nothing here says which gives the better model"
    best = _choice(outcome.best)
    text = f"of the {outcome.trained} that were trained, {best} has the best likelihood"
    if outcome.clear is None:
        return f"{text}, though one seed can't show that its lead is real"
    return f"{text}, {'beyond' if outcome.clear else 'but within'} the spread over the seeds"


def _choice(row: Any) -> str:
    return f"{row['estimator']} (M = {row['M']:,}, K = {row['K']:,})"


def _with_half(value: float, half: float) -> Entry:
    text = plain(value, ".3g") + (f"\n± {half:.2g}" if np.isfinite(half) else "")
    return Entry(text, value=value, low=value - half, high=value + half)


def _snr(row: Any, role: str) -> Entry:
    if not np.isfinite(row[f"{role}_value"]):
        return BLANK
    entry = snr_entry(*(row[f"{role}_{key}"] for key in ("value", "low", "high")))
    rank, tied = int(row[f"{role}_rank"]), bool(row[f"{role}_tied"])
    return Entry(f"#{rank}{'=' * tied}  {entry}", **entry.fields, rank=rank, tied=tied)


def _bias(row: Any, role: str) -> Entry:
    if not row[f"{role}_biased"]:
        return Entry("none found", found=False) if np.isfinite(row[f"{role}_low"]) else BLANK
    size = row[f"{role}_bias"]
    return Entry(f"{size:.3g}" if np.isfinite(size) else "found", found=True, value=size)
