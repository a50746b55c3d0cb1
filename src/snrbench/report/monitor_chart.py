"""A monitor's history, as a chart."""

import altair as alt
import pandas as pd
import xarray as xr

from snrbench.report.menus import inline
from snrbench.report.words import SYMBOLS

_COLOURS = ["#0072B2", "#D55E00", "#009E73"]


def monitor_chart(history: xr.Dataset) -> alt.HConcatChart:
    table = history.drop_dims("unit", errors="ignore").to_dataframe().reset_index()
    K = history.attrs["K"]
    roles = {role: shown for role, shown in SYMBOLS.items() if f"snr_{role}" in table}
    snr = pd.concat(
        table[["step"]].assign(
            role=shown, **{f"snr{end}": table[f"snr_{role}{end}"] for end in ("", "_low", "_high")}
        )
        for role, shown in roles.items()
    )
    snr = snr[snr["snr"] > 0]
    # An interval that reaches zero has no end on a log axis, so it runs to the foot.
    snr["snr_low"] = snr["snr_low"].where(snr["snr_low"] > 0, snr["snr"].min() / 3)
    colour = alt.Color("role:N", title=None).scale(domain=[*roles.values()], range=_COLOURS)
    lines = alt.Chart(inline(snr), title="SNR, with its 95% interval").encode(
        x="step:Q", color=colour
    )
    band = lines.mark_area(opacity=0.2).encode(alt.Y("snr_low:Q", title="SNR"), y2="snr_high:Q")
    line = lines.mark_line(point=True).encode(
        alt.Y("snr:Q", title="SNR").scale(type="log"), tooltip=["step:Q", "role:N", "snr:Q"]
    )
    ess = alt.Chart(inline(table[["step", "ess"]]), title=f"Effective samples, of K = {K}")
    ess = ess.mark_line(point={"color": "#555555"}, color="#555555").encode(
        alt.X("step:Q"),
        alt.Y("ess:Q", title="samples").scale(domain=[0, K]),
        tooltip=["step:Q", "ess:Q"],
    )
    if "kl" not in history:
        return alt.hconcat(band + line, ess)
    title = alt.Title("Each latent unit's KL", subtitle=history.attrs["latents"].split(". "))
    units = alt.Chart(inline(history["kl"].to_dataframe().reset_index()), title=title)
    units = units.mark_line(point={"color": "#555555"}, color="#555555", strokeWidth=1).encode(
        alt.X("step:Q"), alt.Y("kl:Q", title="nats"), detail="unit:N", tooltip=["unit:N", "kl:Q"]
    )
    return alt.hconcat(band + line, ess, units)
