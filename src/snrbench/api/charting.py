"""The report's charts, as objects."""

import altair as alt
import xarray as xr

from snrbench.core.errors import UserError
from snrbench.report import frames, snr_sections, training_sections
from snrbench.report.looks import looks_of
from snrbench.report.menus import without_row_limit


def charts(snr: xr.Dataset) -> dict[str, alt.HConcatChart]:
    """Draw the report's charts of a measurement.

    Args:
        snr: What `measure` returns, or an experiment's whole `snr.nc`.

    Returns:
        Altair charts by name. For example, `snr_K` is the SNR against K. A chart with nothing to
            show is left out.
    """
    if "K_exponent" not in snr:
        raise UserError("charts takes what measure returns, or an experiment's whole snr.nc")
    looks, layers = looks_of(snr["estimator"].values.tolist()), frames.layer_frame(snr)
    headline = snr_sections.headline(snr, looks, snr_sections.axes(snr))
    details = snr_sections.details(snr, looks, layers)
    found = {f"snr_{axis['name']}": axis["chart"] for axis in headline["axes"]}
    found |= {name: details[name] for name in ("plane", "bound", "bias", "weights")}
    found["mechanism"] = details["mechanism"]["chart"]
    for name in ("error", "dsnr", "histograms"):
        found |= {f"{name}_{axis}": chart for axis, chart in details[name].items()}
    if "epoch" in snr.dims:
        trained = training_sections.checkpoints(snr, looks, layers)
        found |= {f"training_{name}": chart for name, chart in trained.items()}
    return {name: without_row_limit(chart) for name, chart in found.items() if chart is not None}
