"""What was found, in short sentences. Each says one thing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.estimators import IWAE, format_number
from snrbench.report import frames
from snrbench.report.entries import number, to_error, with_error
from snrbench.report.recommendation import Recommendation
from snrbench.report.tables import slope
from snrbench.report.training_tables import role_distances, score_name
from snrbench.report.words import SYMBOLS, choice_words, listed
from snrbench.stats import laws
from snrbench.stats.tidy import tidy, with_interval

_VERDICTS = {
    laws.AGREES: "That agrees with the theory's {}.",
    laws.DISAGREES: "That disagrees with the theory's {}.",
    laws.EARLY: "The theory's {} has not set in.",
    laws.UNRESOLVED: "That is too uncertain to compare with the theory's {}.",
}
_ROLE_ORDER = {"phi": 0, "theta": 1, "shared": 2}  # the paper's finding is about φ


class Answer(NamedTuple):
    """What a page says first."""

    lead: str
    rest: str = ""
    topic: str = ""  # advice, distance, scores, K or M: which chart shows it
    best: str = ""  # the choice that won, in words
    fit: Any = None  # the row of `frames.law_frame` that it gives


def _continued(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def advised(found: Sequence[Recommendation]) -> Answer:
    first, *others = found
    use, _, why = first.sentence.partition(". ")
    more = "".join(f" Within {one.budget}, use {one.choice}." for one in others)
    return Answer(f"Within {first.budget}, {_continued(use)}.", why + more, "advice", first.choice)


def _fits(snr: xr.Dataset, axis: str) -> dict[str, pd.DataFrame]:
    """Each model's exponents of the SNR, on the first backend where the lead estimator has any."""
    fits = frames.law_frame(snr.isel({frames.OTHER_AXIS[axis]: [0]}), axis)
    fits = fits[fits["quantity"] == "snr"]
    where = fits.loc[fits["estimator"] == frames.lead_estimator(snr), ["model", "backend"]]
    return {
        model: own.sort_values("part", key=lambda parts: parts.map(_ROLE_ORDER), kind="stable")
        for model, own in fits.merge(where.drop_duplicates("model")).groupby("model", sort=False)
    }


def _whose(snr: xr.Dataset, part: str) -> str:
    names = frames.role_names(snr)
    return f"{names[part]} ({SYMBOLS[part]})" if part in names else "the shared parameters"


def _law(snr: xr.Dataset, fit: Any, axis: str) -> Answer:
    subject = f"With {fit.estimator}, the SNR of {_whose(snr, fit.part)}"
    if not np.isfinite(fit.high - fit.low):
        lead = f"{subject} is too uncertain to give its power of {axis}."
        return Answer(lead, "More replicates would help.", axis, fit=fit)
    moves = "falls" if fit.high < 0 else "rises" if fit.low > 0 else "goes"
    lead = f"{subject} {moves} as {axis} to the power {slope(fit.value, fit.high - fit.value)}."
    verdict = "The theory has no prediction for it."
    if np.isfinite(fit.theory):
        verdict = _VERDICTS[fit.verdict].format(number(fit.theory, "+g"))
    return Answer(lead, verdict, axis, fit=fit)


def model_laws(snr: xr.Dataset, axis: str) -> dict[str, tuple[list[Answer], str]]:
    """For each model, the lead estimator's law in each role, and who else gains by a larger K."""
    lead, found = frames.lead_estimator(snr), {}
    for model, fits in _fits(snr, axis).items():
        own = [_law(snr, fit, axis) for fit in fits[fits["estimator"] == lead].itertuples()]
        up = fits["estimator"][(fits["part"] == "phi") & (fits["low"] > 0)]
        others = [label for label in up if label != lead and axis == "K"]
        said = others and f"The SNR of {_whose(snr, 'phi')} rises with K under {listed(others)}."
        found[model] = own, said or ""
    return found


def law_answers(snr: xr.Dataset, axis: str) -> list[Answer]:
    """Those of the first model."""
    return next((own for own, _ in model_laws(snr, axis).values()), [])


def measured(snr: xr.Dataset) -> Answer:
    """A law if one was fitted, and else the SNR in the largest cell."""
    if found := law_answers(snr, "K") or law_answers(snr, "M"):
        first, *_ = found
        on = f" It is measured on the run {first.fit.model}." if first.fit.model else ""
        return first._replace(rest=first.rest + on)
    cells = tidy(with_interval(snr.sel(estimator=[frames.lead_estimator(snr)]), "snr_mean"))
    if ((snr["declined"] != "") | (snr["replicates"] == 0)).all():
        return Answer("There is no SNR to draw: every estimator was declined.")
    if cells[cells["value"] > 0].empty:
        return Answer(
            "There is no SNR to draw: no gradient had a finite mean and a spread above zero."
        )
    cells = cells.merge(cells[["model", "backend", "M", "K"]][:1])
    said = (
        f"{to_error(one.value, one.high - one.value)} for {_whose(snr, one.part)}"
        for one in cells.itertuples()
    )
    return Answer(f"The SNR of {choice_words(cells.iloc[0])} is {listed(said)}.", topic="K")


def run_words(training: xr.Dataset) -> dict[str, str]:
    """Each run's choice, with its learning rate if the runs have several."""
    runs = training[["M"]].reset_coords()[["M"]].to_dataframe()
    runs = runs.assign(**{k: training[k].values for k in ("estimator", "K", "learning_rate")})
    several = runs["learning_rate"].nunique() > 1
    return {
        label: choice_words(row) + f" at a rate of {format_number(row['learning_rate'])}" * several
        for label, row in runs.iterrows()
    }


def ranked_runs(training: xr.Dataset, backend: str) -> pd.Series:
    """Each run's test score, the best first. Validation points choose among learning rates."""
    own = training.sel(backend=backend)
    ranked = own["log_likelihood"].mean("seed").to_series().dropna().sort_values(ascending=False)
    chosen = ranked[own["selected"].to_series()[ranked.index]]
    return chosen if len(chosen) and training.attrs["validation_points"] else ranked


def _scored_backend(training: xr.Dataset) -> str | None:
    scored = training["log_likelihood"].notnull().any(["run", "seed"])
    return next(iter(training["backend"].values[scored.values].tolist()), None)


def best_run(training: xr.Dataset) -> Answer:
    """The run with the best test likelihood, and its lead over the next, on the first backend."""
    if (backend := _scored_backend(training)) is None:
        return Answer("No run has a test score.")
    ranked, words = ranked_runs(training, backend), run_words(training)
    own, name = training.sel(backend=backend, run=ranked.index[0]), score_name(training)
    score = to_error(ranked.iloc[0], float(own["log_likelihood_se"].mean()))
    best, second, *_ = *(words[run] for run in ranked.index), None
    if second is None:
        return Answer(f"Training {best} gave a test {name} of {score} nats.", "", "scores", best)
    pair = own.sel(baseline=ranked.index[1])
    lead, error, high = (float(pair[f"log_likelihood_difference{e}"]) for e in ("", "_se", "_high"))
    seeds = int(pair["paired_seeds"])
    if np.isnan(lead):
        rest = f"It shares no seed with the next, {second}."
    elif np.isnan(high):
        rest = f"It leads {second} by {to_error(lead, error)} nats, with one seed."
    else:
        rest = f"It leads {second} by {with_error(lead, high - lead)} nats over {seeds} seeds"
        if lead <= high - lead:
            ahead = f"The highest test {name} is {score} nats, with {best}."
            text = f"Of {len(ranked)} runs, none trained clearly best."
            return Answer(text, f"{ahead} {rest}, which may be chance.", "scores")
        rest += "."
    text = f"Of {len(ranked)} runs, {best} trained best, to a test {name} of {score} nats."
    return Answer(text, rest, "scores", best)


def nearest_run(training: xr.Dataset) -> Answer | None:
    """For each role, the run that ended nearest the optimum, if that is known."""
    if "distance" not in training or (backend := _scored_backend(training)) is None:
        return None
    by_seed = role_distances(training).sel(backend=backend, drop=True)
    ended, words = by_seed.mean("seed").to_dataframe().dropna(), run_words(training)
    if len(ended) < 2:
        return None
    names = {role: f"{name} ({SYMBOLS[role]})" for role, name in frames.GENERAL_NAMES.items()}
    phi, theta = (words[ended[role].idxmin()] for role in ("phi", "theta"))
    lead = f"For {names['phi']}, {phi} ended nearest the optimum. For {names['theta']}, "
    lead += "it did too." if phi == theta else f"{theta} did."
    said = ("{:.3g} against {:.3g}".format(*ended[role].nsmallest(2)) for role in ("phi", "theta"))
    rest = "Compared with the next run, the distance is {} for φ, and {} for θ.".format(*said)
    if any(len(set(one.idxmin("run").dropna("seed").values)) > 1 for one in by_seed.values()):
        rest += " The seeds don't all agree."
    return Answer(lead, rest, "distance", phi if phi == theta else "")


def swept(answers: Mapping[str, Answer]) -> Answer:
    """From each setting's own answer."""
    fits = {setting: one.fit for setting, one in answers.items() if one.fit is not None}
    if fits:
        settings = list(fits)
        ends = {setting: fits[setting] for setting in (settings[0], settings[-1])}
        said = (f"{slope(f.value, f.high - f.value)} at {setting}" for setting, f in ends.items())
        fit, axis = fits[settings[0]], answers[settings[0]].topic
        lead = (
            f"With {fit.estimator}, the SNR of {SYMBOLS[fit.part]} goes as {axis} to the "
            f"power {listed(said)}."
        )
        if np.isnan(fit.theory):
            return Answer(lead, topic=axis)
        agreeing = [setting for setting, one in fits.items() if one.verdict == laws.AGREES]
        where = (
            "every setting" if len(agreeing) == len(fits) else listed(agreeing or ["no setting"])
        )
        return Answer(lead, f"That agrees with the theory's {number(fit.theory, '+g')} at {where}.")
    winners = list(dict.fromkeys(one.best for one in answers.values() if one.best))
    if len(winners) > 1:
        return Answer(f"The best choice depends on the setting: {listed(winners, 3)}.")
    if winners and all(one.best for one in answers.values()):
        return Answer(f"At every setting, {winners[0]} did best.")
    setting, first = next(iter(answers.items()))
    return Answer(f"At {setting}, {_continued(first.lead)}")


def leader(answers: Mapping[str, Answer]) -> str:
    """The experiment that the index leads with."""
    order = ["advice", "K", "M", "scores", "distance", ""]
    return min(answers, key=lambda name: order.index(answers[name].topic))


def overall(answers: Mapping[str, Answer], found: Sequence[Answer]) -> Answer:
    """What the index says of all the experiments. `found` has all their `law_answers` for K."""
    first = answers[name := leader(answers)]
    if len(answers) == 1:
        return first
    tested = [one.fit for one in found if (one.fit.estimator, one.fit.part) == (IWAE.label, "phi")]
    agreeing, rest = sum(fit.verdict == laws.AGREES for fit in tested), first.rest
    if len(tested) > 1:
        rest = (
            "By the theory, iwae's SNR for φ falls as K to the power −0.5. "
            f"That agrees with {agreeing} of the {len(tested)} experiments that measure it."
        )
    return Answer(f"On {name}, {_continued(first.lead)}", rest)
