"""What was found, in short sentences. Each says one thing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.estimators import IWAE, format_number
from snrbench.report import frames
from snrbench.report.doubts import COLLAPSED, flags, warned
from snrbench.report.entries import number, to_error, with_error
from snrbench.report.recommendation import Recommendation
from snrbench.report.tables import slope
from snrbench.report.training_charts import own_gradients
from snrbench.report.training_tables import role_distances, score_name
from snrbench.report.words import SYMBOLS, choice_words, listed
from snrbench.stats import laws
from snrbench.stats.paired import beats
from snrbench.stats.tidy import tidy, with_interval

_VERDICTS = {
    laws.AGREES: "That agrees with the theory's {}.",
    laws.DISAGREES: "That disagrees with the theory's {}.",
    laws.EARLY: "The theory's {} has not set in.",
    laws.UNRESOLVED: "That is too uncertain to compare with the theory's {}.",
}
_PAPERS = [(IWAE.label, "phi"), (IWAE.label, "theta")]
_ROLE_ORDER = {"phi": 0, "theta": 1, "shared": 2}  # the paper's finding is about φ


class Answer(NamedTuple):
    """What a page says first."""

    lead: str
    rest: str = ""
    topic: str = ""  # paper, advice, distance, scores, K or M: which chart shows it
    best: str = ""  # the choice that won, in words
    fit: Any = None  # the row of `frames.law_frame` that it gives


def _continued(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def advised(found: Sequence[Recommendation]) -> Answer:
    first, *others = found
    use, _, why = first.sentence.partition(". ")
    more = "".join(f" Within {one.budget}, use {one.choice}." for one in others)
    return Answer(f"Within {first.budget}, {_continued(use)}.", why + more, "advice", first.choice)


def _fits(snr: xr.Dataset, axis: str) -> pd.DataFrame:
    """The exponents of the SNR, on each model and backend where the lead estimator has any."""
    fits = frames.law_frame(snr.isel({frames.OTHER_AXIS[axis]: [0]}), axis)
    fits = (
        fits[fits["quantity"] == "snr"]
        .assign(warning=fits.get("warning", ""))
        .fillna({"warning": ""})
    )
    where = fits.loc[fits["estimator"] == frames.lead_estimator(snr), ["model", "backend"]]
    fits = fits.merge(where.drop_duplicates())
    return fits.sort_values("part", key=lambda parts: parts.map(_ROLE_ORDER), kind="stable")


def _unsound(warning: str) -> str:
    return "the weights collapse" if COLLAPSED in warning else "the weights are heavy-tailed"


def _power(fit: Any) -> str:
    return slope(fit.value, fit.high - fit.value)


def _whose(snr: xr.Dataset, part: str) -> str:
    names = frames.role_names(snr)
    return f"{names[part]} ({SYMBOLS[part]})" if part in names else "the shared parameters"


def _law(snr: xr.Dataset, fit: Any, axis: str) -> Answer:
    subject = f"With {fit.estimator}, the SNR of {_whose(snr, fit.part)}"
    if fit.warning:
        lead = f"{subject} has no power of {axis} to quote: {_unsound(fit.warning)}."
        return Answer(lead, "The theory doesn't apply there.", axis, fit=fit)
    if not np.isfinite(fit.high - fit.low):
        lead = f"{subject} is too uncertain to give its power of {axis}."
        return Answer(lead, "More replicates would help.", axis, fit=fit)
    moves = "falls" if fit.high < 0 else "rises" if fit.low > 0 else "goes"
    lead = f"{subject} {moves} as {axis} to the power {_power(fit)}."
    verdict = "The theory has no prediction for it."
    if np.isfinite(fit.theory):
        verdict = _VERDICTS[fit.verdict].format(number(fit.theory, "+g"))
    return Answer(lead, verdict, axis, fit=fit)


def model_laws(snr: xr.Dataset, axis: str) -> dict[str, dict[str, tuple[list[Answer], str]]]:
    """By model and backend: the lead estimator's law in each role, and who else gains by K."""
    lead, found = frames.lead_estimator(snr), dict[str, Any]()
    for (model, backend), fits in _fits(snr, axis).groupby(["model", "backend"], sort=False):
        own = [_law(snr, fit, axis) for fit in fits[fits["estimator"] == lead].itertuples()]
        up = fits["estimator"][
            (fits["part"] == "phi") & (fits["low"] > 0) & (fits["warning"] == "")
        ]
        others = [label for label in up if label != lead and axis == "K"]
        said = others and f"The SNR of {_whose(snr, 'phi')} rises with K under {listed(others)}."
        found.setdefault(model, {})[backend] = own, said or ""
    return found


def _paper(snr: xr.Dataset, by_backend: list[list[Answer]]) -> Answer | None:
    """Rainforth et al.'s finding, if every backend shows it in both roles."""
    fits = [one.fit for own in by_backend for one in own]
    shown = all(one.verdict == laws.AGREES and not one.warning for one in fits)
    if not shown or [(one.estimator, one.part) for one in fits[:2]] != _PAPERS:
        return None
    phi, theta, *_ = fits
    rest = (
        f"With iwae, the SNR goes as K to the power {_power(theta)} for {_whose(snr, 'theta')}, "
        f"and {_power(phi)} for {_whose(snr, 'phi')}. The theory has +0.5 and −0.5."
    )
    cells = frames.snr_frame(snr.sel(estimator=[IWAE.label]), "K")
    if "exact" in cells and len(cells := cells.dropna(subset=["exact", "low"])):
        held = cells["exact"].between(cells["low"], cells["high"]).sum()
        both = ", on both backends" * (len(by_backend) > 1)
        rest += f" The exact SNR is within {held} of {len(cells)} intervals{both}."
    return Answer("More importance samples help θ and starve φ.", rest, "paper", fit=phi)


def measured(snr: xr.Dataset) -> Answer:
    """A law if one was fitted, and else the SNR in the largest cell."""
    for axis in "KM":
        for of_model in [*model_laws(snr, axis).values()][:1]:
            by_backend = [own for own, _ in of_model.values()]
            first = (axis == "K" and _paper(snr, by_backend)) or by_backend[0][0]
            on = f" It is measured on the run {first.fit.model}." if first.fit.model else ""
            return first._replace(rest=first.rest + on)
    own = snr.sel(estimator=[frames.lead_estimator(snr)])
    cells = tidy(warned(with_interval(own, "snr_mean"), flags(own)))
    if ((snr["declined"] != "") | (snr["replicates"] == 0)).all():
        return Answer("There is no SNR to draw: every estimator was declined.")
    if cells[cells["value"] > 0].empty:
        return Answer(
            "There is no SNR to draw: no gradient had a finite mean and a spread above zero."
        )
    cells = cells.merge(cells[["model", "backend", "M", "K"]][:1])
    if warning := cells.iloc[0].get("warning"):
        lead = f"There is no SNR of {choice_words(cells.iloc[0])} to quote: {_unsound(warning)}."
        return Answer(lead, topic="K")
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
    scores = training["log_likelihood"].sel(backend=backend).transpose("run", "seed")
    first, *others = scores.sel(run=ranked.index).values
    runs = f"Of the train section's {len(ranked)} runs"
    if len(ranked) < scores.notnull().any("seed").sum():
        runs += " at their best rates"
    on = f", on {backend}" * (training.sizes["backend"] > 1)
    rest = f"On the test points{on}, {best} has the highest {name}: {score} nats."
    pair = own.sel(baseline=ranked.index[1])
    lead, high = (float(pair[f"log_likelihood_difference{end}"]) for end in ("", "_high"))
    if (seeds := int(pair["paired_seeds"])) < 2:
        rest += " That takes two seeds to trust."
    else:
        rest += f" It leads {second} by {with_error(lead, high - lead)} over {seeds} seeds."
    if np.isnan(first).any():
        rest += " But some of its seeds have no score."
    elif all(beats(first, other) for other in others):
        return Answer(f"{runs}, {best} trained best.", rest.replace(best, "it", 1), "scores", best)
    return Answer(f"{runs}, none trained clearly best.", rest, "scores")


def encoders(snr: xr.Dataset, layers: pd.DataFrame) -> str:
    """How the runs' own gradients for φ compare at their last epoch. Empty for a single run."""
    rows = own_gradients(layers, snr)
    rows = rows[(rows["role"] == "phi") & (rows["layer"] == frames.WHOLE) & (rows["low"] > 0)]
    rows = rows.merge(rows[["epoch", "seed", "backend", "batch"]][:1])
    if len(rows := rows[rows["warning"] == ""] if "warning" in rows else rows) < 2:
        return ""
    said = [
        f"{with_error(row.value, row.high - row.value)} for {row.estimator} ({row.setting})"
        for row in rows.sort_values("value").iloc[[0, -1]].itertuples()
    ]
    return (
        f"At epoch {rows['epoch'].iloc[0]:,}, among the runs whose weights are sound, the SNR of "
        f"{_whose(snr, 'phi')} goes from {said[0]} to {said[1]}."
    )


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
    split = any(len(set(one.idxmin("run").dropna("seed").values)) > 1 for one in by_seed.values())
    if doubt := "with one seed" if by_seed.sizes["seed"] == 1 else "on average" * split:
        lead = f"{doubt.capitalize()}: {_continued(lead)}"
    rest += " The seeds don't all agree." * split
    return Answer(lead, rest, "distance", phi if phi == theta and not doubt else "")


def swept(answers: Mapping[str, Answer]) -> Answer:
    """From each setting's own answer."""
    if fits := {setting: one.fit for setting, one in answers.items() if one.fit is not None}:
        return _swept_law(fits, "M" if answers[next(iter(fits))].topic == "M" else "K")
    winners = list(dict.fromkeys(one.best for one in answers.values() if one.best))
    if len(winners) > 1:
        return Answer(f"The best choice depends on the setting: {listed(winners, 3)}.")
    if winners and all(one.best for one in answers.values()):
        return Answer(f"At every setting, {winners[0]} did best.")
    setting, first = next(iter(answers.items()))
    return Answer(f"At {setting}, {_continued(first.lead)}", first.rest)


def _swept_law(fits: Mapping[str, Any], axis: str) -> Answer:
    fit, said = next(iter(fits.values())), []
    rough = [k for k, one in fits.items() if one.verdict == laws.UNRESOLVED and not one.warning]
    sound = {k: one for k, one in fits.items() if not (one.warning or k in rough)}
    if ends := dict.fromkeys([*sound][:1] + [*sound][-1:]):
        powers = listed(f"{_power(sound[one])} at {one}" for one in ends)
        subject = f"With {fit.estimator}, the SNR of {SYMBOLS[fit.part]}"
        said.append(f"{subject} goes as {axis} to the power {powers}.")
    reasons = {k: _unsound(one.warning) for k, one in fits.items() if one.warning}
    reasons |= dict.fromkeys(rough, "the measurement is too rough")
    for reason in dict.fromkeys(reasons.values()):
        where = listed((k for k in reasons if reasons[k] == reason), 3)
        said.append(f"At {where}, {reason}, so there is no power to quote.")
    agreeing = [k for k, one in sound.items() if one.verdict == laws.AGREES]
    failing = [k for k in fits if k not in agreeing + rough]
    if np.isnan(fit.theory) or not (agreeing or failing):
        return Answer(said[0], " ".join(said[1:]), axis)
    verdicts = {"holds at": agreeing, "doesn't hold at": failing}
    found = ", but ".join(f"{verb} {listed(where, 3)}" for verb, where in verdicts.items() if where)
    return Answer(
        f"The theory's power of {number(fit.theory, '+g')} {found}.", " ".join(said), axis
    )


def leader(answers: Mapping[str, Answer]) -> str:
    """The experiment that the index leads with: the paper's finding, or the first with a chart."""
    return min(answers, key=lambda name: (answers[name].topic != "paper", not answers[name].topic))
