"""A trial's recommendation and its evidence, as sentences and a table."""

import json
from html import escape
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.estimators import labelled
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
from snrbench.report.words import budget_words, choice_words, listed
from snrbench.stats.tidy import ends

_PLACES = ("recommended", "tied", "behind", "behind early", "unfinished", "dominated")
AT_AN_EDGE = "That is the"  # how the caution about a rate starts
_UNSURE = 0.1  # nats
_COUNTS = dict(enumerate(["two", "three", "four", "five", "six", "seven", "eight", "nine"], 2))


class Recommendation(NamedTuple):
    budget: str
    sentence: str
    cautions: list[str]
    table: Table
    code: str  # the Python that follows it
    choice: str  # the winner, in words
    baseline: str
    gains: pd.DataFrame  # of the finalists, for `standings_chart`


class AdviceResult(xr.Dataset):
    """A dataset that prints as its recommendation. `xarray.Dataset(result)` prints as usual."""

    __slots__ = ()

    def __repr__(self) -> str:
        whole = {"budget", "choice"} == set(self.dims) and {"outcome", "seeds", "gain"} <= set(self)
        return (
            "\n".join(in_words(self)) if whole and self["recommended"].any() else super().__repr__()
        )

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def in_words(advice: xr.Dataset) -> list[str]:
    return [
        " ".join([f"Within {one.budget}: {one.sentence}", *one.cautions])
        + indent(f"\n{one.code}", "    ")
        for one in recommendations(advice)
    ]


def recommendations(advice: xr.Dataset) -> list[Recommendation]:
    """One for each budget of advice.nc."""
    found = []
    for i in range(advice.sizes["budget"]):
        rows = advice.isel(budget=i).to_dataframe()
        rows = rows[rows["outcome"] != ""]
        winner, baseline = (rows[rows[name]].iloc[0] for name in ("recommended", "is_baseline"))
        budget = budget_words(winner["budget_unit"], winner["budget"])
        cautions = _cautions(winner, advice.attrs)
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
    label, told = json.dumps(winner["estimator"], ensure_ascii=False), advice.attrs
    sizes, rate = f"M={winner['M']}, K={winner['K']}", f"{winner['learning_rate']:g}"
    if "own_loop" in told:
        loss = f"functools.partial(snrbench.loss, estimator={label}, {sizes})"
        return f"model = train({loss}, {rate}, {told['epochs']}, 0)"
    decay, clip = told.get("weight_decay", 0), told.get("clip_norm", 0)
    experiments = json.loads(told.get("config", "{}")).get("experiments", {})
    kind, more = ("AdamW", f", weight_decay={decay:g}") if decay else ("Adam", "")
    if any(one["model"].get("guide") for one in experiments.values()):
        lines = [f"optimiser = pyro.optim.{kind}(dict(lr={rate}{more}))"]
        lines += [
            f"svi = pyro.infer.SVI(model, guide, optimiser, snrbench.PyroLoss({label}, {sizes}))"
        ]
    else:
        made = f"torch.optim.{kind}(model.parameters(), lr={rate}{more})"
        made = f"keras.optimizers.{kind}({rate}{more})" if told.get("backend") == "tfp" else made
        lines = [f"optimiser = {made}", f"loss = snrbench.loss(model, x, {label}, {sizes})"]
    lines += [f"# and clip the norm of the mean gradient to {clip:g}"] * bool(clip)
    schedule = told.get("schedule", "constant")
    return "\n".join(lines + [f"# and follow the {schedule} schedule"] * (schedule != "constant"))


def _sentence(rows: pd.DataFrame, winner: Any, baseline: Any) -> str:
    label, M, K, rate = winner[["estimator", "M", "K", "learning_rate"]]
    said = [f"Use {label} with M = {M} and K = {K}, at a rate of {rate:g}."]
    seeds, plain_name = int(np.fmin(winner["seeds"], baseline["seeds"])), baseline["estimator"]
    over = f"over {_COUNTS.get(seeds, seeds)} seed{'s' * (seeds > 1)}"
    tied = [choice_words(row) for _, row in rows[rows["outcome"] == "tied"].iterrows()]
    if winner["is_baseline"]:
        raced = f"was clearly better {over}" if rows["epochs"].count() > 1 else "could be trained"
        said.append(f"No other choice {raced}.")
    elif baseline["outcome"] == "diverged":
        said.append(f"It trained with every seed, and {plain_name} diverged.")
    elif not np.isfinite(winner["gain"]):
        said.append(f"It led {plain_name} on the validation points, and has no gain on others.")
    else:
        gain = with_error(winner["gain"], winner["gain_high"] - winner["gain"])
        said.append(
            f"On points that had no say in the choice, it gains {gain} nats on {plain_name} {over}"
            + ("." if winner["gain_low"] > 0 else ", which may be none.")
        )
    if tied:
        said.append(f"It ties with {listed(tied)}, and is the safest of those.")
    said += [f"Its gradient is biased at K = {K}."] * labelled(label).is_biased(K)
    return " ".join(said)


def _cautions(winner: Any, told: dict[str, Any]) -> list[str]:
    rates, found = np.atleast_1d(told["learning_rates"]), []
    if "interrupted" in told:
        found.append("The trial was interrupted, so this is only what was known by then.")
    if (regret := winner.get("regret_high", 0)) > _UNSURE:
        found.append(f"The leaders are not resolved: another could be {regret:.2g} nats better.")
    if (error := winner.get("points_error", 0)) > _UNSURE:
        found.append(
            f"The validation points are too few: they blur the lead by ± {error:.2g} nats."
        )
    edges = {rates[0]: "lowest", rates[-1]: "highest"} if len(rates) > 1 else {}
    if end := edges.get(winner["learning_rate"]):
        key = "learning_rates" if "own_loop" in told else "--learning-rate, or trial.learning_rate"
        found.append(f"{AT_AN_EDGE} {end} rate that was tried. To try others, set {key}.")
    return [*found, f"A run failed: {told['failure']}"] if "failure" in told else found


def _reason(row: Any, rows: pd.DataFrame) -> str:
    rival = choice_words(rows.loc[row["beaten_by"]]) if row["beaten_by"] else ""
    reasons = {
        "tied": f"ties, but {rival} is safer",
        "behind": f"behind {rival} on the validation points",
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
    return table_of(ordered, columns, 3)._replace(paper=(3, 5, 6, 8))


def _gain(row: Any) -> Entry:
    gain, low, high = row[ends("gain")]
    if row["is_baseline"] or not np.isfinite(gain):
        return BLANK
    return Entry(with_error(gain, high - gain, "+"), value=gain, low=low, high=high)


def _validation_gain(row: Any) -> Entry:
    return BLANK if row["is_baseline"] else plain(row["validation_gain"], "+.2g")
