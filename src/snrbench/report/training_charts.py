"""The charts over epochs and layers. One that would have no marks is None."""

from typing import Any

import altair as alt
import numpy as np
import pandas as pd
import xarray as xr

from snrbench.report.charts import NATS, SNR_TITLE
from snrbench.report.frames import ROLES, with_interval
from snrbench.report.marks import Chart, Menus, coloured, distinct, tight_scale

_MOST_EPOCHS = 200
_KINDS = {"snr_mean": "fixed", "snr_total_mean": "fresh (total)"}
_LOG = {"scale": alt.Scale(type="log"), "axis": alt.Axis(format="~g", labelOverlap=True)}


def _frame(values: xr.DataArray) -> pd.DataFrame:
    """A curve's finite values, at epochs evenly spread in their logarithm if there are many."""
    if "evaluated_epoch" in values.dims:
        values = values.rename(evaluated_epoch="epoch")
    if values.sizes["epoch"] > _MOST_EPOCHS:
        shown = np.geomspace(1, values.sizes["epoch"], _MOST_EPOCHS).round().astype(int)
        values = values.isel(epoch=np.unique(shown) - 1)
    frame = values.reset_coords(drop=True).to_dataframe("value").reset_index()
    return frame[np.isfinite(frame["value"])]


def _epochs(frame: pd.DataFrame) -> alt.X:
    epochs = sorted(distinct(frame, "epoch"))
    kind: Any = "linear" if epochs[-1] <= _MOST_EPOCHS else "log" if epochs[0] else "symlog"
    ticks: Any = epochs if len(epochs) < 15 else alt.Undefined
    axis = alt.Axis(values=ticks, tickMinStep=1, format=",d", labelOverlap=True)
    return alt.X("epoch:Q", scale=tight_scale(kind), axis=axis)


def curve_chart(curves: dict[tuple[str, str], xr.DataArray], log: bool = False) -> Chart | None:
    """A panel for each title and axis title, with a line for each run, backend and seed."""
    menus, panels = Menus(pd.DataFrame()), []
    for (title, y_title), values in curves.items():
        frame = _frame(values)
        if y_title == NATS:
            # A run that blows up would flatten the others.
            best = frame["value"].max()
            frame = frame[frame["value"] > best - 100 * (abs(best) + 1)]
        if frame.empty:
            continue
        dashes = alt.Scale(domain=values["backend"].values.tolist(), range=[[1, 0], [4, 3]])
        scale: Any = _LOG if log else {"scale": alt.Scale(zero=False)}
        lines = menus.chart(frame).mark_line(strokeWidth=1.4, point=frame["epoch"].nunique() < 10)
        panels.append(
            lines.encode(
                _epochs(frame),
                alt.Y("value:Q", title=y_title, **scale),
                coloured(values["run"].to_index().to_frame(), "run"),
                alt.StrokeDash("backend:N", scale=dashes, legend=alt.Legend(symbolType="stroke")),
                detail="seed:N",
                tooltip=["run:N", "backend:N", "seed:N", "epoch:Q", "value:Q"],
            ).properties(title=title)
        )
    return menus.finish(panels) if panels else None


def checkpoint_frame(snr: xr.Dataset) -> pd.DataFrame:
    """Each part's mean SNR, on the fixed batch and on fresh ones."""
    both = xr.concat([with_interval(snr, name) for name in _KINDS], "batch")
    both = both.assign_coords(batch=list(_KINDS.values()))
    order = ["run", "train_backend", "seed", "epoch", "estimator", "part", "M", "K", "backend"]
    frame = both.to_dataframe([*order, "batch"]).reset_index()
    roles = dict(zip(snr["parameter"].values, snr["role"].values, strict=True))
    return frame[frame["value"] > 0].assign(
        role=lambda rows: rows["part"].replace(roles),
        cell=lambda rows: [f"M = {M}, K = {K}" for M, K in zip(rows["M"], rows["K"], strict=True)],
        model=lambda rows: [
            f"{run}, trained on {backend}, seed {seed}"
            for run, backend, seed in zip(*(rows[key] for key in order[:3]), strict=True)
        ],
    )


def own_gradients(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of the estimator, M and K that each run trained with."""
    same = (frame["M"] == frame["train_M"]) & (frame["K"] == frame["train_K"])
    # The ELBO is the same however its samples are grouped.
    as_many = frame["M"] * frame["K"] == frame["train_M"] * frame["train_K"]
    own = frame["estimator"] == frame["train_estimator"]
    own &= same | (as_many & (frame["estimator"] == "vae"))
    return frame[own].drop_duplicates(["model", "epoch", "part", "backend", "batch"])


def _snr_chart(frame: pd.DataFrame, x: Any, colour: str, *picks: str, **starts: Any) -> Chart:
    menus, colours, panels = Menus(frame, *picks, **starts), coloured(frame, colour), []
    kinds = list(_KINDS.values())
    y = alt.Y("value:Q", title=SNR_TITLE, **_LOG)  # type: ignore[arg-type]
    names = list(
        dict.fromkeys([x.shorthand.split(":")[0], colour, "model", "backend", "batch", *picks])
    )
    tooltip: list[Any] = [f"{name}:N" for name in names]
    tooltip += [alt.Tooltip(f"{name}:Q", format=".3~g") for name in ("value", "low", "high")]
    for role, title in ROLES.items():
        own = frame.loc[frame["role"] == role, [*names, "value", "low", "high"]]
        base = menus.chart(own.round(6)).encode(x, y, colours)
        dashes = alt.StrokeDash("batch:N", scale=alt.Scale(domain=kinds, range=[[1, 0], [3, 3]]))
        shapes = alt.Shape("batch:N", scale=alt.Scale(domain=kinds, range=["circle", "triangle"]))
        faint = alt.condition("datum.low === 0", alt.value(0.3), alt.value(1))
        bars = base.transform_calculate(bottom="datum.low > 0 ? datum.low : datum.value / 3")
        layers = [
            base.mark_line(strokeWidth=1).encode(dashes, detail=["model:N", "backend:N"]),
            bars.mark_rule(opacity=0.5).encode(y2="bottom:Q", y=alt.Y("high:Q", title=SNR_TITLE)),
            base.mark_point(size=45).encode(shapes, opacity=faint, tooltip=tooltip),
        ]
        panels.append(alt.layer(*layers, title=title))
    return menus.finish(panels)


def snr_over_epochs(frame: pd.DataFrame, colour: str) -> Chart | None:
    """`colour` is `run` for each run's own gradient, or `estimator` for one run at a time."""
    frame = frame[frame["part"].isin(ROLES)]
    if frame["epoch"].nunique() < 2:
        return None
    picks = ["model", "cell"] if colour == "estimator" else []
    return _snr_chart(frame, _epochs(frame), colour, *picks, cell=_largest_K(frame))


def snr_by_layer(frame: pd.DataFrame) -> Chart | None:
    frame = frame[~frame["part"].isin(ROLES)]
    if frame.empty:
        return None
    x = alt.X(
        "part:N",
        title=None,
        sort=distinct(frame, "part"),
        axis=alt.Axis(labelAngle=-40, labelLimit=200),
    )
    starts = {"cell": _largest_K(frame), "epoch": int(frame["epoch"].max())}
    return _snr_chart(frame, x, "estimator", "model", "epoch", "cell", **starts)


def _largest_K(frame: pd.DataFrame) -> str:
    return str(frame["cell"].iloc[frame["K"].argmax()])
