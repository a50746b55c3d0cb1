"""Whether a page's answer can be trusted: what was checked, and what to take care with."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from snrbench.compare.trial.dataset import DENSITY_COUNTS
from snrbench.measurement.crosscheck import AGREE, DISAGREE
from snrbench.report.doubts import doubts
from snrbench.report.findings import Answer
from snrbench.report.published import stand_in
from snrbench.report.recommendation import AT_AN_EDGE, recommendations
from snrbench.report.results import Results
from snrbench.report.training_tables import score_name
from snrbench.report.words import counted
from snrbench.training.evaluation import COLLAPSED_KL, TOLERANCE

# The worst first. Each is also the class of a box on the page.
BAD, CAUTION, GOOD, PLAIN = LEVELS = "disagree", "caution", "agree", "plain"
HEADINGS = {BAD: "Don't rely on this", CAUTION: "Take care", GOOD: "Checked", PLAIN: "No warnings"}


class Check(NamedTuple):
    level: str
    name: str  # a word or two, for the index
    sentence: str
    anchor: str = ""  # of the section that has more


def worst(checks: Iterable[Check]) -> str:
    return min((check.level for check in checks), key=LEVELS.index, default=PLAIN)


def _agreement(crosscheck: xr.Dataset | None, backends: Sequence[str]) -> Check:
    if crosscheck is None:
        alone = f"It ran on {backends[0]} alone, so it has no cross-check."
        said = "The backends are not cross-checked yet." if len(backends) > 1 else alone
        return Check(PLAIN, "not cross-checked", said)
    verdicts = crosscheck["verdict"]
    if (verdicts == DISAGREE).any():
        return Check(BAD, "the backends disagree", "The backends disagree.", "crosscheck")
    if not (verdicts.sel(check="gradient") == AGREE).any():
        said = "The cross-check is inconclusive: the gradients overflow on both backends."
        return Check(CAUTION, "cross-check inconclusive", said, "crosscheck")
    return Check(GOOD, "the backends agree", "The backends agree.", "crosscheck")


def density_cautions(dataset: xr.Dataset) -> list[str]:
    """Whether the runs of training.nc or advice.nc met rows that the model gives no density."""
    if "outcome" in dataset:
        skipping, unscored = (int(dataset.attrs.get(name, 0)) for name in DENSITY_COUNTS)
    else:
        trained = dataset["diverged_step"] == 0
        held_out = dataset[["log_likelihood", "validation_log_likelihood"]].to_array()
        skipping = int((trained & (dataset["short_groups"] > 0)).sum())
        unscored = int((held_out == -np.inf).any("variable").sum())
    said = {
        "training rows no density at samples of q, and training left them out": skipping,
        "held-out rows no density, so their log p(x) is −∞": unscored,
    }
    return [
        f"In {counted(count, 'run')}, the model gave some {what}."
        for what, count in said.items()
        if count
    ]


def _cautions(results: Results, answer: Answer) -> Iterator[tuple[str, str, str]]:
    if results.unfinished:
        yield "partial", "Some jobs have not finished.", ""
    if name := stand_in(results.experiment):
        said = f"These files are not the published {name}: they hold another number of images."
        yield "not the published data", said, ""
    for kind in ("advice", "training"):
        for said in density_cautions(results.datasets[kind]) if kind in results.datasets else ():
            yield "rows with no density", said, kind
    if "advice" in results.datasets:
        cautions = (
            said for one in recommendations(results.datasets["advice"]) for said in one.cautions
        )
        yield from (("not resolved", one, "advice") for one in cautions if AT_AN_EDGE not in one)
    if (training := results.datasets.get("training")) is not None:
        if count := int((training["diverged_step"] > 0).sum()):
            said = f"{counted(count, 'run')} diverged, which every mean leaves out."
            yield "diverged", said, "training"
        tolerance = results.experiment.get("evaluate", {}).get("tolerance", TOLERANCE)
        if count := int((training.get("shortfall", xr.DataArray(0)) > tolerance).sum()):
            said = (
                f"In {counted(count, 'run')}, {score_name(training)} is not settled: it may be "
                f"over {tolerance:g} nats below log p(x). snrbench evaluate goes further."
            )
            yield "not settled", said, "training"
        if "kl" in training and (count := int((training["kl"] < COLLAPSED_KL).all("unit").sum())):
            yield "collapsed", f"In {counted(count, 'run')}, the latents have collapsed.", "latents"
        compares = answer.topic in ("scores", "distance") and training.sizes["run"] > 1
        if compares and training.sizes["seed"] == 1:
            yield "one seed", "One seed can't show that a lead is real.", "pairs"
    if (found := results.datasets.get("evaluation")) is not None:
        if not found["converged"]:
            yield "not settled", "log p(x) is not settled.", "evaluation"
        if "kl" in found and (found["kl"] < COLLAPSED_KL).all():
            yield "collapsed", "The latents have collapsed.", "evaluation"
    if (snr := results.snr) is not None:
        for doubt in (each := doubts(snr)):
            ending = " So those SNRs are in doubt." * (doubt is each[-1])
            yield doubt.kind, doubt.sentence + ending, "weights"
        if snr["short_groups"].any():
            yield "groups left out", "Some groups had too few finite weights to be used.", "gaps"


def checks(results: Results, answer: Answer) -> list[Check]:
    found = [Check(CAUTION, *caution) for caution in _cautions(results, answer)]
    found.append(_agreement(results.datasets.get("crosscheck"), results.backends))
    return sorted(found, key=lambda check: LEVELS.index(check.level))
