"""What the charts share: colours, menus, and the panel of a measured value against K or M."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, TypeAlias

import altair as alt
import pandas as pd

from snrbench.estimators import KINDS
from snrbench.report.frames import guide_frame

Chart: TypeAlias = alt.HConcatChart

HEIGHT, FULL_WIDTH = 270, 740
# Okabe and Ito's colours, then Paul Tol's: each set is safe for colour-blind readers.
_PALETTE = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"]
_PALETTE += ["#999933", "#DDCC77", "#117733", "#44AA99", "#AA4499", "#777777", "#882255", "#332288"]
_PALETTE += ["#000000", "#EE3377", "#663333", "#6699CC", "#225555"]
_AXIS_TITLES = {"K": "K, importance samples in a group", "M": "M, groups averaged"}


def distinct(frame: pd.DataFrame, column: str) -> list[Any]:
    return list(frame[column].drop_duplicates().tolist())


def tight_scale(kind: Any, **options: Any) -> alt.Scale:
    """One that spans just the data. Vega-Lite warns of any `zero` on a log scale."""
    return alt.Scale(
        type=kind, zero=alt.Undefined if kind == "log" else False, nice=False, **options
    )


def coloured(frame: pd.DataFrame, column: str) -> alt.Color:
    """Each estimator keeps its colour on every page. A user's, or a variant, takes a spare."""
    labels, colours = distinct(frame, column), _PALETTE
    if column == "estimator":
        own, spare = dict(zip(KINDS, _PALETTE, strict=False)), cycle(_PALETTE[len(KINDS) :])
        colours = [own.pop(label.partition(":")[0], "") or next(spare) for label in labels]
    legend = alt.Legend(columns=3 if column == "run" else 6, symbolOpacity=1)
    return alt.Color(f"{column}:N", scale=alt.Scale(domain=labels, range=colours), legend=legend)


class Menus:
    """A menu for each of the columns that has a choice."""

    def __init__(self, frame: pd.DataFrame, *columns: str, **starts: Any):
        # Of the whole chart, since a panel may lack one that declined its estimator.
        self.backends = distinct(frame, "backend") if "backend" in frame else []
        self.parameters, tests = [], ["true"]
        for column in columns:
            options = distinct(frame, column)
            if len(options) > 1:
                menu = alt.binding_select(options=options, name=f"{column} ")
                start = starts.get(column, options[0])
                self.parameters.append(alt.param(f"pick_{column}", start, menu))
                tests.append(f"datum.{column} == pick_{column}")
        self._test = " && ".join(tests)

    def chart(self, frame: pd.DataFrame) -> alt.Chart:
        """The rows that the menus pick. Five digits are more than a chart shows."""
        floats = frame.select_dtypes(float).columns.difference(["value", "low", "high"])
        short = frame.assign(
            **{name: frame[name].map("{:.5g}".format).astype(float) for name in floats}
        )
        return alt.Chart(short).transform_filter(self._test)

    def finish(self, panels: Sequence[Any]) -> Chart:
        """The panels side by side."""
        width = min(FULL_WIDTH // len(panels) - 10 * len(panels), 480)
        # In one step, since each of Altair's chained calls copies every layer.
        config = alt.Config(
            axis=alt.AxisConfig(gridColor="#eee", titleFontSize=12, titleFontWeight="normal"),
            legend=alt.LegendConfig(orient="bottom", labelLimit=300, labelFontSize=12),
        )
        for panel in panels:
            panel.width, panel.height = width, HEIGHT
        params: Any = [one.param for one in self.parameters] or alt.Undefined
        return alt.HConcatChart(hconcat=panels, spacing=28, params=params, config=config)


def specification(chart: Chart) -> dict[str, Any]:
    with alt.data_transformers.disable_max_rows():
        # Checking against Vega-Lite's schema takes seconds a chart. The tests draw them all.
        return dict(chart.to_dict(validate=False))


def panel(
    menus: Menus,
    frame: pd.DataFrame,
    axis: str,
    title: str,
    y_title: str,
    colour: Any = None,
    log: bool = True,
) -> Any:
    """`value` against `axis`, and a layer for each of these columns that `frame` has.

    low, high: a band. power: a dashed guide with that slope. floor: a shaded region.
    exact: a solid line. leading: a dotted one. plugin: small crosses.
    """
    frame = frame[frame["value"] > 0] if log else frame
    x = alt.X(
        f"{axis}:Q",
        title=_AXIS_TITLES[axis],
        scale=tight_scale("log", padding=14),
        axis=alt.Axis(values=sorted(distinct(frame, axis)), format=",d", labelOverlap=True),
    )

    def y(column: str) -> alt.Y:
        scale = tight_scale("log" if log else "linear", padding=10)
        ticks = alt.Axis(format="~g", tickCount=5, labelOverlap=True)
        return alt.Y(f"{column}:Q", title=y_title, scale=scale, axis=ticks, stack=None)

    def has(column: str) -> bool:
        return column in frame and bool(frame[column].notna().any())

    plain = menus.chart(frame).encode(x, detail="backend:N")
    base = plain.encode(color=alt.value("#333") if colour is None else colour)
    layers = []
    if has("floor"):
        shade = plain.transform_aggregate(floor="max(floor)", groupby=[axis, "backend"])
        below = shade.mark_area(
            color="#888", opacity=0.14, line={"color": "#bbb", "strokeWidth": 1}
        )
        layers.append(below.encode(y("floor"), y2=alt.value(HEIGHT)))
    if has("power"):
        guides = menus.chart(guide_frame(frame, axis)).encode(x, y("value"), detail="power:N")
        layers.append(guides.mark_line(color="#555", strokeDash=[5, 4], strokeWidth=1))
        layers.append(guides.mark_text(color="#333", align="left", dx=8).encode(text="label:N"))
    opacity: Any = alt.value(1)
    if has("low"):
        # A log axis has no zero, so such a band ends at a third of the value.
        low = "datum.low > 0 ? datum.low : datum.value / 3" if log else "datum.low"
        band = base.transform_calculate(bottom=low).encode(y("bottom"), y2="high:Q")
        layers += [band.mark_area(opacity=0.16), band.mark_rule(opacity=0.5)]
        if log:
            opacity = alt.condition("datum.low === 0", alt.value(0.3), alt.value(1))
    if has("leading"):
        # Before the law sets in, the leading terms can be off by many decades.
        near = "datum.leading > datum.value / 30 && datum.leading < datum.value * 30"
        dotted = base.transform_filter(near).mark_line(
            strokeDash=[1, 3], strokeWidth=2, strokeCap="round"
        )
        layers.append(dotted.encode(y("leading")))
    if has("exact"):
        # An exact zero, such as that of rws at K = 1, may come out as a rounding error.
        layers.append(
            base.transform_filter("datum.exact > 1e-12")
            .mark_line(strokeWidth=1.6)
            .encode(y("exact"))
        )
    if has("plugin"):
        layers.append(base.mark_text(text="×", fontSize=11, opacity=0.7).encode(y("plugin")))

    shapes = alt.Scale(domain=menus.backends, range=["circle", "diamond"])
    names = ["estimator", "setting", "backend", "M", "K"]
    numbers = ["value", "low", "high", "exact", "plugin"]
    tooltip: list[Any] = [f"{name}:N" for name in names if name in frame]
    tooltip += [alt.Tooltip(f"{name}:Q", format=".5~g") for name in numbers if has(name)]
    layers.append(base.mark_line(strokeWidth=0.8, opacity=0.5).encode(y("value")))
    points = base.mark_point(size=60, strokeWidth=1.2).encode(y("value"), opacity=opacity)
    layers.append(points.encode(shape=alt.Shape("backend:N", scale=shapes), tooltip=tooltip))
    return alt.layer(*layers, title=title)
