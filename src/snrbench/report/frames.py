"""Datasets as the small tidy tables that the charts draw."""

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.estimators import Estimator
from snrbench.snr.slopes import fit_slope, noise_floor

ROLES = {"theta": "θ, the generative model", "phi": "φ, the inference network"}
OTHER_AXIS = {"K": "M", "M": "K"}


def floor_of(snr: xr.Dataset) -> float:
    return noise_floor(int(snr["replicates"].max()))


def lead_estimator(snr: xr.Dataset) -> str:
    """The paper's estimator, if it was measured."""
    labels: list[str] = snr["estimator"].values.tolist()
    return "iwae" if "iwae" in labels else labels[0]


def _tidy(values: xr.Dataset) -> pd.DataFrame:
    """A row for each measured cell. `model` names the checkpoint, the latest epoch first."""
    if "epoch" in values.dims:
        values = values.sortby("epoch", ascending=False)
    frame = values.reset_coords(drop=True).to_dataframe().dropna().reset_index()
    if "run" not in frame:
        return frame.assign(model="")
    trained = ["run", "train_backend", "seed", "epoch"]
    labels = [
        f"{run}, trained on {backend}, seed {seed}, epoch {epoch}"
        for run, backend, seed, epoch in frame[trained].itertuples(index=False)
    ]
    return frame.drop(columns=trained).assign(model=labels)


def snr_frame(snr: xr.Dataset) -> pd.DataFrame:
    """The mean SNR over each role's coordinates, less those with no noise to divide by."""
    plugin = snr["snr_plugin"].where(np.isfinite(snr["snr_plugin"]))
    frames = []
    for role in ROLES:
        mean = plugin.isel(coordinate=snr["role"].values == role).mean("coordinate")
        frames.append(_tidy(mean.where(mean > 0).to_dataset(name="snr")).assign(role=role))
    return pd.concat(frames, ignore_index=True)


def bound_frame(snr: xr.Dataset) -> pd.DataFrame:
    return _tidy(snr[["bound", "bound_se"]])


def slope_frame(frame: pd.DataFrame, axis: str, floor: float) -> pd.DataFrame:
    """The fitted and the predicted exponent along `axis`, for each line of `snr_frame`."""
    keys = [column for column in frame if column not in (axis, "snr")]
    rows = []
    for values, line in frame.groupby(keys, sort=False):
        row = dict(zip(keys, values, strict=True))
        slope = fit_slope(line[axis].to_numpy(), line["snr"].to_numpy(), floor)
        predicted = Estimator.parse(row["estimator"]).exponent(row["role"], axis)
        rows.append(row | {"predicted": predicted} | (slope._asdict() if slope else {}))
    return pd.DataFrame(rows, columns=[*keys, "predicted", "exponent", "low", "high"])


def guide_frame(frame: pd.DataFrame, axis: str, floor: float) -> pd.DataFrame:
    """The two ends of a line for each predicted exponent in each panel.

    The theory gives a slope and no height, so the line goes through a measured point: the last that
    was fitted for an estimator with that exponent.
    """
    panel = ["model", OTHER_AXIS[axis], "role"]
    slopes = slope_frame(frame, axis, floor)
    ends = frame.groupby(panel)[axis].agg(first="min", last="max").reset_index()
    slopes = slopes.merge(ends, on=panel)
    slopes[axis] = slopes["high"].fillna(slopes["first"]).astype(int)
    slopes = slopes.sort_values(axis, ascending=False, kind="stable")
    # A sweep's chart shows one estimator at a time, so each needs a guide of its own.
    each = "estimator" if "setting" in frame else "predicted"
    anchors = slopes.merge(frame).drop_duplicates([*panel, each])
    labels = anchors["predicted"].map({0.5: "+½", -0.5: "−½"})
    labels = labels.where(anchors["first"] < anchors["last"], "")
    return pd.concat(
        anchors[[*panel, "estimator", "predicted"]].assign(
            **{axis: anchors[end]},
            snr=anchors["snr"] * (anchors[end] / anchors[axis]) ** anchors["predicted"],
            label=labels if end == "last" else "",
        )
        for end in ("first", "last")
    )


def curve_frame(training: xr.Dataset) -> pd.DataFrame:
    """At most about 200 epochs of each curve, evenly spread in log(epoch) if there are more."""
    count = training.sizes["epoch"]
    shown = np.arange(count) if count <= 200 else np.geomspace(1, count, 200).round() - 1
    curves = training[["train_bound", "iwae_64_curve"]].isel(epoch=np.unique(shown).astype(int))
    return curves.reset_coords(drop=True).to_dataframe().reset_index()
