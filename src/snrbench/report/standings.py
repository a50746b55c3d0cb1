"""Charts that put a few choices in order: a dot for each, with its interval."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from snrbench.report.entries import number, with_error
from snrbench.report.looks import Looks
from snrbench.report.menus import Chart, Menus, layered

_MOST, _ROW = 10, 40  # rows, and the pixels of each


def standings_chart(frame: pd.DataFrame, looks: Looks, title: str, x_title: str) -> Chart | None:
    """`frame` has a row's `choice` in words, its `estimator` and `backend`, and a `value` from
    `low` to `high`. The values are differences, so each row marks zero.
    """
    frame = frame[np.isfinite(frame["value"])].sort_values("value", ascending=False, kind="stable")
    if (count := frame["choice"].nunique()) > _MOST:
        title += f": the first {_MOST} of {count}"
    frame = frame.groupby("backend", sort=False).head(_MOST)
    if frame["choice"].nunique() < 2:
        return None
    said = [
        with_error(row.value, row.high - row.value, "+")
        if row.high > row.value
        else number(row.value, ".3g")
        for row in frame.itertuples()
    ]
    frame = frame.assign(top=frame.groupby("backend").cumcount() * _ROW + _ROW - 14, said=said)
    menus = Menus(frame.sort_index(), looks, "backend", series=())
    scale: Any = {"nice": False, "padding": 16, "zero": True}
    x = alt.X(
        "value:Q", title=x_title, scale=scale, axis={"tickCount": 5, "format": "~g", "grid": False}
    )
    rows = menus.chart(frame).encode(alt.Y("top:Q", scale=None, axis=None))
    colour, marker = menus.colours("estimator", legend=False)
    tips = [alt.Tooltip("choice:N"), alt.Tooltip("said:N", title=x_title)]
    words: Any = {"dy": -15, "fontSize": 12, "aria": False}
    layers = [
        rows.mark_rule(color="#eee", aria=False),
        # A tick in each row, since a line would run through the words.
        rows.transform_calculate(value="0")
        .mark_tick(color="#888", size=14, orient="vertical", aria=False)
        .encode(x),
        rows.mark_point(size=90, opacity=1).encode(x, color=colour, tooltip=tips, **marker),
        rows.mark_text(x=4, align="left", limit=alt.ExprRef("0.66 * panel_width"), **words).encode(
            text=alt.Text("choice:N")
        ),
        rows.mark_text(x=alt.ExprRef("panel_width - 4"), align="right", **words).encode(
            text=alt.Text("said:N")
        ),
    ]
    if frame["low"].notna().any():
        bars = rows.mark_rule(strokeWidth=2)
        layers.append(bars.encode(alt.X("low:Q", title=x_title), x2=alt.X2("high:Q"), color=colour))
    return menus.finish([layered(layers, title)], int(frame["top"].max()) + 14)
