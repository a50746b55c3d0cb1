"""What a page shows of snr.nc."""

from typing import Any

import pandas as pd
import xarray as xr

from snrbench.core.estimators import IWAE
from snrbench.report import charts, doubts, frames, gaps, plane, tables
from snrbench.report.frames import with_state
from snrbench.report.looks import Looks
from snrbench.report.menus import Chart
from snrbench.report.words import SYMBOLS
from snrbench.stats import laws
from snrbench.stats.tidy import ROUNDING, relative, tidy, with_interval

LEADING_WITHIN = 0.1


def axes(snr: xr.Dataset) -> list[str]:
    """K is always drawn, and M where it varies."""
    return ["K", "M"] if snr.sizes["M"] > 1 else ["K"]


def leading_from(frame: pd.DataFrame) -> dict[str, int | None]:
    """For each role, the K from which the leading terms stay near the exact SNR, if any."""
    if "leading" not in frame:
        return {}
    starts = {}
    for role, own in (
        frame[frame["M"] == frame["M"].min()]
        .dropna(subset=["leading", "exact"])
        .groupby("part", sort=False)
    ):
        far = own["K"][~((own["leading"] / own["exact"] - 1).abs() <= LEADING_WITHIN)]
        later = own["K"][own["K"] > max(far, default=0)]
        starts[SYMBOLS[role]] = min(later, default=None)
    return starts


def snr_chart(snr: xr.Dataset, looks: Looks, axis: str) -> Chart | None:
    frame, titles = frames.snr_frame(snr, axis), frames.role_titles(snr)
    return charts.by_role(frame, looks, titles, axis, charts.SNR_TITLE)


def headline(snr: xr.Dataset, looks: Looks, shown: list[str]) -> dict[str, Any]:
    """The SNR and its laws along each of the axes in `shown`."""
    counts = snr["replicates"].values[snr["replicates"].values > 0]
    along = []
    for axis in shown:
        other = frames.OTHER_AXIS[axis]
        along.append(
            {
                "name": axis,
                "other": other,
                "least": snr[other].values[0],
                "chart": snr_chart(snr, looks, axis),
                "laws": tables.law_tables(frames.law_frame(snr.isel({other: 0}), axis)),
                "leading": leading_from(frames.snr_frame(snr, axis)) if axis == "K" else {},
            }
        )
    return {
        "replicates": sorted({int(counts.min()), int(counts.max())}),
        "capped": int((snr["stopped_by"] == "cap").sum()),
        "precise": int((snr["stopped_by"] == "precision").sum()),
        "batch_size": snr.attrs["batch_size"],
        "reasons": sorted(set(snr["snr_exact_reason"].values.ravel()) - {""}),
        "axes": along,
    }


def _mechanism(snr: xr.Dataset) -> dict[str, Any]:
    """Three of iwae's quantities, and the power of K that the theory gives each."""
    own = snr.sel(target="log_p", drop=True)
    flags = doubts.flags(snr.sel(estimator=frames.lead_estimator(snr)))
    shown = {"bound_gap": ("The bound's gap", "log p(x) − L_K, nats per point", -1.0)}
    if frames.lead_estimator(snr) == IWAE.label:
        own = own.sel(estimator=IWAE.label, drop=True)
        shown["bias"] = "The bias", "distance of E Δ from the true gradient", -1.0
        shown["noise"] = "The noise", "sd of Δ, mean over coordinates", -0.5
    panels, fits = {}, []
    for name, (title, y_title, power) in shown.items():
        frame = tidy(doubts.warned(with_interval(own, name), flags)).assign(power=power)
        panels[title, y_title] = frame.assign(low=frame["low"].clip(lower=0))
        # A gap or a bias soon sinks into the noise, so the fit ends where it does.
        resolved = own.assign({name: own[name].where(own[f"{name}_low"] > 0)})
        fitted = laws.fit(resolved.isel(M=0, drop=True), name, "K").rename(exponent="value")
        fitted = doubts.warned(fitted, flags.isel(M=0, drop=True) & (snr["K"] >= fitted["first"]))
        fits.append(tidy(fitted).assign(quantity=title, theory=power))
    found = pd.concat(fits)
    of_bias = found[(found["quantity"] == "The bias") & (found.get("part") == "phi")]
    near = (of_bias["value"] - of_bias["theory"]).abs() <= of_bias["half"].clip(
        upper=0.2
    ) + laws.TOLERANCE
    return {
        "chart": charts.side_by_side(panels),
        "fits": tables.mechanism_tables(found),
        "holds": len(near) and near.all(),
    }


def weight_frames(snr: xr.Dataset) -> dict[tuple[str, str], pd.DataFrame]:
    """The panels of the weights, each with its value for K equal weights."""
    K, flags = snr["K"].astype(float), doubts.flags(snr)
    panels = {
        ("Effective sample size", "samples that count, of K"): (snr["ess"], K),
        ("Largest weight", "its share of the group's weight"): (snr["largest_weight"], 1 / K),
    }
    return {
        titles: tidy(doubts.warned(xr.Dataset({"value": value, "even": even}), flags))
        for titles, (value, even) in panels.items()
    }


def details(snr: xr.Dataset, looks: Looks, layers: pd.DataFrame) -> dict[str, Any]:
    """The rest of an experiment's own page. `layers` is from `frames.layer_frame`."""
    lead, shown, titles = frames.lead_estimator(snr), axes(snr), frames.role_titles(snr)
    bound, error = snr["bound"], 2 * snr["bound_se"]
    bounds = tidy(xr.Dataset({"value": bound, "low": bound - error, "high": bound + error}))
    of_lead = frames.snr_frame(snr.sel(estimator=[lead]), "K")
    of_bound = relative(snr, "bias", "L_K")
    dsnr, true_error, bias = (
        tidy(with_state(values, snr))
        for values in (
            with_interval(snr, "dsnr").assign(floor=snr["dsnr_chance"]),
            with_interval(snr.sel(target="log_p", drop=True), "mse") ** 0.5,
            of_bound.where(~(of_bound["value"] <= ROUNDING), 0),
        )
    )
    return {
        "lead": lead,
        "declined": gaps.reason_table(snr, "declined"),
        "twinless": gaps.reason_table(snr, "twin_reason"),
        "short": gaps.short_table(snr),
        "reference_K": snr.attrs.get("reference_K"),
        "plane": plane.plane_chart(layers, looks, titles, lead),
        "cells": tables.cell_table(layers),
        "bound": charts.bound_chart(bounds, of_lead, looks, titles),
        "mechanism": _mechanism(snr),
        "bias": charts.by_role(bias, looks, titles, "K", "bias, over the length of L_K's gradient"),
        "bias_tables": tables.bias_tables(snr),
        "error": {
            a: charts.by_role(true_error, looks, titles, a, "root mean squared error")
            for a in shown
        },
        "dsnr": {a: charts.by_role(dsnr, looks, titles, a, "directional SNR") for a in shown},
        "histograms": {
            a: charts.histogram_chart(frames.histogram_frame(snr, a), titles, a, lead)
            for a in shown
        },
        "weights": charts.side_by_side(weight_frames(snr)),
        "weight_table": doubts.weight_table(snr),
    }
