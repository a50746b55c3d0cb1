"""A chart as a whole: its menus, its legends, and its specification."""

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

import altair as alt
import pandas as pd
from altair.utils.schemapi import debug_mode

from snrbench.report.looks import SHAPES, Looks
from snrbench.stats.tidy import CHECKPOINT

Chart: TypeAlias = alt.HConcatChart

HEIGHT, FULL_WIDTH = 270, 780
ALL = "all"
_ALTAIRS_ROWS = 5000  # the most that it takes from a DataFrame, by default
_GREY = alt.ExprRef("datum.index ? 'transparent' : '#333'")  # but for a legend's second entry
_NAMES = {"train_backend": "trained on", "theta_layer": "layer of θ", "phi_layer": "layer of φ"}


def distinct(frame: pd.DataFrame, column: str) -> list[Any]:
    return list(frame[column].dropna().drop_duplicates().tolist())


@debug_mode(False)  # on its own, it would fail the schema
def layered(layers: list[alt.Chart], title: str) -> alt.LayerSpec:
    """`alt.layer` would copy every layer twice, which is most of a page's time."""
    return alt.LayerSpec(layer=layers, title=title)


class Menus:
    """A menu for each of `columns`, and of those that name a checkpoint, that has a choice.

    Those in `series` can also be drawn together, and start so. The others start at a choice that
    has a value. `starts` overrides both.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        looks: Looks,
        *columns: str,
        series: Sequence[str] = ("estimator", "backend"),
        **starts: Any,
    ):
        # Legends are of the whole chart, since a panel may lack a line that another has.
        self._frame, self._looks = frame, looks
        self._parameters: dict[str, Any] = {}
        self._fixed: set[str] = set()
        self._heading: list[str] = []
        self._series = series
        left = frame[frame["value"].notna()]
        for column in dict.fromkeys(c for c in (*CHECKPOINT, *columns, *series) if c in frame):
            options, name = distinct(frame, column), _NAMES.get(column, column)
            start = starts[column] if starts.get(column) in options else ALL
            if column not in series:
                found = distinct(left, column) or options
                start = starts[column] if starts.get(column) in found else found[0]
                left = left[left[column].isna() | (left[column] == start)]
            said = json.dumps(f"; {name} = " if column in ("M", "K") else f"; {name}: ")
            if len(options) > 1:
                options = [ALL] * (column in series) + options
                menu = alt.binding_select(options=options, name=name)
                self._parameters[column] = alt.param(f"pick_{column}", start, menu).param
                self._heading.append(f"({self.together(column)} ? '' : {said} + pick_{column})")
            elif column not in series:
                self._fixed.add(column)
                self._heading.append(f"{said} + {json.dumps(str(start))}")

    def picked(self, frame: pd.DataFrame) -> list[str]:
        """The columns of which one value shows at a time."""
        return [c for c in self._parameters if c in frame and c not in self._series]

    def offered(self, frame: pd.DataFrame) -> list[str]:
        """The columns that have a menu."""
        return [column for column in self._parameters if column in frame]

    def together(self, column: str) -> str:
        """An expression for whether all of a column's values show."""
        if column not in self._parameters:
            return "true"
        return f"pick_{column} == '{ALL}'" if column in self._series else "false"

    def chart(self, frame: pd.DataFrame) -> alt.Chart:
        """The rows that the menus pick."""
        tests = [
            f"({self.together(column)} || datum.{column} == pick_{column})"
            for column in self._parameters
            if column in frame
        ]
        unused = frame.columns.intersection(["model", *self._fixed.intersection(CHECKPOINT)])
        return alt.Chart(frame.drop(columns=unused)).transform_filter(" && ".join(tests) or "true")

    def colours(self, column: str | None, legend: bool = True) -> tuple[Any, dict[str, Any]]:
        """The colour of a line for each value of `column`, and the rest of its marker."""
        marker: dict[str, Any] = {}
        backends = distinct(self._frame, "backend")
        if len(backends) > 1 and "backend" in self._series:
            # The first is filled, and the second is an outline round it.
            key: Any = {"symbolFillColor": _GREY, "symbolOpacity": 1}
            # Of markers that have one colour, Vega-Lite would then leave out the legend's stroke.
            key |= {"symbolStrokeColor": "#333"} if column else {}
            scales = ({"domain": backends, "range": ends} for ends in ([1, 0], [36, 110]))
            marker["fillOpacity"] = alt.FillOpacity("backend:O", scale=next(scales), legend=None)
            # The outline is drawn first, or it would catch the pointer over the filled marker too.
            marker["order"] = alt.Order(
                "backend:O", sort="descending" if backends[0] < backends[1] else "ascending"
            )
            marker["size"] = alt.Size("backend:O", scale=next(scales), legend=key)
        if column is None:
            return alt.ColorValue("#333"), marker | {"fill": alt.FillValue(_GREY)}
        labels = distinct(self._frame, column)
        colours: Any = ["#222", "#999"]
        shapes = SHAPES
        if column == "estimator":
            colours = [self._looks[label].colour for label in labels]
            shapes = [self._looks[label].shape for label in labels]
        scale = {"domain": labels, "range": colours}
        if column == "setting":
            scale = {"domain": labels, "scheme": {"name": "viridis", "extent": [0, 0.85]}}
        widths = [4 + len(label) for label in labels]  # in letters
        columns = len(labels) if sum(widths) < 110 else max(1, 110 // max(widths))
        key = {"columns": columns, "symbolOpacity": 1, "symbolSize": 70} if legend else None
        field = f"{column}:{'O' if column == 'setting' else 'N'}"
        marker["fill"] = alt.Fill(field, scale=scale, legend=key)
        marker["shape"] = alt.Shape(
            f"{column}:N", scale={"domain": labels, "range": shapes}, legend=key
        )
        return alt.Color(field, scale=scale, legend=key), marker

    def finish(self, panels: Sequence[Any], height: int = HEIGHT) -> Chart:
        """The panels side by side, under a line that says what is picked, for the exports."""
        width = min(FULL_WIDTH // len(panels) - 12 * len(panels), 480)
        # In one step, since each of Altair's chained calls copies every layer.
        config = alt.Config(
            axis=alt.AxisConfig(gridColor="#eee", titleFontSize=12, titleFontWeight="normal"),
            legend=alt.LegendConfig(orient="bottom", labelLimit=300, labelFontSize=12),
        )
        for panel in panels:
            panel.width, panel.height = width, height
        picks = alt.ExprRef(f"slice({' + '.join(self._heading) or repr('')}, 2)")
        title = alt.TitleParams(picks, fontSize=11, fontWeight="normal", color="#555", offset=10)
        # The page changes this with the panels' width, which marks can't otherwise read.
        params: Any = [*self._parameters.values(), alt.param("panel_width", width).param]
        return alt.HConcatChart(
            hconcat=panels, spacing=28, params=params, config=config, title=title
        )


def _short(value: float) -> str:
    return f"{value:.7g}".replace("inf", "Infinity")


def _csv_format(frame: pd.DataFrame) -> dict[str, Any]:
    numeric = frame.select_dtypes("number").columns
    parse = {column: "number" if column in numeric else "string" for column in frame}
    return {"type": "csv", "parse": parse}


def inline(frame: pd.DataFrame) -> pd.DataFrame | alt.InlineData:
    """A table that Altair would refuse becomes CSV, which leaves Altair's settings alone."""
    if len(frame) <= _ALTAIRS_ROWS:
        return frame
    text = frame.to_csv(index=False, float_format=_short)
    return alt.InlineData(values=text, format=_csv_format(frame))


def without_row_limit(chart: Chart) -> Chart:
    for layer in (layer for panel in chart.hconcat for layer in panel.layer):
        if isinstance(layer.data, pd.DataFrame):
            layer.data = inline(layer.data)
    return chart


def specification(chart: Chart) -> dict[str, Any]:
    """With its data as CSV, which is a third the size of JSON's records."""
    written: dict[int, dict[str, Any]] = {}
    datasets: dict[str, str] = {}

    def as_csv(frame: pd.DataFrame) -> dict[str, Any]:
        if id(frame) not in written:
            text = frame.to_csv(index=False, float_format=_short)
            name = datasets.setdefault(text, f"table_{len(datasets)}")
            written[id(frame)] = {"name": name, "format": _csv_format(frame)}
        return written[id(frame)]

    alt.data_transformers.register("snrbench", as_csv)
    with alt.data_transformers.enable("snrbench"):
        # Checking against Vega-Lite's schema takes seconds a chart. The tests draw them all.
        drawn = chart.to_dict(validate=False)
    # One legend under another. Vega has this option, and Altair's schema lacks it.
    drawn["config"]["legend"]["layout"] = {"bottom": {"direction": "vertical", "margin": 6}}
    return dict(drawn) | {"datasets": {name: text for text, name in datasets.items()}}
