"""The charts, as Vega-Lite specifications."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, TypeAlias

import altair as alt
import pandas as pd

from snrbench.estimators import OPTIONS
from snrbench.report.frames import OTHER_AXIS, ROLES, guide_frame

Specification: TypeAlias = dict[str, Any]

# Okabe and Ito's colours, then Paul Tol's: both safe for colour-blind readers.
_PALETTE = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9"]
_PALETTE += ["#332288", "#882255", "#999933", "#44AA99", "#000000"]
_AXIS_TITLES = {"K": "K, importance samples in a group", "M": "M, groups averaged"}
_SIZE: dict[str, Any] = {"width": 370, "height": 280}
_NATS = "nats per point"


def _estimator_colours(labels: Sequence[str]) -> alt.Scale:
    """Each estimator keeps its colour on every page. Further options of one take the spare ones."""
    own, spare = dict(zip(OPTIONS, _PALETTE, strict=False)), cycle(_PALETTE[len(OPTIONS) :])
    colours = [own.pop(label.partition(":")[0], "") or next(spare) for label in labels]
    return alt.Scale(domain=list(labels), range=colours)


def _colours(labels: Sequence[str]) -> alt.Scale:
    return alt.Scale(domain=list(labels), range=_PALETTE)


def _values(frame: pd.DataFrame, column: str) -> list[Any]:
    return list(frame[column].drop_duplicates().tolist())


def _menus(frame: pd.DataFrame, columns: Sequence[str], **starts: Any) -> tuple[list[Any], str]:
    """A menu for each column that has a choice, and the filter that applies them."""
    menus, tests = [], ["true"]
    for column in columns:
        options = _values(frame, column)
        if len(options) > 1:
            menu = alt.binding_select(options=options, name=f"{column} ")
            menus.append(alt.param(f"pick_{column}", starts.get(column, options[0]), menu))
            tests.append(f"datum.{column} == pick_{column}")
    return menus, " && ".join(tests)


def _size_axis(frame: pd.DataFrame, axis: str) -> alt.X:
    return alt.X(
        f"{axis}:Q",
        title=_AXIS_TITLES[axis],
        scale=alt.Scale(type="log", nice=False, padding=14),
        axis=alt.Axis(values=sorted(_values(frame, axis)), format=",d", labelOverlap=True),
    )


def _by_backend(chart: alt.Chart, backends: Sequence[str]) -> Any:
    """Backends that agree lie on each other, so they differ in marks that show through."""
    shapes = alt.Scale(domain=list(backends), range=["circle", "cross"])
    lines = chart.mark_line(strokeWidth=1.4).encode(detail="backend:N")
    points = chart.mark_point(size=55, strokeWidth=1.1, opacity=1).encode(
        shape=alt.Shape("backend:N", scale=shapes)
    )
    return lines + points


def _snr_panel(
    frame: pd.DataFrame, role: str, axis: str, floor: float, shown: str, colour: alt.Color
) -> Any:
    x = _size_axis(frame, axis)
    y = alt.Y(
        "snr:Q",
        title="SNR, mean over coordinates",
        scale=alt.Scale(type="log", nice=False, padding=10),
        axis=alt.Axis(format="~g", tickCount=4),
    )
    own = frame[frame["role"] == role]
    tooltip = [colour.shorthand, "backend:N", "M:Q", "K:Q", alt.Tooltip("snr:Q", format=".4~g")]
    measured = alt.Chart(own).transform_filter(shown).encode(x, y, colour, tooltip=tooltip)

    guides = alt.Chart(guide_frame(own, axis, floor)).transform_filter(shown).encode(x, y)
    guide_lines = guides.mark_line(color="#555", strokeDash=[5, 4], strokeWidth=1).encode(
        detail="predicted:N"
    )
    guide_labels = guides.mark_text(color="#333", align="left", dx=7).encode(text="label:N")
    shade = alt.Chart(pd.DataFrame({"snr": [floor]})).encode(y)
    below = shade.mark_rect(color="#888", opacity=0.2).encode(y2=alt.value(_SIZE["height"]))
    note = shade.mark_text(text="noise floor", align="left", dy=-6, color="#666").encode(
        x=alt.value(4)
    )
    lines = _by_backend(measured, _values(frame, "backend"))
    return alt.layer(below, note, guide_lines, guide_labels, lines, title=ROLES[role], **_SIZE)


def _by_estimator(frame: pd.DataFrame) -> alt.Color:
    return alt.Color("estimator:N", scale=_estimator_colours(_values(frame, "estimator")))


def _finish(panels: Sequence[Any], menus: Sequence[Any] = ()) -> Specification:
    chart = alt.hconcat(*panels, spacing=28).add_params(*menus)
    chart = chart.configure_axis(gridColor="#eee", titleFontSize=12, titleFontWeight="normal")
    chart = chart.configure_legend(orient="bottom", labelLimit=300, labelFontSize=12, columns=6)
    with alt.data_transformers.disable_max_rows():
        return dict(chart.to_dict())


def snr_chart(frame: pd.DataFrame, axis: str, floor: float) -> Specification:
    menus, shown = _menus(frame, ["model", OTHER_AXIS[axis]])
    colour = _by_estimator(frame)
    return _finish([_snr_panel(frame, role, axis, floor, shown, colour) for role in ROLES], menus)


def sweep_chart(frame: pd.DataFrame, axis: str, floor: float, estimator: str) -> Specification:
    """`frame` has a column `setting`, which names each experiment."""
    menus, shown = _menus(frame, ["model", "estimator", OTHER_AXIS[axis]], estimator=estimator)
    colour = alt.Color("setting:N", scale=_colours(_values(frame, "setting")))
    return _finish([_snr_panel(frame, role, axis, floor, shown, colour) for role in ROLES], menus)


def bound_chart(bounds: pd.DataFrame, frame: pd.DataFrame, floor: float) -> Specification:
    """The bound against K, beside the SNR(φ) of the estimator in `frame`."""
    menus, shown = _menus(bounds, ["model", "M"])
    y = alt.Y("bound:Q", title=f"L_K, {_NATS}", scale=alt.Scale(zero=False))
    tooltip: list[Any] = ["backend:N", "M:Q", "K:Q", alt.Tooltip("bound:Q", format=".4f")]
    base = (
        alt.Chart(bounds)
        .transform_filter(shown)
        .encode(_size_axis(bounds, "K"), y, color=alt.value("#333"))
        .encode(tooltip=[*tooltip, alt.Tooltip("bound_se:Q", format=".2~g")])
    )
    bars = (
        base.transform_calculate(
            low="datum.bound - 2 * datum.bound_se", high="datum.bound + 2 * datum.bound_se"
        )
        .mark_rule()
        .encode(y=alt.Y("low:Q", title=f"L_K, {_NATS}"), y2="high:Q")
    )
    lines = _by_backend(base, _values(bounds, "backend"))
    bound = alt.layer(bars, lines, title="The bound", **_SIZE)
    return _finish(
        [bound, _snr_panel(frame, "phi", "K", floor, shown, _by_estimator(frame))], menus
    )


def curve_chart(curves: pd.DataFrame) -> Specification:
    titles = {
        "train_bound": "Training set: the run's own L_K",
        "iwae_64_curve": "Test set: IWAE-64",
    }
    dashes = alt.Scale(domain=_values(curves, "backend"), range=[[1, 0], [4, 3]])
    panels = [
        alt.Chart(curves, title=title, **_SIZE)
        .mark_line(strokeWidth=1.4, point=len(_values(curves, "epoch")) < 10)
        .encode(
            alt.X("epoch:Q", scale=alt.Scale(zero=False), axis=alt.Axis(tickMinStep=1, format="d")),
            alt.Y(f"{name}:Q", title=_NATS, scale=alt.Scale(zero=False)),
            alt.Color(
                "run:N", scale=_colours(_values(curves, "run")), legend=alt.Legend(columns=3)
            ),
            alt.StrokeDash("backend:N", scale=dashes),
            detail="seed:N",
            tooltip=["run:N", "backend:N", "seed:N", "epoch:Q", alt.Tooltip(name, format=".3f")],
        )
        for name, title in titles.items()
    ]
    return _finish(panels)
