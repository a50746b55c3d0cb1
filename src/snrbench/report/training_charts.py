"""The charts over epochs and layers. One that would have no marks is None."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.estimators import format_number, labelled
from snrbench.report.charts import NATS, SNR_TITLE, Titles
from snrbench.report.frames import WHOLE
from snrbench.report.looks import Looks
from snrbench.report.marks import Panel, room, span, tight_scale
from snrbench.report.menus import Chart, Menus, distinct, layered
from snrbench.stats.tidy import CHECKPOINT

_MOST_EPOCHS, _MOST_CURVES, _MARKERS = 200, 24, 8
_DASHES = [[1, 0], [6, 3], [2, 2], [9, 3, 2, 3], [13, 4], [1, 5], [7, 2, 2, 2, 2, 2], [4, 7]]


def settings(runs: xr.Dataset, prefix: str = "") -> dict[str, str]:
    """What tells each run from the others with its estimator. A missing run has no settings."""
    known = runs.isel(run=runs[f"{prefix}M"].values > 0)
    labels, Ms, Ks, rates = (
        known[name].values.tolist()
        for name in ("run", *(prefix + key for key in ("M", "K", "learning_rate")))
    )
    return {
        label: f"M = {M:,}, K = {K:,}" + f", rate {format_number(rate)}" * (len(set(rates)) > 1)
        for label, M, K, rate in zip(labels, Ms, Ks, rates, strict=True)
    }


def _frame(values: xr.DataArray, named: dict[str, str]) -> pd.DataFrame:
    """A curve's finite values, at epochs evenly spread in their logarithm if there are many."""
    if "evaluated_epoch" in values.dims:
        values = values.rename(evaluated_epoch="epoch")
    if values.sizes["epoch"] > _MOST_EPOCHS:
        shown = np.geomspace(1, values.sizes["epoch"], _MOST_EPOCHS).round().astype(int)
        values = values.isel(epoch=np.unique(shown) - 1)
    frame = values.to_dataframe("value").reset_index()
    frame = frame.assign(setting=frame["run"].map(named))[np.isfinite(frame["value"])]
    return frame[["estimator", "setting", "backend", "seed", "epoch", "value"]]


def _epochs(frame: pd.DataFrame, padding: int) -> alt.X:
    epochs = sorted(distinct(frame, "epoch"))
    kind: Any = "linear" if epochs[-1] <= _MOST_EPOCHS else "log" if epochs[0] else "symlog"
    ticks: Any = epochs if len(epochs) < 15 else alt.Undefined
    axis = {"values": ticks, "tickMinStep": 1, "format": ",d", "labelOverlap": True}
    return alt.X(
        "epoch:Q", scale=tight_scale(kind, padding=padding, domain=span(epochs, False)), axis=axis
    )


def _dashes(frame: pd.DataFrame, column: str) -> alt.StrokeDash:
    legend = {"symbolType": "stroke", "symbolSize": 700, "symbolStrokeColor": "#333", "columns": 4}
    scale = {"domain": distinct(frame, column), "range": _DASHES}
    return alt.StrokeDash(f"{column}:N", scale=scale, legend=legend)


def _marked(frame: pd.DataFrame) -> pd.DataFrame:
    """A few points of each curve, in turns, so that curves which coincide all show.

    Every curve has its last point, since that is where runs are compared.
    """
    place = frame["epoch"].rank(method="dense")
    runs = frame.groupby(["estimator", "setting"], sort=False)
    every = 1 if place.max() <= _MARKERS + 2 else int(place.max()) // (_MARKERS // 2)
    turn = runs.ngroup() * every // runs.ngroups
    last = frame.groupby(["estimator", "setting", "backend", "seed"])["epoch"].transform("max")
    before = place.max() - place
    return frame[(frame["epoch"] == last) | (((before - turn) % every == 0) & (before >= every))]


def curve_chart(
    curves: dict[tuple[str, str], xr.DataArray], looks: Looks, log: bool = False
) -> Chart | None:
    """A panel for each title and axis title, with a line for each run, backend and seed."""
    frames = {}
    for (title, y_title), values in curves.items():
        frame = _frame(values, settings(values.coords.to_dataset()))
        if y_title == NATS:
            # A run that blows up would flatten the others.
            best = frame["value"].max()
            frame = frame[frame["value"] > best - 100 * (abs(best) + 1)]
        if len(frame):
            frames[title, y_title] = frame
    if not frames:
        return None
    whole = pd.concat(frames.values()).drop(columns="epoch")
    crowded = whole.groupby(["estimator", "setting", "backend", "seed"]).ngroups > _MOST_CURVES
    first = int(whole["seed"].min()) if crowded else None
    menus = Menus(whole, looks, series=("estimator", "backend", "seed"), seed=first)
    (colour, marker), panels = menus.colours("estimator"), []
    tooltip = [alt.Tooltip(f"{name}:N") for name in ("estimator", "setting", "backend", "seed")]
    measured = alt.Tooltip("value:Q", format=".5~g")
    for (title, y_title), frame in frames.items():
        ticks: Any = {"format": "~g", "labelOverlap": True}
        scale = tight_scale("log" if log else "linear", padding=8)
        place = _epochs(frame, 8), alt.Y("value:Q", title=y_title, scale=scale, axis=ticks), colour
        lines = menus.chart(frame).mark_line(strokeWidth=1.3)
        marked, under = menus.chart(_marked(frame)), alt.Y("under:Q", title=y_title, scale=scale)
        points = marked.mark_point(size=36, strokeWidth=1, opacity=1)
        layers = [
            lines.encode(
                *place,
                _dashes(whole, "setting"),
                detail=[alt.Detail("backend:N"), alt.Detail("seed:N")],
                tooltip=tooltip,
            ),
            points.encode(*place, tooltip=[*tooltip, alt.Tooltip("epoch:Q"), measured], **marker),
        ]
        panels.append(layered([*layers, room(marked.encode(place[0]), under, log)], title))
    return menus.finish(panels)


def own_gradients(frame: pd.DataFrame, snr: xr.Dataset) -> pd.DataFrame:
    """The rows of the estimator, M and K that each run trained with."""

    @cache
    def choice(label: str, M: int, K: int) -> object:
        return labelled(label).key, labelled(label).gradient_key(M, K)

    columns = (snr[key].values.tolist() for key in ("run", "train_estimator", "train_M", "train_K"))
    trained = {(run, choice(*rest)) for run, *rest in zip(*columns, strict=True)}
    rows = frame[["run", "estimator", "M", "K"]].itertuples(index=False)
    own = frame[np.array([(run, choice(*rest)) in trained for run, *rest in rows], bool)]
    own = own.drop_duplicates([*CHECKPOINT, "role", "layer", "backend", "batch"])
    return own.assign(setting=own["run"].map(settings(snr, "train_"))).drop(
        columns=["run", "M", "K"]
    )


def _snr_chart(
    frame: pd.DataFrame, looks: Looks, titles: Titles, x: alt.X, dashed: str, picks: Sequence[str]
) -> Chart | None:
    roles = [role for role in titles if (frame["value"][frame["role"] == role] > 0).any()]
    if not roles:
        return None
    starts = {}
    if "K" in frame:
        cells = [f"M = {M:,}, K = {K:,}" for M, K in zip(frame["M"], frame["K"], strict=True)]
        starts["cell"] = cells[frame["K"].argmax()]
        frame = frame.assign(cell=cells).drop(columns=["M", "K"])
    along = str(x.shorthand).partition(":")[0]
    series = ["estimator", "backend", *(["batch"] if dashed == "batch" else [])]
    menus, panels = Menus(frame.drop(columns=along), looks, *picks, series=series, **starts), []
    for role in roles:
        own = Panel(menus, frame[frame["role"] == role], x, SNR_TITLE, "estimator")
        lines = own.base.mark_line(strokeWidth=1).encode(own.y("value"), _dashes(frame, dashed))
        panels.append(layered([*own.halos(), lines, *own.markers()], titles[role]))
    return menus.finish(panels)


def snr_over_epochs(frame: pd.DataFrame, looks: Looks, titles: Titles) -> Chart | None:
    """Of `frames.layer_frame`, one run at a time, or of `own_gradients`, all together."""
    frame = frame[frame["layer"] == WHOLE]
    if frame["epoch"].nunique() < 2:
        return None
    dashed, picks = ("setting", ["batch"]) if "setting" in frame else ("batch", ["cell"])
    return _snr_chart(frame, looks, titles, _epochs(frame, 24), dashed, picks)


def snr_by_layer(frame: pd.DataFrame, looks: Looks, titles: Titles) -> Chart | None:
    frame = frame[frame["layer"] != WHOLE]
    ticks = {"labelAngle": -40, "labelLimit": 200}
    x = alt.X("layer:N", title="layer", sort=distinct(frame, "layer"), axis=ticks)
    return _snr_chart(frame, looks, titles, x, "batch", ["cell"])
