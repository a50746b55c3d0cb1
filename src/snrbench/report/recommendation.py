"""A trial's recommendation and its evidence, as sentences and a table."""

import json
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.models import Array
from snrbench.report.entries import (
    BLANK,
    CHOICE_COLUMNS,
    STEP_COLUMN,
    Columns,
    Entry,
    Table,
    plain,
    shown,
    table_of,
    with_error,
)
from snrbench.report.words import budget_words, choice_words
from snrbench.stats.tidy import ends

_PLACES = ("recommended", "tied", "behind", "behind early", "dominated")
_COUNTS = dict(enumerate(["two", "three", "four", "five", "six", "seven", "eight", "nine"], 2))


class Recommendation(NamedTuple):
    budget: str
    sentence: str
    cautions: list[str]
    table: Table
    code: str  # the line of Python that follows it
    choice: str  # the winner, in words
    baseline: str
    gains: pd.DataFrame  # of the finalists, for `standings_chart`


def recommendations(advice: xr.Dataset) -> list[Recommendation]:
    """One for each budget of advice.nc."""
    found = []
    for i in range(advice.sizes["budget"]):
        rows = advice.isel(budget=i).to_dataframe()
        rows = rows[rows["outcome"] != ""]
        winner, baseline = (rows[rows[name]].iloc[0] for name in ("recommended", "is_baseline"))
        budget = budget_words(winner["budget_unit"], winner["budget"])
        cautions = _cautions(winner, np.atleast_1d(advice.attrs["learning_rates"]))
        found.append(
            Recommendation(
                budget,
                _sentence(rows, winner, baseline),
                cautions,
                _table(rows),
                _code(winner, advice),
                choice_words(winner),
                choice_words(baseline),
                _gains(rows),
            )
        )
    return found


def _gains(rows: pd.DataFrame) -> pd.DataFrame:
    said = [choice_words(row) + ", recommended" * row["recommended"] for _, row in rows.iterrows()]
    gains = rows[["estimator", *ends("gain")]].set_axis(
        ["estimator", "value", "low", "high"], axis=1
    )
    return gains.reset_index(drop=True).assign(choice=said)


def _code(winner: Any, advice: xr.Dataset) -> str:
    choice = (
        f"{json.dumps(winner['estimator'], ensure_ascii=False)}, M={winner['M']}, K={winner['K']}"
    )
    experiments = json.loads(advice.attrs.get("config", "{}")).get("experiments", {})
    if any(one["model"].get("guide") for one in experiments.values()):
        return f"svi = pyro.infer.SVI(model, guide, optimiser, snrbench.PyroLoss({choice}))"
    return f"loss = snrbench.loss(model, x, {choice})"


def _sentence(rows: pd.DataFrame, winner: Any, baseline: Any) -> str:
    use = f"Use {choice_words(winner)} at a rate of {winner['learning_rate']:g}."
    seeds, plain_name = int(winner["seeds"]), baseline["estimator"]
    over = f"over {_COUNTS.get(seeds, seeds)} seeds"
    tied = rows[rows["outcome"] == "tied"]
    if winner["is_baseline"]:
        if len(tied):
            return f"{use} No other choice was clearly better {over}, and it is the simplest."
        raced = rows["epochs"].count() > 1
        return f"{use} " + (
            f"No other choice did as well {over}." if raced else "No other choice could be trained."
        )
    if baseline["outcome"] == "diverged":
        text = f"{use} It trained with every seed, and {plain_name} diverged."
    elif not np.isfinite(winner["gain"]):
        text = f"{use} It beat {plain_name} on the validation points. It has no finite test gain."
    else:
        gain = with_error(winner["gain"], winner["gain_high"] - winner["gain"])
        text = f"{use} It beat {plain_name} by {gain} nats {over}."
        if not winner["gain_low"] > 0:
            text = (
                f"{use} It beat {plain_name} on the validation points. On the test points its gain "
                f"is {gain} nats {over}, which may be none."
            )
    return f"{text} It is the simplest of {_COUNTS[len(tied) + 1]} that tie." if len(tied) else text


def _cautions(winner: Any, rates: Array) -> list[str]:
    edges = {"lowest": rates[0], "highest": rates[-1]} if len(rates) > 1 else {}
    return [
        f"That is the {end} rate that was tried. To try others, set advice.trial.learning_rate."
        for end, rate in edges.items()
        if rate == winner["learning_rate"]
    ]


def _reason(row: Any, rows: pd.DataFrame) -> str:
    rival = choice_words(rows.loc[row["beaten_by"]]) if row["beaten_by"] else ""
    reasons = {
        "tied": f"ties, but {rival} is simpler",
        "behind": f"trained worse than {rival}",
        "behind early": f"early on, already behind a tighter bound: {rival}",
        "dominated": f"not trained: {rival} has a better direction and less noise",
        "too slow": "not trained: its step doesn't fit the budget",
    }
    reason = reasons.get(row["outcome"], row["outcome"])
    return f"the baseline: {reason}" if row["is_baseline"] else str(reason)


def _table(rows: pd.DataFrame) -> Table:
    places = rows["outcome"].map({name: i for i, name in enumerate(_PLACES)})
    order = ["place", "seeds", "validation_gain", "cosine"]
    ordered = rows.assign(place=places).sort_values(order, ascending=[True, False, False, False])
    columns: Columns = {
        **CHOICE_COLUMNS,
        "rate": shown("learning_rate", "g"),
        "outcome": lambda row: _reason(row, rows),
        "test gain,\nnats": _gain,
        "validation\ngain, nats": _validation_gain,
        "epochs": shown("epochs", ",.0f"),
        "seeds": shown("seeds", ",.0f"),
        "θ's\ncosine": shown("cosine", ".3f"),
        "SNR\nof θ": shown("snr_theta", ".3g"),
        "SNR\nof φ": shown("snr_phi", ".3g"),
        "bias\nof φ": shown("bias_phi", ".3g"),
        **STEP_COLUMN,
    }
    return table_of(ordered, columns, 3)


def _gain(row: Any) -> Entry:
    gain, low, high = row[ends("gain")]
    if row["is_baseline"] or not np.isfinite(gain):
        return BLANK
    return Entry(with_error(gain, high - gain, "+"), value=gain, low=low, high=high)


def _validation_gain(row: Any) -> Entry:
    return BLANK if row["is_baseline"] else plain(row["validation_gain"], "+.2g")
