"""The panel of a measured value: its markers, its intervals, and the cells that have no value."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from snrbench.report.doubts import COLLAPSED, HEAVY
from snrbench.report.frames import ABSENT, guide_frame
from snrbench.report.menus import HEIGHT, Menus, distinct, layered

AXIS_TITLES = {"K": "K, importance samples in a group", "M": "M, groups averaged"}
_LANE, _STEP, _ROOM = 15, 10, 180  # pixels: of a lane, between markers, and for all crowds
_EXACT_ZERO = 1e-12  # such as that of rws at K = 1, which comes out as a rounding error
_HALO = "#ffe680"
_VARYING = ["setting", "role", "batch", "layer", "epoch"]
_NUMBERS = {"value": "measured", "low": "95% from", "high": "95% to", "exact": "exact"}
_NUMBERS |= {"plugin": "plug-in"}


def tight_scale(kind: str, **options: Any) -> dict[str, Any]:
    """One that spans just the data. Vega-Lite warns of any `zero` on a log scale."""
    return {"type": kind, "nice": False} | ({} if kind == "log" else {"zero": False}) | options


def span(values: list[Any], log: bool) -> list[float]:
    """The ends of an axis for these sorted values. It stays as it is, whatever a menu leaves."""
    if len(values) > 1:
        return [values[0], values[-1]]
    return [values[0] / 2, values[0] * 2] if log else [values[0] - 1, values[0] + 1]


def room(rows: Any, under: alt.Y, log: bool) -> Any:
    """An unseen bar round each value, so that the y axis has a length when one value is left."""
    reach = "datum.value / 8" if log else "abs(datum.value) / 1e4 + 1e-9"
    bars = rows.transform_calculate(under=f"datum.value - ({reach})", over=f"datum.value + {reach}")
    return bars.mark_rule(opacity=0, aria=False).encode(under, y2=alt.Y2("over:Q"))


def _has(frame: pd.DataFrame, column: str) -> bool:
    return column in frame and bool(frame[column].notna().any())


def tooltip(frame: pd.DataFrame) -> list[Any]:
    named = ["estimator", "backend", "M", "K", "state", "warning"]
    named += [name for name in _VARYING if name in frame and frame[name].nunique() > 1]
    names = [alt.Tooltip(f"{name}:N") for name in named if name in frame]
    return names + [
        alt.Tooltip(f"{name}:Q", title=title, format=".4~g")
        for name, title in _NUMBERS.items()
        if _has(frame, name)
    ]


def shifts(
    frame: pd.DataFrame, height: pd.Series, near: Any, keys: list[str], series: list[str]
) -> Any:
    """Pixels to the left or right, for the series whose `height` is `near` another's at `keys`."""
    both = [*keys, *series]
    rows = frame[both].assign(height=height, near=near)
    rows["height"] = rows.groupby(both)["height"].transform("mean")
    own = rows.drop_duplicates(both).sort_values([*keys, "height"])
    apart = ~(own.groupby(keys)["height"].diff() < own["near"])
    clusters = own.assign(cluster=apart.cumsum()).sort_index().groupby("cluster")
    count = clusters["height"].transform("size")
    # A crowd closes up, so that it stays by its own K.
    width = min(_ROOM / frame[keys[-1]].nunique(), 6 * _STEP)
    own["shift"] = (clusters.cumcount() - (count - 1) / 2) * np.minimum(_STEP, width / count)
    return rows[both].merge(own, on=both, how="left")["shift"].round(1).to_numpy()


class Panel:
    """`value` against the column `axis`, with a line for each value of the column `series`.

    A log axis has no place for a zero, so that goes in a lane at the foot, as does a row whose
    `state` says why it has no value.
    """

    def __init__(
        self,
        menus: Menus,
        frame: pd.DataFrame,
        x: alt.X,
        y_title: str,
        series: str | None,
        log: bool = True,
    ):
        self._menus, self._x, self._y_title, self._log = menus, x, y_title, log
        self._colour, self._marker = menus.colours(series)
        self._series = series
        self._keys = [*menus.picked(frame), str(x.shorthand).partition(":")[0]]
        frame = frame.reset_index(drop=True)
        if "warning" in frame:  # of a sweep's settings, only some may have the column
            frame = frame.assign(warning=frame["warning"].fillna(""))
        absent = [frame[frame["state"].isin(ABSENT)]] if "state" in frame else []
        if _has(frame, "exact"):
            absent.append(frame[frame["exact"] < _EXACT_ZERO].assign(state="exactly 0"))
        self._absent = pd.concat([frame[:0].assign(state=""), *absent], ignore_index=True)
        self._lanes = sorted(distinct(self._absent, "state"))
        self.foot = HEIGHT - _LANE * len(self._lanes)

        self.frame = frame = frame[frame["value"] > (0 if log else -np.inf)]
        if series and log and len(frame):
            height = np.log(frame["value"])
            lowest = np.log(frame["floor"]).clip(upper=height) if _has(frame, "floor") else height
            picks = [frame[key] for key in self._keys[:-1]] or np.zeros(len(frame))
            tall = height.groupby(picks).transform("max") - lowest.groupby(picks).transform("min")
            self.frame = self._shifted(frame, height, tall / 45 + 1e-3)
        self.plain = menus.chart(self.frame).encode(x, detail=alt.Detail("backend:N"))
        self.base = self.plain.encode(color=self._colour)

    def _shifted(self, frame: pd.DataFrame, height: pd.Series, near: Any) -> pd.DataFrame:
        keys = [key for key in ("batch",) if key in frame and key not in self._keys] + self._keys
        series = [key for key in dict.fromkeys([str(self._series), "setting"]) if key in frame]
        return frame.assign(shift=shifts(frame, height, near, keys, series))

    @property
    def _offset(self) -> Any:
        if self._series is None:
            return 0
        return alt.ExprRef(f"{self._menus.together(self._series)} ? datum.shift : 0")

    def x(self, column: str) -> alt.X:
        other = self._x.copy(deep=False)
        other.shorthand = f"{column}:Q"
        return other

    def y(self, column: str) -> alt.Y:
        scale = tight_scale("log" if self._log else "linear", padding=10, range=[self.foot, 0])
        if _has(self.frame, "even"):
            # All that the weights can be, or a collapse would be stretched to fill the panel.
            scale["domain"] = [min(1, self.frame["even"].min()), max(1, self.frame["even"].max())]
            scale["domain"] = scale["domain"] if self.frame["K"].max() > 1 else [0.5, 2]
        ticks = {"format": "~g", "tickCount": 5, "labelOverlap": True}
        return alt.Y(f"{column}:Q", title=self._y_title, scale=scale, axis=ticks, stack=None)

    def interval(self) -> Any:
        # A log axis has no zero, so such an interval ends at a third of the value.
        low = "datum.low > 0 ? datum.low : datum.value / 3" if self._log else "datum.low"
        # One with no upper end stops at three times the value.
        high = "isFinite(datum.high) ? datum.high : datum.value * 3"
        return self.base.transform_calculate(bottom=low, top=high).encode(
            self.y("bottom"), y2=alt.Y2("top:Q")
        )

    def markers(self) -> list[Any]:
        """Each value with its interval, and the lanes."""
        opacity: Any = alt.OpacityValue(1)
        layers = [room(self.plain, self.y("under"), self._log)]
        if _has(self.frame, "low"):
            layers.append(self.interval().mark_rule(opacity=0.6, xOffset=self._offset))
            if self._log:
                opacity = alt.OpacityValue(1, condition={"test": "datum.low === 0", "value": 0.3})
        points = self.base.mark_point(size=45, strokeWidth=1.2, xOffset=self._offset)
        tips = tooltip(self.frame)
        layers.append(points.encode(self.y("value"), opacity=opacity, tooltip=tips, **self._marker))
        return layers + (self._in_lanes() if self._lanes else [])

    def halos(self) -> list[Any]:
        """A halo behind each value that rests on bad weights, and a line that says so."""
        if "warning" not in self.frame or not self.frame["warning"].any():
            return []
        flagged = self.plain.transform_filter("datum.warning")
        halos = flagged.mark_circle(
            size=260, color=_HALO, opacity=1, xOffset=self._offset, aria=False
        )
        kinds = {"collapsed": COLLAPSED, "heavy": HEAVY}
        has = {name: f"indexof(datum.warning || '', '{kind}') + 1" for name, kind in kinds.items()}
        text = "'Yellow: the weights ' + (datum.collapsed ? 'collapse' : '') + "
        text += "(datum.collapsed && datum.heavy ? ' and ' : '') + "
        text += "(datum.heavy ? 'are heavy-tailed' : '')"
        said = (
            self._menus.chart(self.frame)
            .transform_calculate(**has)
            .transform_aggregate(collapsed="max(collapsed)", heavy="max(heavy)")
            .transform_filter("datum.collapsed || datum.heavy")
            .transform_calculate(text=text)
            .mark_text(x=0, y=-7, align="left", fontSize=10, color="#7a5500")
        )
        return [halos.encode(self.y("value")), said.encode(text=alt.Text("text:N"))]

    def _in_lanes(self) -> list[Any]:
        tops = {state: HEIGHT - _LANE * (i + 1) for i, state in enumerate(self._lanes)}
        absent = self._absent.assign(top=self._absent["state"].map(tops))
        if self._series:
            absent = self._shifted(absent, absent["top"], 1)
        top = alt.Y("top:Q", scale=None, axis=None)
        lanes = alt.Chart(pd.DataFrame({"state": list(tops), "top": list(tops.values())}))
        names = lanes.mark_text(x=-5, align="right", fontSize=10, dy=_LANE / 2, aria=False)
        points = self._menus.chart(absent).mark_point(
            size=45, strokeWidth=1.2, opacity=1, xOffset=self._offset, yOffset=_LANE / 2
        )
        return [
            lanes.mark_rule(color="#aaa").encode(top),
            names.encode(top, text=alt.Text("state:N")),
            points.encode(
                self._x, top, color=self._colour, tooltip=tooltip(absent), **self._marker
            ),
        ]


def _guides(menus: Menus, own: Panel, axis: str) -> list[Any]:
    """One for each power among the lines that show, so that none belongs to a hidden line."""
    guides = (
        menus.chart(guide_frame(own.frame, axis, menus.offered(own.frame)))
        .transform_window(place="row_number()", groupby=["power"])
        .transform_filter("datum.place == 1")
        .encode(own.x("last"), own.y("end"))
    )
    dashes = guides.mark_rule(color="#555", strokeDash=[5, 4], strokeWidth=1)
    labels = guides.mark_text(color="#333", align="left", dx=24)
    return [
        dashes.encode(x2=alt.X2("first:Q"), y2=alt.Y2("start:Q")),
        labels.encode(text=alt.Text("label:N")),
    ]


def panel(
    menus: Menus,
    frame: pd.DataFrame,
    axis: str,
    title: str,
    y_title: str,
    series: str | None = None,
    log: bool = True,
) -> Any:
    """`value` against K or M, and a layer for each of these columns that `frame` has.

    low, high: a band. power: a dashed guide with that slope. floor: a shaded region.
    exact: a solid line. leading: a dotted one. plugin: small crosses.
    even: what the value would be if the weights were equal.
    """
    sizes = sorted(distinct(frame, axis))
    x = alt.X(
        f"{axis}:Q",
        title=AXIS_TITLES[axis],
        scale=tight_scale("log", padding=38 if series else 14, domain=span(sizes, True)),
        axis={"values": sizes, "format": ",d", "labelOverlap": True},
    )
    own = Panel(menus, frame, x, y_title, series, log)
    frame, base, y, layers = own.frame, own.base, own.y, []
    if _has(frame, "floor"):
        shade = own.plain.transform_aggregate(floor="max(floor)", groupby=[axis, "backend"])
        below = shade.mark_area(
            color="#888", opacity=0.14, line={"color": "#bbb", "strokeWidth": 1}
        )
        layers.append(below.encode(y("floor"), y2=alt.Y2Value(own.foot)))
    if _has(frame, "power"):
        layers += _guides(menus, own, axis)
    if _has(frame, "even"):
        even = own.plain.transform_aggregate(even="max(even)", groupby=[axis, "backend"])
        dashes = even.mark_line(color="#555", strokeDash=[5, 4], strokeWidth=1, aria=False)
        layers.append(dashes.encode(y("even")))
    if _has(frame, "low"):
        crowd = frame[series].nunique() if series else 1  # many bands would add up to a blot
        layers.append(own.interval().mark_area(opacity=round(min(0.12, 0.6 / max(crowd, 1)), 3)))
    if _has(frame, "leading"):
        # Before the law sets in, the leading terms can be off by many decades.
        near = "datum.leading > datum.value / 30 && datum.leading < datum.value * 30"
        dotted = base.transform_filter(near).mark_line(
            strokeDash=[1, 3], strokeWidth=2, strokeCap="round"
        )
        layers.append(dotted.encode(y("leading")))
    if _has(frame, "exact"):
        exact = base.transform_filter(f"datum.exact > {_EXACT_ZERO}")
        layers.append(exact.mark_line(strokeWidth=1.6).encode(y("exact")))
    if _has(frame, "plugin"):
        layers.append(base.mark_text(text="×", fontSize=11, opacity=0.7).encode(y("plugin")))
    layers.append(base.mark_line(strokeWidth=0.8, opacity=0.5).encode(y("value")))
    return layered([*own.halos(), *layers, *own.markers()], title)
