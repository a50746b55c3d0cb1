"""An experiment's first screen: its answer, the chart that shows it, and whether to trust it."""

from typing import Any

from snrbench.data.sources import NONE
from snrbench.measurement.crosscheck.compare import disagreements
from snrbench.report import findings, gaps, snr_sections, training_sections, trust
from snrbench.report.about import described
from snrbench.report.evaluation_text import headline
from snrbench.report.findings import Answer
from snrbench.report.looks import looks_of
from snrbench.report.menus import Chart
from snrbench.report.recommendation import recommendations
from snrbench.report.results import Results
from snrbench.report.standings import standings_chart

_STATES = ["failed", "running", "waiting"]


def _notes(results: Results) -> list[str]:
    stored = (one.attrs.get("model_notes", "") for one in results.datasets.values())
    notes = [line for text in stored for line in text.splitlines()]
    data = results.experiment.get("data", {})
    if data.get("test") == 0 or data.get("name") == NONE:
        notes.append("No points are held out, so each test score is of the data that it trains on.")
    if results.snr is not None:
        notes += gaps.fitted(results.snr)
    elif {"snr", "training"} <= set(results.datasets) and not results.unfinished:
        notes.append("There is no SNR to draw: each run to be measured diverged or was declined.")
    return list(dict.fromkeys(notes))


def _answer(results: Results) -> Answer:
    """The most useful thing that the experiment found: advice, then a comparison, then a law."""
    snr, training = results.snr, results.datasets.get("training")
    if "advice" in results.datasets:
        return findings.advised(recommendations(results.datasets["advice"]))
    if training is not None:
        found = findings.nearest_run(training) or findings.best_run(training)
        if snr is None or (training.sizes["run"] > 1 and found.topic):
            return found
    if "evaluation" in results.datasets:
        return Answer(*headline(results.datasets["evaluation"]))
    if snr is not None:
        return findings.measured(snr)
    if results.unfinished:
        return Answer("There is no result yet.")
    if "snr" in results.datasets:
        return Answer("There is no SNR to draw: every estimator was declined.")
    return Answer("This experiment has no snr, train or evaluate section, so nothing was measured.")


def _gain_chart(results: Results) -> Chart | None:
    first, *_ = recommendations(results.datasets["advice"])
    title, x_title = (
        f"The trial's finalists within {first.budget}",
        f"gain over {first.baseline}, nats",
    )
    gains = first.gains.assign(backend=results.datasets["advice"].attrs["backend"])
    return standings_chart(gains, looks_of(results.estimators), title, x_title)


def first_chart(results: Results, topic: str) -> tuple[str, Chart | None]:
    """The chart that shows an answer, and the name of its files."""
    looks, snr = looks_of(results.estimators), results.snr
    if topic == "advice":
        return "gains", _gain_chart(results)
    if topic == "paper" and snr is not None:
        theirs = [one for one in ("iwae", "vae") if one in snr["estimator"]]
        return "paper", snr_sections.snr_chart(snr.sel(estimator=theirs), looks, "K")
    if topic in ("K", "M") and snr is not None:
        return f"snr_{topic}", snr_sections.snr_chart(snr, looks, topic)
    if (training := results.datasets.get("training")) is None:
        return "", None
    if topic == "distance":
        return "distance", training_sections.distance_chart(training, looks)
    if (chart := training_sections.score_chart(training, looks)) is not None:
        return "standings", chart
    return "curves", training_sections.bound_chart(training, looks)


def summary(results: Results) -> dict[str, Any]:
    """What every page that has the experiment says of it."""
    answer, compared = _answer(results), results.datasets.get("crosscheck")
    return {
        "name": results.name,
        "kinds": list(results.datasets),
        "model": results.experiment["model"]["name"],
        "about": described(results.experiment["model"], results.experiment.get("data")),
        "answer": answer,
        "checks": trust.checks(results, answer),
        "notes": _notes(results),
        "unfinished": sorted(results.unfinished, key=lambda job: _STATES.index(job[1])),
        "disagreements": [] if compared is None else disagreements(compared),
    }
