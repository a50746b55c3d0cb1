"""Datasets as the small tidy tables that the charts and tables show."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.estimators import IWAE
from snrbench.report.doubts import flags, warned
from snrbench.report.entries import UNRESOLVED
from snrbench.report.words import SYMBOLS
from snrbench.stats.tidy import roles_in, tidy, with_interval

OTHER_AXIS = {"K": "M", "M": "K"}
GENERAL_NAMES = {"theta": "the generative model", "phi": "the inference network"}
WHOLE = "all layers"

# A cell's state. One that was never planned has "".
MEASURED, ZERO, UNDEFINED = "measured", "zero", "undefined"
DECLINED, DIVERGED, MISSING = "declined", "diverged", "missing"
ABSENT = (ZERO, UNDEFINED, DECLINED, DIVERGED, MISSING)  # those with no place on a log axis
_POWERS = {0.5: "+½", -0.5: "−½", -1: "−1", -1.5: "−3/2"}
_BATCHES = {"snr_mean": "fixed", "snr_total_mean": "fresh (total)"}


def role_names(snr: xr.Dataset) -> dict[str, str]:
    """What each role is called: the encoder or decoder, where its parameters' names say so."""
    names = dict(GENERAL_NAMES)
    for role, network in {"theta": "decoder", "phi": "encoder"}.items():
        own = set(snr["parameter"].values[snr["role"].values == role].tolist())
        if own and all(network in name.lower() for name in own):
            names[role] = f"the {network}"
    return names


def role_titles(snr: xr.Dataset) -> dict[str, str]:
    named = {role: f"{SYMBOLS[role]}, {name}" for role, name in role_names(snr).items()}
    return named | {"shared": "shared by both"}


def lead_estimator(snr: xr.Dataset) -> str:
    """The paper's estimator if it was measured, or else its like for discrete latents."""
    ran = (snr["declined"] == "") & (snr["replicates"] > 0)
    labels: list[str] = [e for e in snr["estimator"].values.tolist() if ran.sel(estimator=e).any()]
    labels = labels or snr["estimator"].values.tolist()
    return next((label for label in (IWAE.label, "vimco") if label in labels), labels[0])


def with_state(values: xr.Dataset, snr: xr.Dataset) -> xr.Dataset:
    """Add the `state` of each `value`, which is never negative, and any `warning` of its cell."""
    value, stopped = values["value"], snr["stopped_by"]
    state = xr.where(values["low"] == 0, UNRESOLVED, MEASURED) if "low" in values else MEASURED
    state = xr.where(value > 0, state, ZERO)
    state = xr.where(value < np.inf, state, UNDEFINED)
    if "estimator" in value.dims:
        state = xr.where(snr["declined"] == "", state, DECLINED)
    state = xr.where(stopped.isin(["", DECLINED, DIVERGED, MISSING]), stopped, state)
    if "part" in value.dims:  # a role with no parameters has no cells
        state = state.where(value["part"].isin([*snr["role"].values, *snr["parameter"].values]), "")
    return warned(values.assign(state=state), flags(snr))


def role_mean(snr: xr.Dataset, name: str) -> xr.DataArray:
    """The mean of a coordinate's variable over each role, where it is finite."""
    values = snr[name].where(np.isfinite(snr[name]))
    roles = roles_in(snr)
    means = [values.isel(coordinate=snr["role"].values == r).mean("coordinate") for r in roles]
    return xr.concat(means, "part").assign_coords(part=roles)


def snr_frame(snr: xr.Dataset, axis: str) -> pd.DataFrame:
    """Each role's mean SNR, with what to read it against."""
    values = with_interval(snr, "snr_mean").sel(part=roles_in(snr))
    # The leading terms are those of a large K.
    for name in ("plugin", "exact", *(["leading"] if axis == "K" else [])):
        if f"snr_{name}" in snr:
            values[name] = role_mean(snr, f"snr_{name}")
    # What |mean| / sd reads on average when the true mean is zero.
    values["floor"] = (2 / math.pi / snr["replicates"].where(snr["replicates"] > 0)) ** 0.5
    theory = snr[f"{axis}_exponent_theory"].sel(quantity="snr", drop=True)
    return tidy(with_state(values.assign(power=theory), snr))


def layer_frame(snr: xr.Dataset) -> pd.DataFrame:
    """The mean SNR of each role and layer, on the fixed batch and on any fresh ones."""
    frame = pd.concat(
        tidy(with_state(with_interval(snr, name), snr), layers=True).assign(batch=batch)
        for name, batch in _BATCHES.items()
        if name in snr
    ).reset_index(drop=True)
    roles = dict(zip(snr["parameter"].values, snr["role"].values, strict=True))
    part = frame.pop("part")
    return frame.assign(role=part.replace(roles), layer=part.mask(part.isin(SYMBOLS), WHOLE))


def law_frame(snr: xr.Dataset, axis: str) -> pd.DataFrame:
    fields = ("low", "high", "first", "last", "theory", "verdict")
    names = {f"{axis}_exponent": "value"} | {f"{axis}_exponent_{name}": name for name in fields}
    fitted = flags(snr) & (snr[axis] >= snr[f"{axis}_exponent_first"].min("quantity"))
    return tidy(warned(snr[list(names)].rename(names), fitted))


def histogram_frame(snr: xr.Dataset, axis: str) -> pd.DataFrame:
    """The last tensor of each role, on the first backend, as `axis` grows from the least cell."""
    last = dict(zip(snr["role"].values.tolist(), snr["parameter"].values.tolist(), strict=True))
    own = snr[["histogram", "histogram_centre"]].isel({"backend": [0], OTHER_AXIS[axis]: [0]})
    if "epoch" in own.dims:
        own = own.isel(epoch=[-1])  # every epoch's bins would make the page several times larger
    roles = [role for role in SYMBOLS if role in last]
    own = own.sel(part=[last[role] for role in roles]).assign_coords(part=roles)
    frame = tidy(own.rename(histogram="value", histogram_centre="gradient")).drop(columns="bin")
    first = {role: snr["index"].values[snr["parameter"].values == last[role]][0] for role in roles}
    return frame.assign(entry=frame["part"].map({r: f"{last[r]}[{first[r]}]" for r in roles}))


def guide_frame(frame: pd.DataFrame, axis: str, lines: list[str]) -> pd.DataFrame:
    """The two ends of a guide for each line with a predicted `power`. `lines` tell them apart.

    The theory gives a slope and no height, so a guide goes through its line's last resolved point.
    """
    keys = [*lines, "power"]
    sizes = frame.groupby(keys)[axis]
    spanned = frame.assign(first=sizes.transform("min"), last=sizes.transform("max"))
    usable = spanned[(spanned["low"] > 0) & (spanned["first"] < spanned["last"])]
    anchors = usable.sort_values(axis, ascending=False, kind="stable").drop_duplicates(keys)
    start, end = (
        anchors["value"] * (anchors[one] / anchors[axis]) ** anchors["power"]
        for one in ("first", "last")
    )
    labels = anchors["power"].map(lambda power: _POWERS.get(power, f"{power:+g}"))
    return anchors[[*keys, "first", "last"]].assign(start=start, end=end, label=labels)
