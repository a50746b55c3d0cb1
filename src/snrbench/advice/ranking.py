"""The forecast: the measured choices within a budget, in the order that they are likely to train.

It is not advice, since nothing was trained to test it. docs/advice.md has its record.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd
import xarray as xr

from snrbench.advice.bounds import with_own_gaps
from snrbench.core.estimators import labelled
from snrbench.core.models import ROLES, SHARED
from snrbench.stats.tidy import ROUNDING, relative, tidy, with_interval

_KEYS = ["estimator", "M", "K"]
COSINE_TIE = 0.01  # cosines this close count as one direction


class Budget(NamedTuple):
    unit: str  # "samples" a point, or "seconds" a step
    amount: float


class Outcome(NamedTuple):
    """What training showed, of the choices that were trained."""

    trained: int
    best: pd.Series  # the row with the best test likelihood
    clear: bool | None  # whether its lead is beyond the spread over seeds. None with one seed


class Ranking(NamedTuple):
    """Each row has θ's cosine, each role's SNR and bias, the cost and any trained likelihood."""

    rows: pd.DataFrame  # the best first
    outcome: Outcome | None  # None unless two choices were trained


class Rankings(NamedTuple):
    backend: str
    total: bool  # whether it is the total SNR that is ranked
    within: dict[Budget, dict[str, Ranking]]  # for each measured model


def rank_choices(
    snr: xr.Dataset,
    cost: xr.Dataset | None,
    training: xr.Dataset | None,
    budgets: Mapping[str, Sequence[float]],
) -> Rankings:
    """Of a trained model, each run is ranked at its last measured epoch and its first seed."""
    backend = min(snr["backend"].values.tolist(), key=lambda name: name != "torch")
    total = "snr_total_mean" in snr
    rows = with_own_gaps(measured_rows(snr, backend))
    if "run" in rows:
        ordered = rows.sort_values("train_backend", key=lambda b: b != backend, kind="stable")
        rows = rows[rows["model"].isin(ordered.drop_duplicates("run")["model"])]
    if cost is None:
        rows["seconds"] = math.nan
    else:
        timed = cost["seconds"].squeeze("backend", drop=True).to_dataframe().reset_index()
        rows = rows.merge(timed, on=_KEYS, how="left")
    scores = None if training is None else training.sel(backend=backend)
    runs, choices = _trained(scores), rows[_KEYS].itertuples(index=False)
    rows["run"] = [runs.get(labelled(label).gradient_key(M, K)) for label, M, K in choices]
    if scores is not None:
        rows["log_likelihood"] = rows["run"].map(scores["log_likelihood"].mean("seed").to_series())
    rows["samples"] = rows["M"] * rows["K"]

    within = {}
    for budget in _budgets(rows, budgets):
        models = rows[rows[budget.unit] <= budget.amount].groupby("model", sort=False)
        within[budget] = {
            model: Ranking(forecast_order(own), _outcome(own, scores)) for model, own in models
        }
    return Rankings(backend, total, within)


def _budgets(rows: pd.DataFrame, given: Mapping[str, Sequence[float]]) -> Iterator[Budget]:
    """By default, the largest cell's samples, and the seconds of a typical step with that many."""
    samples, timed = rows["samples"], rows["seconds"].notna()
    for amount in given.get("samples") or ([int(samples.max())] if len(rows) else []):
        yield Budget("samples", amount)
    typical = rows["seconds"][timed & (samples == samples[timed].max())].median()
    for amount in given.get("seconds") or ([_round_up(typical)] if timed.any() else []):
        yield Budget("seconds", amount)


def measured_rows(snr: xr.Dataset, backend: str) -> pd.DataFrame:
    """A row for each model, estimator and cell: from `backend`, or where it declined, the other."""
    name = "snr_total_mean" if "snr_total_mean" in snr else "snr_mean"
    bias = snr[["bias", "bias_low", "target_norm"]].sel(target="L_K", drop=True)
    by_role = with_interval(snr, name).assign(
        biased=(bias["bias_low"] > 0) & (bias["bias"] > ROUNDING * bias["target_norm"]),
        bias=relative(snr, "bias", "L_K")["value"],
    )
    # Where a role has no parameters of its own, the shared ones stand for it.
    roles = set(snr["role"].values)
    parts = {role: SHARED if role not in roles and SHARED in roles else role for role in ROLES}
    columns = {
        f"{role}_{key}": values.sel(part=parts[role], drop=True)
        for role in ROLES
        for key, values in by_role.items()
    }
    cosine = with_interval(snr.sel(target="log_p", part=parts["theta"], drop=True), "cosine")
    columns |= {f"cosine_{key}": values for key, values in cosine.items()}
    gap = {"gap": snr["bound_gap"], "gap_half": snr["bound_gap_high"] - snr["bound_gap"]}
    measured = columns["theta_value"].fillna(columns["phi_value"])
    frame = tidy(xr.Dataset(columns | gap | {"value": measured}))
    frame = frame.sort_values("backend", key=lambda names: names != backend, kind="stable")
    return frame.drop_duplicates(["model", *_KEYS]).sort_index()


def _trained(scores: xr.Dataset | None) -> dict[tuple[str, int, int], str]:
    """The run that stands for each choice. Of several learning rates, only a chosen one does."""
    if scores is None:
        return {}
    usable = scores["selected"] & scores["log_likelihood"].notnull().any("seed")
    columns = (scores[key].values[usable.values].tolist() for key in ("run", *_KEYS))
    return {
        labelled(label).gradient_key(M, K): run for run, label, M, K in zip(*columns, strict=True)
    }


def _round_up(value: float) -> float:
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(value / unit) * unit


def forecast_order(rows: pd.DataFrame) -> pd.DataFrame:
    """Direction comes first, since a clean gradient of a loose bound trains a worse model.

    The rows whose cosine ties with the best lead, then those that tie with the best of the rest,
    and so on. Within a tie a tighter bound for θ leads, then K > 1, and then a higher SNR for φ.
    """
    tier = pd.Series(math.nan, rows.index)
    while (left := rows[tier.isna() & rows["cosine_value"].notna()]).size:
        best = left.loc[left["cosine_value"].idxmax()]
        near = left["cosine_value"] >= best["cosine_value"] - COSINE_TIE
        tier[left.index[near | ~(left["cosine_high"] < best["cosine_low"])]] = tier.count()
    choices = [(labelled(label), M, K) for label, M, K in rows[_KEYS].itertuples(index=False)]
    keys = {
        "tier": tier,
        "looseness": [-one.theta_samples(M, K) for one, M, K in choices],
        "single": [one.gradient_key(M, K)[2] == 1 for one, M, K in choices],
        "noise": -rows["phi_value"],
    }
    return rows.loc[pd.DataFrame(keys).sort_values(list(keys)).index]


def _outcome(rows: pd.DataFrame, scores: xr.Dataset | None) -> Outcome | None:
    trained = rows.dropna(subset="run").drop_duplicates("run")
    if scores is None or len(trained) < 2:
        return None
    best = trained.iloc[trained["log_likelihood"].argmax()]
    rivals = [run for run in trained["run"] if run != best["run"]]
    lead = scores["log_likelihood_difference_low"].sel(run=best["run"], baseline=rivals)
    return Outcome(len(trained), best, None if lead.isnull().any() else bool((lead > 0).all()))
