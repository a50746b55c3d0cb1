"""The pages: which charts and tables each has. The templates hold the words."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, TypeAlias

import pandas as pd
import vl_convert
import xarray as xr
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from snrbench import crosscheck
from snrbench.crosscheck.compare import disagreements
from snrbench.report import charts, frames, tables

Datasets: TypeAlias = Mapping[str, xr.Dataset]  # those of snr, training and crosscheck that exist


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("snrbench.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # Vega is inlined, so that a page opens offline.
    vega = vl_convert.javascript_bundle()  # type: ignore[call-arg]  # its stub lacks the default
    templates.globals.update(vega=vega, probe=crosscheck)
    return templates


def _status(name: str, datasets: Datasets) -> dict[str, Any]:
    """Whether an experiment's backends agree. `disagreements` is None if they weren't compared."""
    compared = datasets.get("crosscheck")
    if compared is None:
        return {"name": name, "disagreements": None}
    return {
        "name": name,
        "model": compared.attrs["model"],
        "disagreements": disagreements(compared),
    }


def _axes(frame: pd.DataFrame) -> list[str]:
    """K is always drawn, and M where it varies."""
    return [] if frame.empty else ["K", "M"] if frame["M"].nunique() > 1 else ["K"]


def _snr_section(snr: xr.Dataset, brief: bool) -> dict[str, Any]:
    frame, floor, lead = frames.snr_frame(snr), frames.floor_of(snr), frames.lead_estimator(snr)
    of_lead = frame[frame["estimator"] == lead]
    shown = of_lead if brief else frame
    section = {
        "replicates": int(snr["replicates"].max()),
        "batch_size": snr.attrs["batch_size"],
        "floor": floor,
        "lead": lead,
        "axes": [
            {
                "name": axis,
                "other": frames.OTHER_AXIS[axis],
                "least": shown[frames.OTHER_AXIS[axis]].min(),
                "chart": charts.snr_chart(shown, axis, floor),
                "slopes": tables.slope_tables(shown, axis, floor),
            }
            for axis in _axes(shown)[: 1 if brief else None]
        ],
    }
    if not brief and not of_lead.empty:
        section["bound"] = charts.bound_chart(frames.bound_frame(snr), of_lead, floor)
    return section


def _sections(name: str, datasets: Datasets, brief: bool) -> dict[str, Any]:
    sections: dict[str, Any] = {"name": name, "kinds": list(datasets)}
    if "snr" in datasets:
        sections["snr"] = _snr_section(datasets["snr"], brief)
    if "training" in datasets:
        training = datasets["training"]
        sections["training"] = training.attrs | {"table": tables.likelihood_table(training)}
        if not brief:
            sections["training"]["chart"] = charts.curve_chart(frames.curve_frame(training))
    if "crosscheck" in datasets and not brief:
        compared = datasets["crosscheck"]
        sections["crosscheck"] = compared.attrs | {"table": tables.crosscheck_table(compared)}
    return sections


def experiment_page(name: str, datasets: Datasets, config: str) -> str:
    return (
        _templates()
        .get_template("experiment.html")
        .render(
            experiment=_sections(name, datasets, brief=False),
            statuses=[_status(name, datasets)],
            provenance=tables.provenance_table(datasets),
            config=yaml.safe_dump(json.loads(config), sort_keys=False, default_flow_style=None),
        )
    )


def sweep_page(name: str, members: Iterable[tuple[str, str, Datasets]]) -> str:
    """`members` gives each experiment's name, its swept values and its datasets."""
    settings, statuses, parts, likelihoods = {}, [], [], {}
    for member, setting, datasets in members:
        settings[member] = setting
        statuses.append(_status(member, datasets))
        if "snr" in datasets:
            snr = datasets["snr"]
            parts.append(frames.snr_frame(snr).assign(setting=setting))
        if "training" in datasets:
            likelihoods[setting] = tables.likelihood_table(datasets["training"])
    drawn = {}
    if parts:
        frame, floor, lead = pd.concat(parts), frames.floor_of(snr), frames.lead_estimator(snr)
        drawn = {axis: charts.sweep_chart(frame, axis, floor, lead) for axis in _axes(frame)}
    return (
        _templates()
        .get_template("sweep.html")
        .render(name=name, settings=settings, statuses=statuses, charts=drawn, scores=likelihoods)
    )


def index_page(experiments: Iterable[tuple[str, Datasets]], sweeps: Mapping[str, list[str]]) -> str:
    swept = {member for members in sweeps.values() for member in members}
    statuses, summaries = [], []
    for name, datasets in experiments:
        statuses.append(_status(name, datasets))
        if name not in swept:
            summaries.append(_sections(name, datasets, brief=True))
    return (
        _templates()
        .get_template("index.html")
        .render(statuses=statuses, experiments=summaries, sweeps=sweeps)
    )
