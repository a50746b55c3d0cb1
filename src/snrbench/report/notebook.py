"""The report's charts, as objects."""

import altair as alt
import xarray as xr

from snrbench.errors import UserError
from snrbench.report import snr_sections, training_sections


def charts(snr: xr.Dataset) -> dict[str, alt.HConcatChart]:
    """The charts of a dataset from `measure`, or of an snr.nc, by name. Empty ones are left out."""
    if "K_exponent" not in snr:
        raise UserError("charts takes what measure returns, or an experiment's whole snr.nc")
    axes, details = snr_sections.axes(snr), snr_sections.details(snr)
    found = {
        f"snr_{axis['name']}": axis["chart"] for axis in snr_sections.headline(snr, axes)["axes"]
    }
    found |= {name: details[name] for name in ("bound", "bias", "weights")}
    found["mechanism"] = details["mechanism"]["chart"]
    for name in ("error", "dsnr", "histograms"):
        found |= {f"{name}_{axis}": chart for axis, chart in details[name].items()}
    if "epoch" in snr.dims:
        found |= {f"training_{k}": chart for k, chart in training_sections.checkpoints(snr).items()}
    return {name: chart for name, chart in found.items() if chart is not None}
