"""The M × K plane as a heat map, with lines of equal budget."""

import math
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from snrbench.report import frames
from snrbench.report.charts import SNR_TITLE, Titles
from snrbench.report.entries import UNRESOLVED
from snrbench.report.frames import MEASURED
from snrbench.report.looks import Looks
from snrbench.report.marks import AXIS_TITLES, tight_scale, tooltip
from snrbench.report.menus import Chart, Menus, distinct, layered

# None of these is on the scale of the values.
_FILLS = {
    UNRESOLVED: "#e8e2f2",
    frames.ZERO: "#333333",
    frames.UNDEFINED: "#eadbc8",
    frames.DECLINED: "#bdbdbd",
    frames.DIVERGED: "#e2705f",
    frames.MISSING: "#ffd98a",
}
_MOST_BUDGETS = 6
_LABELLED = 1 / 11  # the least share of the width that has room for a number


def edges(values: list[int]) -> np.ndarray:
    """Of the cells along an axis: halfway between the values, in their logarithm."""
    logs = np.log(values)
    steps = np.diff(logs) if len(values) > 1 else np.log([4])
    return np.exp([logs[0] - steps[0] / 2, *(logs[:-1] + logs[1:]) / 2, logs[-1] + steps[-1] / 2])


def budget_lines(frame: pd.DataFrame, Ms: np.ndarray, Ks: np.ndarray) -> pd.DataFrame:
    """Where each line M·K = budget enters and leaves the plane, for a spread of the cells' own."""
    budgets = sorted(set((frame["M"] * frame["K"]).tolist()), reverse=True)
    least, kept = math.log(budgets[0] / budgets[-1]) / _MOST_BUDGETS, budgets[:1]
    for budget in budgets[1:]:
        if math.log(kept[-1] / budget) >= least:
            kept.append(budget)
    rows = []
    for budget in kept:
        left, right = max(Ks[0], budget / Ms[-1]), min(Ks[-1], budget / Ms[0])
        rows.append((budget, left, budget / left, right, budget / right))
    return pd.DataFrame(rows, columns=["budget", "left", "top", "right", "bottom"])


def plane_chart(frame: pd.DataFrame, looks: Looks, titles: Titles, lead: str) -> Chart | None:
    """θ beside φ, from `frames.layer_frame`."""
    if len(frame[["M", "K"]].drop_duplicates()) < 2:
        return None
    values = {axis: sorted(distinct(frame, axis)) for axis in "MK"}
    sides = {axis: edges(values[axis]) for axis in "MK"}
    roles = [role for role in titles if (frame["role"] == role).any()]
    frame = frame.assign(**{f"{r}_layer": frame["layer"].where(frame["role"] == r) for r in roles})
    columns = ["estimator", "backend", *(f"{role}_layer" for role in roles), "batch"]
    if frame["batch"].nunique() == 1:
        frame = frame.drop(columns="batch")
    menus = Menus(frame, looks, *columns, series=(), estimator=lead)

    def along(axis: str, channel: Any, field: str) -> Any:
        scale = tight_scale("log", domain=sides[axis][[0, -1]].tolist())
        ticks = {"values": values[axis], "format": ",d", "labelOverlap": True, "grid": False}
        return channel(f"{field}:Q", title=AXIS_TITLES[axis], scale=scale, axis=ticks)

    def side(axis: str, step: int) -> str:
        return f"{sides[axis].tolist()}[indexof({values[axis]}, datum.{axis}) + {step}]"

    corner = along("K", alt.X, "left"), along("M", alt.Y, "top")
    budgets = alt.Chart(budget_lines(frame, sides["M"], sides["K"])).encode(*corner)
    lines = budgets.mark_rule(color="#333", strokeDash=[4, 3], strokeWidth=0.8).encode(
        x2=alt.X2("right:Q"),
        y2=alt.Y2("bottom:Q"),
        tooltip=alt.Tooltip("budget:Q", title="M·K", format=",d"),
    )
    words = budgets.transform_calculate(label="'MK = ' + format(datum.budget, ',d')")
    words = words.encode(text=alt.Text("label:N"))
    small: Any = {"align": "left", "baseline": "top", "dx": 3, "dy": 3, "fontSize": 9}
    size: Any = {"fontSize": alt.ExprRef("panel_width < 330 ? 8 : 10")}
    halo: Any = {"stroke": "white", "strokeWidth": 3, "strokeJoin": "round", "aria": False}

    states = [state for state in _FILLS if state in distinct(frame, "state")]
    # One scale for every choice, so that a colour means the same when a menu changes.
    resolved = frame["value"][frame["state"] == MEASURED]
    ends = [resolved.min() / 1.1, resolved.max() * 1.1]
    colours = {"name": "yellowgreenblue", "extent": [0.1, 0.7]}
    shade = alt.Fill(
        "value:Q",
        title=SNR_TITLE,
        scale={"type": "log", "domain": ends, "scheme": colours},
        legend={"format": ".2~g", "titleLimit": 300, "gradientLength": 240},
    )
    why = alt.Color("state:N", scale={"domain": states, "range": [_FILLS[s] for s in states]})
    why = why.legend(title=None, symbolStrokeColor="#999", symbolStrokeWidth=0.5)
    wide = f"log(datum.right / datum.left) > {_LABELLED * math.log(sides['K'][-1] / sides['K'][0])}"
    short = "format(datum.{0}, datum.{0} < 0.001 ? '.1e' : '.{1}~g')".format
    label = (
        f"datum.state == '{MEASURED}' ? {short('value', 3)} : "
        f"datum.state == '{UNRESOLVED}' ? '< ' + {short('high', 2)} : datum.state"
    )
    if "warning" in frame:
        label = f"({label}) + (datum.warning ? '!' : '')"
    panels = []
    for role in roles:
        own = (
            frame.loc[frame["role"] == role]
            .drop(columns=["role", "layer"])
            .dropna(axis=1, how="all")
        )
        cells = menus.chart(own).transform_calculate(
            left=side("K", 0), right=side("K", 1), bottom=side("M", 0), top=side("M", 1)
        )
        tiles = cells.mark_rect(stroke="#ccc", strokeWidth=0.5).encode(
            *corner, x2=alt.X2("right:Q"), y2=alt.Y2("bottom:Q"), tooltip=tooltip(own)
        )
        text = cells.transform_filter(wide).transform_calculate(label=label)
        text = text.encode(along("K", alt.X, "K"), along("M", alt.Y, "M"), text=alt.Text("label:N"))
        layers = []
        if len(resolved):
            layers.append(tiles.transform_filter(f"datum.state == '{MEASURED}'").encode(shade))
        if states:
            layers.append(tiles.transform_filter(f"datum.state != '{MEASURED}'").encode(why))
        layers += [lines, words.mark_text(**small, **halo), words.mark_text(**small)]
        layers += [
            text.mark_text(**size, **halo),
            text.mark_text(**size).encode(tooltip=tooltip(own)),
        ]
        panels.append(layered(layers, titles[role]))
    return menus.finish(panels)
