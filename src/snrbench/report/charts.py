"""The charts of the SNR. One that would have no marks is None."""

from collections.abc import Mapping
from typing import TypeAlias

import altair as alt
import pandas as pd

from snrbench.report.frames import OTHER_AXIS
from snrbench.report.looks import Looks
from snrbench.report.marks import panel
from snrbench.report.menus import Chart, Menus, layered
from snrbench.report.words import SYMBOLS
from snrbench.stats.tidy import CHECKPOINT

Titles: TypeAlias = Mapping[str, str]  # of each role's panel

SNR_TITLE = "SNR, mean over coordinates"
NATS = "nats per point"


def by_role(
    frame: pd.DataFrame, looks: Looks, titles: Titles, axis: str, y_title: str, lead: str = ""
) -> Chart | None:
    """θ beside φ. A sweep's `frame` has a column `setting`, and shows one estimator at a time."""
    roles = [role for role in titles if (frame["value"][frame["part"] == role] > 0).any()]
    if not roles:
        return None
    series = "setting" if "setting" in frame else "estimator"
    picks = "estimator", "backend", OTHER_AXIS[axis]
    menus = Menus(frame, looks, *picks, series=(series, "backend"), estimator=lead)
    return menus.finish(
        [panel(menus, frame[frame["part"] == r], axis, titles[r], y_title, series) for r in roles]
    )


def bound_chart(
    bounds: pd.DataFrame, snr: pd.DataFrame, looks: Looks, titles: Titles
) -> Chart | None:
    """The bound against K, beside the SNR(φ) of the estimator in `snr`."""
    if bounds.empty:
        return None
    phi = snr[snr["part"] == "phi"]
    menus = Menus(pd.concat([bounds, phi]), looks, "M")
    panels = [panel(menus, bounds, "K", "The bound", f"L_K, {NATS}", log=False)]
    if (phi["value"] > 0).any():
        panels.append(panel(menus, phi, "K", titles["phi"], SNR_TITLE, "estimator"))
    return menus.finish(panels)


def side_by_side(frames: dict[tuple[str, str], pd.DataFrame]) -> Chart | None:
    """A panel against K for each title and axis title, with a line for each role or setting."""
    frames = {
        titles: frame.assign(role=frame["part"].map(SYMBOLS)) if "part" in frame else frame
        for titles, frame in frames.items()
        if (frame["value"] > 0).any()
    }
    if not frames:
        return None
    whole = pd.concat(frames.values())
    series = next((column for column in ("role", "setting") if column in whole), None)
    menus = Menus(whole, {}, "M", series=["backend", *["setting"] * (series == "setting")])
    return menus.finish(
        [
            panel(menus, frame, "K", *titles, series if series in frame else None)
            for titles, frame in frames.items()
        ]
    )


def histogram_chart(frame: pd.DataFrame, titles: Titles, axis: str, lead: str) -> Chart | None:
    if frame.empty:
        return None
    menus = Menus(frame, {}, "estimator", "backend", OTHER_AXIS[axis], series=(), estimator=lead)
    # Each is scaled to its own peak, since their widths differ by decades.
    keys = [key for key in (*CHECKPOINT, "estimator", "part", axis) if key in frame]
    height = frame["value"] / frame.groupby(keys)["value"].transform("max")
    frame = frame.assign(height=height.round(3)).drop(columns="value")
    colour = alt.Color(
        f"{axis}:O", scale=alt.Scale(scheme=alt.SchemeParams("viridis", extent=[0, 0.9]))
    )
    zero = (
        alt.Chart(pd.DataFrame({"gradient": [0.0]}))
        .mark_rule(color="#555")
        .encode(x=alt.X("gradient:Q"))
    )
    panels = []
    for role, own in frame.groupby("part", sort=False):
        x = alt.X("gradient:Q", title=f"gradient estimate for {own['entry'].iloc[0]}").axis(
            format="~g", tickCount=5
        )
        y = alt.Y("height:Q", title="density, relative to its peak")
        bins = menus.chart(own.drop(columns=["part", "entry", "backend", OTHER_AXIS[axis]])).encode(
            x, y, colour
        )
        tooltip = [alt.Tooltip(f"{axis}:O"), alt.Tooltip("gradient:Q", format=".3~g")]
        hover = bins.mark_circle(opacity=0, size=80).encode(tooltip=tooltip)
        panels.append(layered([bins.mark_line(interpolate="step"), zero, hover], titles[role]))
    return menus.finish(panels)
