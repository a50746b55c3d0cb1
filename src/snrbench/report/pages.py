"""The pages: which charts and tables each has. The templates hold the words."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import vl_convert
from altair.utils.schemapi import debug_mode
from jinja2 import Environment, PackageLoader, StrictUndefined

from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.memory import named_limit
from snrbench.measurement import crosscheck
from snrbench.report import (
    charts,
    choice_table,
    doubts,
    findings,
    frames,
    gaps,
    snr_sections,
    tables,
    training_sections,
    trust,
)
from snrbench.report.as_read import as_read
from snrbench.report.citations import PAPERS, bibtex, cited
from snrbench.report.engine import engine_runs
from snrbench.report.evaluation_text import details, headline
from snrbench.report.exports import Exports, as_csv
from snrbench.report.looks import looks_of
from snrbench.report.recommendation import recommendations
from snrbench.report.results import Results
from snrbench.report.summary import first_chart, summary
from snrbench.report.training_tables import unit_table
from snrbench.stats import laws
from snrbench.store.files import write_text

CONFIG = "config.yaml"
_MOST_DRAWN = 4  # experiments that have their charts on the index
_HEADING = re.compile(r'<h2 id="([^"]+)">(.*?)</h2>')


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
    templates.globals.update(meanings={name: one.meaning for name, one in BUILT_IN.items()})
    templates.globals.update(trust=trust, rules=laws)
    templates.filters.update(bibtex=bibtex, csv=as_csv, headings=_HEADING.findall)
    templates.filters.update(extract=lambda key, found: found[key])
    return templates


def render(template: str, **values: Any) -> Page:
    exports = Exports()
    values |= {"vega": _vega(), "limit": "" if engine_runs() else named_limit()}
    html = _templates().get_template(f"{template}.html").render(values, exports=exports)
    return Page(html, exports)


# Altair would check each part of a chart against its schema. The tests draw them all instead.
@debug_mode(False)
def experiment_page(results: Results, sweep: str | None = None) -> Page:
    sections, datasets, snr = summary(results), results.datasets, results.snr
    looks = looks_of(results.estimators)
    if "advice" in datasets:
        budgets = recommendations(datasets["advice"])
        sections["trial"] = datasets["advice"].attrs | {"budgets": budgets}
    if snr is not None:
        layers, shown = frames.layer_frame(snr), snr_sections.axes(snr)
        sections["choices"] = choice_table.section(results, snr)
        sections["snr"] = snr_sections.headline(snr, looks, shown)
        sections["snr"] |= snr_sections.details(snr, looks, layers)
        sections["snr"]["laws"] = {axis: findings.model_laws(snr, axis) for axis in shown}
        sections["discrete"] = tables.discrete_tables(snr)
        sections["doubts"] = found = doubts.doubts(snr)
        sections["remedy"] = doubts.remedy(snr, results.experiment) if found else None
        if "epoch" in snr.dims:
            sections["checkpoints"] = training_sections.checkpoints(snr, looks, layers)
            sections["checkpoints"]["sentence"] = findings.encoders(snr, layers)
    if (training := datasets.get("training")) is not None:
        sections["training"] = training_sections.headline(training)
        sections["training"] |= training_sections.details(training, looks)
        sections["training"]["best"] = findings.best_run(training)
        sections["training"]["nearest"] = findings.nearest_run(training)
    if (scored := datasets.get("evaluation")) is not None:
        sections["evaluation"] = {
            "sentences": [" ".join(headline(scored)), *details(scored)],
            "units": unit_table(scored["kl"].values) if "kl" in scored else None,
        }
    if "crosscheck" in datasets:
        compared = datasets["crosscheck"]
        sections["crosscheck"] = compared.attrs | {"table": tables.crosscheck_table(compared)}
    return render(
        "experiment",
        name=results.name,
        sweep=sweep,
        reading=snr is not None,
        first=first_chart(results, sections["answer"].topic),
        experiment=sections,
        summaries=[sections],
        as_read=as_read(results.name, results.experiment),
        provenance=tables.provenance_table(datasets),
        cited=cited(results.estimators),
        nans=gaps.nan_table(datasets, results.experiment.get("snr")),
        config=results.config,
    )


@debug_mode(False)
def sweep_page(name: str, config: str, members: Iterable[tuple[str, Results]]) -> Page:
    """`members` gives each experiment's swept values, and its results."""
    summaries: list[dict[str, Any]] = []
    scores, leading, fits, labels = {}, {}, [], set()
    parts: dict[Any, list[pd.DataFrame]] = {}  # by axis, or by the titles of a panel of weights
    titles: charts.Titles = {}
    for setting, results in members:
        summaries.append(summary(results) | {"setting": setting})
        labels.update(results.estimators)
        if (snr := results.snr) is not None:
            lead, titles = frames.lead_estimator(snr), frames.role_titles(snr)
            own = {axis: frames.snr_frame(snr, axis) for axis in snr_sections.axes(snr)}
            for key, frame in (*own.items(), *snr_sections.weight_frames(snr).items()):
                parts.setdefault(key, []).append(frame.assign(setting=setting))
            leading[setting] = snr_sections.leading_from(own["K"])
            line = snr.sel(estimator=[lead]).isel(M=0)
            fits.append(frames.law_frame(line, "K").assign(setting=setting))
        if "training" in results.datasets:
            scores[setting] = training_sections.headline(results.datasets["training"])
        if len(summaries) == 1:
            first = first_chart(results, summaries[0]["answer"].topic)
    joined = {key: pd.concat(rows) for key, rows in parts.items()}
    drawn = {
        axis: charts.by_role(joined.pop(axis), {}, titles, axis, charts.SNR_TITLE, lead)
        for axis in "KM"
        if axis in joined
    }
    return render(
        "sweep",
        name=name,
        answer=findings.swept({one["setting"]: one["answer"] for one in summaries}),
        first=first,
        summaries=summaries,
        charts=drawn,
        reading=bool(drawn),
        weights=charts.side_by_side(joined),
        leading=leading,
        laws=tables.law_tables(pd.concat(fits)) if fits else {},
        scores=scores,
        cited=cited(labels),
        config=config,
    )


@debug_mode(False)
def index_page(experiments: Iterable[Results], sweeps: Mapping[str, Mapping[str, str]]) -> str:
    """`sweeps` has each member's swept values. The charts link to their own pages' files."""
    summaries, drawn, alone = dict[str, Any](), dict[str, Any](), dict[str, findings.Answer]()
    curves = {name: list[pd.DataFrame]() for name in sweeps}
    for results in experiments:  # one at a time, since their datasets may be large
        own = summaries[name := results.name] = summary(results)
        sweep, snr = next((k for k in sweeps if name in sweeps[k]), None), results.snr
        if not sweep:
            alone[name] = own["answer"]
        if not sweep and (len(drawn) < _MOST_DRAWN or findings.leader(alone) == name):
            drawn[name] = [first_chart(results, own["answer"].topic)]
        if sweep and snr is not None:
            curves[sweep].append(frames.snr_frame(snr, "K").assign(setting=sweeps[sweep][name]))
            titles, lead = frames.role_titles(snr), frames.lead_estimator(snr)
            if len(curves[sweep]) == len(sweeps[sweep]):
                frame = pd.concat(curves.pop(sweep))
                drawn[sweep] = [
                    ("snr_K", charts.by_role(frame, {}, titles, "K", charts.SNR_TITLE, lead))
                ]
        elif name in drawn and snr is not None and snr.sizes.get("epoch", 0) > 1:
            layers, looks = frames.layer_frame(snr), looks_of(results.estimators)
            drawn[name].append(("training_own", training_sections.own_chart(snr, looks, layers)))
            own["encoders"] = findings.encoders(snr, layers)
    answers = {
        name: findings.swept({values: summaries[one]["answer"] for one, values in members.items()})
        for name, members in sweeps.items()
    }
    shown = {
        "leader": findings.leader(alone or answers),
        "answers": alone | answers,
        "drawn": drawn,
    }
    named = {"summaries": [*summaries.values()], "by_name": summaries}
    return render("index", name="index", sweeps=sweeps, **named, **shown).html
