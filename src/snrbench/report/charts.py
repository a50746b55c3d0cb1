"""The charts of the SNR. One that would have no marks is None."""

import altair as alt
import pandas as pd

from snrbench.report.frames import OTHER_AXIS, ROLES
from snrbench.report.marks import Chart, Menus, coloured, panel

SNR_TITLE = "SNR, mean over coordinates"
NATS = "nats per point"


def by_role(frame: pd.DataFrame, axis: str, y_title: str, lead: str = "") -> Chart | None:
    """θ beside φ. A sweep's `frame` has a column `setting`, and shows one estimator at a time."""
    frame = frame[frame["value"] > 0]
    if frame.empty:
        return None
    swept = "setting" in frame
    picked = ["model", *(["estimator"] if swept else []), OTHER_AXIS[axis]]
    menus, colour = (
        Menus(frame, *picked, estimator=lead),
        coloured(frame, "setting" if swept else "estimator"),
    )
    return menus.finish(
        [
            panel(menus, own, axis, title, y_title, colour)
            for role, title in ROLES.items()
            if len(own := frame[frame["part"] == role])
        ]
    )


def bound_chart(bounds: pd.DataFrame, snr: pd.DataFrame) -> Chart | None:
    """The bound against K, beside the SNR(φ) of the estimator in `snr`."""
    if bounds.empty:
        return None
    menus, phi = Menus(bounds, "model", "M"), snr[snr["part"] == "phi"]
    panels = [panel(menus, bounds, "K", "The bound", f"L_K, {NATS}", log=False)]
    if len(phi):
        panels.append(panel(menus, phi, "K", ROLES["phi"], SNR_TITLE, coloured(phi, "estimator")))
    return menus.finish(panels)


def side_by_side(frames: dict[tuple[str, str], pd.DataFrame]) -> Chart | None:
    """A panel against K for each title and axis title, with a line for each role if it has any."""
    frames = {titles: own for titles, f in frames.items() if len(own := f[f["value"] > 0])}
    if not frames:
        return None
    menus = Menus(pd.concat(frames.values()), "model", "M")
    scale = alt.Scale(domain=["θ", "φ"], range=["#332288", "#999933"])
    colour = alt.Color("role:N", scale=scale, legend=alt.Legend(symbolOpacity=1))
    panels = []
    for titles, frame in frames.items():
        if "part" in frame:
            named = frame.assign(role=frame["part"].map({"theta": "θ", "phi": "φ"}))
            panels.append(panel(menus, named, "K", *titles, colour))
        else:
            panels.append(panel(menus, frame, "K", *titles))
    return menus.finish(panels)


def histogram_chart(frame: pd.DataFrame, axis: str, lead: str) -> Chart | None:
    if frame.empty:
        return None
    menus = Menus(frame, "model", "estimator", estimator=lead)
    # Each is scaled to its own peak, since their widths differ by decades.
    peaks = frame.groupby(["model", "estimator", "part", axis])["value"].transform("max")
    frame = frame.assign(height=frame["value"] / peaks).drop(columns="value")
    colour = alt.Color(
        f"{axis}:O", scale=alt.Scale(scheme=alt.SchemeParams("viridis", extent=[0, 0.9]))
    )
    zero = (
        alt.Chart(pd.DataFrame({"gradient": [0.0]})).mark_rule(color="#555").encode(x="gradient:Q")
    )
    panels = []
    for role, own in frame.groupby("part", sort=False):
        x = alt.X("gradient:Q", title=f"gradient estimate for {own['entry'].iloc[0]}")
        steps = menus.chart(own.drop(columns=["part", "entry"])).mark_line(interpolate="step")
        y = alt.Y("height:Q", title="density, relative to its peak")
        tooltip = [f"{axis}:O", "gradient:Q"]
        panels.append(
            alt.layer(steps.encode(x, y, colour, tooltip=tooltip), zero, title=ROLES[role])
        )
    return menus.finish(panels)
