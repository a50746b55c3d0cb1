"""The pages: which charts and tables each has. The templates hold the words."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import vl_convert
import xarray as xr
from altair.utils.schemapi import debug_mode
from jinja2 import Environment, PackageLoader, StrictUndefined

from snrbench import crosscheck
from snrbench.advice.ranking import rank_choices
from snrbench.core.memory import named_limit
from snrbench.crosscheck.compare import disagreements
from snrbench.data.sources import NONE
from snrbench.report import (
    charts,
    findings,
    frames,
    gaps,
    published,
    ranking,
    snr_sections,
    tables,
    training_sections,
)
from snrbench.report.as_read import as_read
from snrbench.report.citations import PAPERS, bibtex, cited
from snrbench.report.engine import engine_runs
from snrbench.report.exports import Exports, as_csv
from snrbench.report.looks import looks_of
from snrbench.report.recommendation import recommendations
from snrbench.store.files import write_text

CONFIG = "config.yaml"
_STATES = ["failed", "running", "waiting"]


class Results(NamedTuple):
    """All that there is of one experiment."""

    name: str
    experiment: Mapping[str, Any]  # its section of the config
    backends: Sequence[str]
    config: str  # the YAML that makes its page again
    datasets: Mapping[str, xr.Dataset]  # by kind: snr, cost, training, advice or crosscheck
    unfinished: Sequence[tuple[str, str, str]] = ()  # what each job is, its state and its log

    @property
    def snr(self) -> xr.Dataset | None:
        """snr.nc, unless nothing was measured, as when every run diverged."""
        snr = self.datasets.get("snr")
        return snr if snr is not None and snr["replicates"].any() else None

    @property
    def estimators(self) -> list[str]:
        found = [
            self.datasets[kind] for kind in ("snr", "training", "advice") if kind in self.datasets
        ]
        return [label for one in found for label in one["estimator"].values.tolist() if label]


class Page(NamedTuple):
    html: str
    exports: Exports  # for the folder with the page's name


def _vega() -> str:
    """Vega's script, which a page inlines to open offline. It takes seconds, so it is cached."""
    kept = Path("results", f".vega-{metadata.version('vl-convert-python')}.js")
    if not kept.exists():
        if not engine_runs():
            return ""
        write_text(vl_convert.javascript_bundle(), kept)  # type: ignore[call-arg]
    return kept.read_text(encoding="utf-8")


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("snrbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(probe=crosscheck, CONFIG=CONFIG, papers=PAPERS)
    templates.filters.update(bibtex=bibtex, csv=as_csv)
    return templates


def _render(template: str, **values: Any) -> Page:
    exports = Exports()
    values |= {"vega": _vega(), "limit": "" if engine_runs() else named_limit()}
    html = _templates().get_template(f"{template}.html").render(values, exports=exports)
    return Page(html, exports)


def _notes(results: Results) -> list[str]:
    stored = (one.attrs.get("model_notes", "") for one in results.datasets.values())
    notes = [line for text in stored for line in text.splitlines()]
    data = results.experiment.get("data", {})
    if data.get("test") == 0 or data.get("name") == NONE:
        notes.append("No points are held out, so each test score is of the data that it trains on.")
    return list(dict.fromkeys(notes))


def _summary(results: Results) -> dict[str, Any]:
    """What every page that has the experiment says of it."""
    name, experiment, backends, _, datasets, unfinished = results
    snr, compared, lines = results.snr, datasets.get("crosscheck"), []
    if snr is not None:
        lines += findings.laws(snr)
    if "training" in datasets:
        lines += findings.training(datasets["training"])
    return {
        "name": name,
        "kinds": list(datasets),
        "model": experiment["model"]["name"],
        "notes": _notes(results),
        "stand_in": published.stand_in(experiment),
        "unfinished": sorted(unfinished, key=lambda job: _STATES.index(job[1])),
        "measured": snr is not None,
        "cautions": None if snr is None else snr_sections.cautions(snr),
        "diverged": training_sections.diverged(datasets["training"])
        if "training" in datasets
        else 0,
        "trial": datasets["advice"].attrs | {"budgets": recommendations(datasets["advice"])}
        if "advice" in datasets
        else None,
        "findings": lines,
        "backends": backends,
        "agreement": None if compared is None else findings.agreement(compared),
        "disagreements": [] if compared is None else disagreements(compared),
    }


def _forecast(results: Results, snr: xr.Dataset) -> dict[str, Any]:
    cost, training = map(results.datasets.get, ("cost", "training"))
    rankings = rank_choices(snr, cost, training, results.experiment.get("advice", {}))
    return ranking.section(rankings) | ({} if cost is None else cost.attrs)


# Altair would check each part of a chart against its schema. The tests draw them all instead.
@debug_mode(False)
def experiment_page(results: Results) -> Page:
    sections, datasets, snr = _summary(results), results.datasets, results.snr
    looks = looks_of(results.estimators)
    if snr is not None:
        layers = frames.layer_frame(snr)
        sections["forecast"] = _forecast(results, snr)
        sections["snr"] = snr_sections.headline(snr, looks, snr_sections.axes(snr))
        sections["snr"] |= snr_sections.details(snr, looks, layers)
        if "epoch" in snr.dims:
            sections["checkpoints"] = training_sections.checkpoints(snr, looks, layers)
    if "training" in datasets:
        sections["training"] = training_sections.headline(datasets["training"])
        sections["training"] |= training_sections.details(datasets["training"], looks)
    if "crosscheck" in datasets:
        compared = datasets["crosscheck"]
        sections["crosscheck"] = compared.attrs | {"table": tables.crosscheck_table(compared)}
    return _render(
        "experiment",
        name=results.name,
        experiment=sections,
        summaries=[sections],
        as_read=as_read(results.name, results.experiment.get("data", {})),
        provenance=tables.provenance_table(datasets),
        cited=cited(results.estimators),
        nans=gaps.nan_table(datasets),
        config=results.config,
    )


@debug_mode(False)
def sweep_page(name: str, config: str, members: Iterable[tuple[str, Results]]) -> Page:
    """`members` gives each experiment's swept values, and its results."""
    summaries, scores, leading, fits, labels = [], {}, {}, [], set()
    parts: dict[str, list[pd.DataFrame]] = {}
    for setting, results in members:
        summaries.append(_summary(results) | {"setting": setting})
        labels.update(results.estimators)
        if (snr := results.snr) is not None:
            lead = frames.lead_estimator(snr)
            for axis in snr_sections.axes(snr):
                parts.setdefault(axis, []).append(
                    frames.snr_frame(snr, axis).assign(setting=setting)
                )
            leading[setting] = snr_sections.leading_from(parts["K"][-1])
            own = snr.sel(estimator=[lead]).isel(M=0)
            fits.append(frames.law_frame(own, "K").assign(setting=setting))
        if "training" in results.datasets:
            scores[setting] = training_sections.headline(results.datasets["training"])
    drawn = {
        axis: charts.by_role(pd.concat(rows), {}, axis, charts.SNR_TITLE, lead)
        for axis, rows in parts.items()
    }
    return _render(
        "sweep",
        name=name,
        summaries=summaries,
        charts=drawn,
        leading=leading,
        laws=tables.law_tables(pd.concat(fits)) if fits else {},
        scores=scores,
        cited=cited(labels),
        config=config,
    )


@debug_mode(False)
def index_page(experiments: Iterable[Results], sweeps: Mapping[str, Collection[str]]) -> str:
    """The index repeats each experiment's first chart, and links to that page's files of it."""
    swept = {member for members in sweeps.values() for member in members}
    summaries = []
    for results in experiments:
        summaries.append(_summary(results) | {"swept": results.name in swept})
        if (snr := results.snr) is not None and results.name not in swept:
            summaries[-1]["forecast"] = _forecast(results, snr)
            summaries[-1]["snr"] = snr_sections.headline(snr, looks_of(results.estimators), ["K"])
    return _render("index", name="index", summaries=summaries, sweeps=sweeps).html
