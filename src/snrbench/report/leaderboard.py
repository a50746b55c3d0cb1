"""The leaderboard's page: what it says first, how far to trust that, and its chart."""

import json
import math
from collections.abc import Sequence
from typing import Any

import altair as alt
import pandas as pd
import xarray as xr
import yaml
from altair.utils.schemapi import debug_mode

from snrbench.compare.suite.board import (
    AHEAD,
    BEHIND,
    DECLINED,
    DIVERGED,
    LEVEL,
    UNSTABLE,
    WIDEST_TIE,
)
from snrbench.compare.suite.tasks import SIZES
from snrbench.report import leaderboard_tables, tables
from snrbench.report.about import described
from snrbench.report.citations import cited
from snrbench.report.entries import number
from snrbench.report.menus import FULL_WIDTH, Chart
from snrbench.report.pages import Page, render
from snrbench.stats.paired import NEGLIGIBLE

_LOOKS = {
    AHEAD: ("beats the baseline", "#7fb9e0"),
    LEVEL: ("ties with the baseline", "#e9eef1"),
    BEHIND: ("loses to the baseline", "#f2c078"),
    UNSTABLE: ("unstable", "#cdb8e6"),
    DIVERGED: ("diverged", "#e58a7d"),
    DECLINED: ("declined", "#ffffff"),
}
_SIGNS = {DECLINED: "–", DIVERGED: "×"}
_ROW_HEIGHT, _COLUMN_WIDTH = 17, 60


def _order(best: pd.DataFrame) -> list[str]:
    """Yours first, and then by how often it is unbeaten, beats the baseline, and loses to it."""
    keys = {
        "yours": best["yours"],
        "first": best["unbeaten"],
        "ahead": best["standing"] == AHEAD,
        "kept up": ~best["standing"].isin([BEHIND, UNSTABLE, DIVERGED]),
    }
    counts = pd.DataFrame(keys).groupby(best["estimator"], sort=False).sum()
    return list(counts.sort_values(list(keys), ascending=False, kind="stable").index)


def _record(own: pd.DataFrame) -> dict[str, Any]:
    """One estimator's rows, summed up."""
    ran = own[own["standing"] != DECLINED]
    return {
        "name": own["estimator"].iloc[0],
        "ran": len(ran),
        "first": int(own["unbeaten"].sum()),
        "standings": {one: list(own["task"][own["standing"] == one]) for one in _LOOKS},
        "reason": own["declined"].iloc[0],
        # An edge is no worry where the estimator is first all the same.
        "edges": list(ran["task"][ran["at_edge"] & ~ran["unbeaten"]]),
    }


def _gain(value: float) -> str:
    """In four characters, so that it fits a phone's cell."""
    if not abs(value) >= 0.005:
        return "0" * (not math.isnan(value))
    if abs(value) < 0.995:
        return number(value, "+.2f").replace("0.", ".")
    return number(value, "+.1f" if abs(value) < 9.95 else "+.0f") if value > -999 else "≪0"


def _task(own: pd.DataFrame, size: str) -> dict[str, Any]:
    """What a task is, and who beats each of yours on it."""
    task = SIZES[size][own["task"].iloc[0]]
    rivals = {one: leaderboard_tables.rivals(own, one) for one in own["estimator"][own["yours"]]}
    return {
        "about": described(task.model, task.data),
        "unbeaten": list(own["estimator"][own["unbeaten"]]),
        "rivals": {one: [k for k in of if of[k] == "beats"] for one, of in rivals.items() if of},
    }


def _chart(best: pd.DataFrame, order: list[str]) -> Chart:
    tasks = list(best["task"].unique())
    cells = best[["task", "estimator"]].assign(
        standing=best["standing"].map(lambda one: _LOOKS[one][0]),
        said=best["standing"].map(_SIGNS).fillna(best["gain"].map(_gain)).astype(str) + " ",
        first=best["unbeaten"].astype(int),
        gain=best["gain"],
    )
    shown = [look for one, look in _LOOKS.items() if (best["standing"] == one).any()]
    names, colours = map(list, zip(*shown, strict=True))
    yours = json.dumps(list(best["estimator"][best["yours"]].unique()))
    weight = alt.ExprRef(f"indexof({yours}, datum.value) < 0 ? 'normal' : 'bold'")
    axis: dict[str, Any] = {"title": None, "ticks": False, "domain": False, "labelFontSize": 12}
    # A long name of yours loses its file, which the tables still give.
    short = "replace(datum.value, regexp('^.*[.]py:'), '')"
    left = alt.Axis(**axis, labelFontWeight=weight, labelLimit=110, labelExpr=short)
    grid = alt.Chart(cells).encode(
        x=alt.X("task:N", sort=tasks, axis=alt.Axis(**axis, orient="top", labelAngle=-40)),
        y=alt.Y("estimator:N", sort=order, title="estimator", axis=left),
        tooltip=["estimator:N", "task:N", "standing:N", alt.Tooltip("gain:Q", format="+.3f")],
    )
    legend = alt.Legend(title=None, orient="bottom", columns=3, symbolStrokeColor="#999")
    fill = alt.Fill("standing:N", scale={"domain": names, "range": colours}, legend=legend)
    heavy = alt.ExprRef("datum.first ? 'bold' : 'normal'")
    panel = alt.layer(
        grid.mark_rect(stroke="#fff").encode(fill=fill),
        grid.mark_text(fontSize=alt.ExprRef("panel_width < 400 ? 9 : 11"), fontWeight=heavy).encode(
            text="said:N"
        ),
    ).properties(width=_COLUMN_WIDTH * len(tasks), height=_ROW_HEIGHT * len(order))
    title = alt.TitleParams(
        alt.ExprRef("'Gain over the baseline, in nats'"), fontSize=12, anchor="start"
    )
    config = alt.Config(view={"stroke": None}, legend=alt.LegendConfig(labelFontSize=12))
    params: Any = [alt.param("panel_width", FULL_WIDTH).param]  # which the page lowers on a phone
    return alt.HConcatChart(hconcat=[panel], title=title, config=config, params=params)


def _exactness(board: xr.Dataset) -> dict[str, int]:
    """How many SNRs with sound weights have an exact value, and how many intervals hold theirs."""
    exact = board["snr_exact"].where(~board["bad_weights"])
    held = (board["snr_low"] <= exact) & (exact <= board["snr_high"])
    return {"known": int(exact.count()), "held": int(held.sum())}


@debug_mode(False)
def leaderboard_page(
    name: str, board: xr.Dataset, unfinished: Sequence[tuple[str, str, str]] = ()
) -> Page:
    rows, seeds = leaderboard_tables.entries(board), board.sizes["seed"]
    best = rows[rows["chosen"]]
    order, suite = _order(best), json.loads(board.attrs["suite"])
    records = {one: _record(best[best["estimator"] == one]) for one in order}
    most = max(one["first"] for one in records.values())
    made = {name: board}
    if board["stored"].any():
        kept = {key.removeprefix("stored_"): value for key, value in board.attrs.items()}
        made[f"the stored {name}"] = xr.Dataset(attrs=kept)
    return render(
        "leaderboard",
        name=name,
        summaries=[{"name": name, "unfinished": unfinished, "disagreements": []}],
        board=board.attrs | {"size": suite["size"], "seeds": seeds, "tasks": board.sizes["task"]},
        splits=list(zip(board["M"].values.tolist(), board["K"].values.tolist(), strict=True)),
        yours=[records[one] for one in best["estimator"][best["yours"]].unique()],
        leaders=[one for one in records.values() if one["first"] == most],
        beaten=best["task"][best["standing"] == AHEAD].nunique(),
        stored=bool(board["stored"].any()),
        edges=int(best["at_edge"].sum()),
        trained=int((best["standing"] != DECLINED).sum()),
        bad_weights=list(rows["task"][rows["bad_weights"]].unique()),
        fit_steps=dict(rows[rows["fit_steps"] > 0].groupby("estimator")["fit_steps"].max()),
        exactness=_exactness(board),
        negligible=NEGLIGIBLE,
        widest_tie=WIDEST_TIE,
        chart=_chart(best, order),
        gains=leaderboard_tables.gains_table(best, order),
        about={k: _task(own, suite["size"]) for k, own in best.groupby("task", sort=False)},
        by_task=leaderboard_tables.task_tables(best, seeds),
        by_split=leaderboard_tables.task_tables(rows, seeds),
        settings=leaderboard_tables.tasks_table(board),
        provenance=tables.provenance_table(made),
        cited=cited(order),
        config=yaml.safe_dump({"suite": suite}, sort_keys=False, default_flow_style=None),
    )
