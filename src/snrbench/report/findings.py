"""What an experiment found, in a few sentences."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.crosscheck import AGREE, DISAGREE
from snrbench.report import frames
from snrbench.report.entries import number
from snrbench.report.tables import slope
from snrbench.stats.laws import NO_THEORY


def _power(fit: Any) -> str:
    theory = "" if fit.verdict == NO_THEORY or np.isnan(fit.theory) else number(fit.theory, "+g")
    verdict = f"theory {theory}: {fit.verdict}" if theory else fit.verdict
    return f"{slope(fit.value, fit.high - fit.value)} ({verdict})"


def _fits(snr: xr.Dataset, axis: str) -> pd.DataFrame:
    other = frames.OTHER_AXIS[axis]
    fits = frames.law_frame(snr.isel({other: [0]}), axis)
    return fits[fits["quantity"] == "snr"].assign(
        axis=axis, at=f"{other} = {snr[other].values[0]:,}"
    )


def laws(snr: xr.Dataset) -> list[str]:
    """The lead estimator's exponents, and the others' for φ, on the first model and backend."""
    lead, fits = frames.lead_estimator(snr), pd.concat(_fits(snr, axis) for axis in "KM")
    if not (fits["estimator"] == lead).any():
        return []
    model, backend = fits.loc[fits["estimator"] == lead, ["model", "backend"]].iloc[0]
    fits = fits[(fits["model"] == model) & (fits["backend"] == backend)]
    lines = []
    for (axis, at), own in fits[fits["estimator"] == lead].groupby(["axis", "at"]):
        powers = " and ".join(f"{_power(f)} for {frames.SYMBOLS[f.part]}" for f in own.itertuples())
        fitted = f"{axis} = {own['first'].min():,.0f} to {own['last'].max():,.0f} at {at}"
        lines.append(f"The SNR of {lead} goes as {axis} to the power {powers}, from {fitted}.")
    lines[0] += f" It is measured on {backend}{', with ' * bool(model)}{model}."
    rest = fits[(fits["estimator"] != lead) & (fits["part"] == "phi") & (fits["axis"] == "K")]
    powers = ", ".join(
        f"{f.estimator} {slope(f.value, f.high - f.value)}" for f in rest.itertuples()
    )
    if powers:
        lines[0] += f" The other estimators' powers of K for φ: {powers}."
    return lines


def training(scores: xr.Dataset) -> list[str]:
    """The run with the best test likelihood, and its lead over the next, on the first backend."""
    means = scores["log_likelihood"].mean("seed")
    backends = means["backend"].values[means.notnull().any("run").values].tolist()
    if not backends:
        return ["No run has a test score."]
    own = scores.sel(backend=backends[0])
    ranked = means.sel(backend=backends[0]).to_series().dropna().sort_values(ascending=False)
    # Of several learning rates, the validation points have the choice.
    chosen = ranked[own["selected"].to_series()[ranked.index]]
    ranked = chosen if len(chosen) and scores.attrs["validation_points"] else ranked
    best, error = ranked.index[0], float(own["log_likelihood_se"].sel(run=ranked.index[0]).mean())
    text = f"has a test log p(x) of {number(ranked.iloc[0], '.2f')}"
    text += f" (standard error {error:.2f})" if np.isfinite(error) else ""
    text += f", on {backends[0]}"
    if len(ranked) == 1:
        return [f"{best} {text}."]
    pair = own.sel(run=best, baseline=ranked.index[1])
    lead, error, low, high = (
        float(pair[f"log_likelihood_difference{end}"]) for end in ("", "_se", "_low", "_high")
    )
    text = f"The best of {len(ranked)} runs, {best}, {text}"
    if np.isnan(lead):
        return [f"{text}. It shares no seed with the next, {ranked.index[1]}."]
    text += f". Its lead over the next, {ranked.index[1]}, is {number(lead, '.2g')} nats"
    if np.isnan(low):
        spread = f" (standard error {error:.2g} over the test points)" if error > 0 else ""
        return [f"{text}{spread}, though one seed can't show that it is real."]
    interval = f"{number(low, '.2g')} to {number(high, '.2g')}"
    return [f"{text} ({interval}, over {int(pair['paired_seeds'])} seeds)."]


def agreement(crosscheck: xr.Dataset) -> str:
    verdicts = crosscheck["verdict"]
    if (verdicts == DISAGREE).any():
        return "The backends disagree."
    agreed = verdicts.sel(check="gradient") == AGREE
    if not agreed.any():
        return "The cross-check of the backends is inconclusive: the gradients overflow on both."
    error = float(crosscheck["gradient_error"].where(agreed).max())
    return f"The backends agree: on the same noise, their gradients are within {error:.1e}."
