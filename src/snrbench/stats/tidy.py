"""Variables of snr.nc as rows of a table, for tables and charts."""

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.models import ROLES, SHARED

CHECKPOINT = ["run", "train_backend", "seed", "epoch"]
_FIELDS = ("value", "low", "high")
ROUNDING = 1e-5  # a relative bias below this may be float32's alone


def roles_in(snr: xr.Dataset) -> list[str]:
    """θ and φ, and the shared role if the model has it."""
    return [role for role in (*ROLES, SHARED) if role in snr["part"].values]


def tidy(values: xr.Dataset, layers: bool = False) -> pd.DataFrame:
    """A row wherever `value` is finite, or a `state` says why not.

    `model` names the checkpoint, the latest epoch first. `part` has the roles, or all `layers`.
    """
    if "epoch" in values.dims:
        values = values.sortby("epoch", ascending=False)
    if "part" in values.dims and not layers:
        values = values.sel(part=roles_in(values))
    order = [dim for dim in (*CHECKPOINT, "estimator", "part") if dim in values.dims]
    order += [str(dim) for dim in values.dims if dim not in order]
    frame = values.reset_coords(drop=True).to_dataframe(order).reset_index()
    finite = np.isfinite(frame["value"])
    frame = frame.assign(value=frame["value"].where(finite))
    frame = frame[frame["state"] != "" if "state" in frame else finite]
    if "run" not in frame:
        return frame.assign(model="")
    labels = [
        f"{run}, trained on {backend}, seed {seed}, epoch {epoch}"
        for run, backend, seed, epoch in frame[CHECKPOINT].itertuples(index=False)
    ]
    return frame.assign(model=labels)


def ends(name: str) -> list[str]:
    """The names of a variable and of the ends of its interval."""
    return [name, f"{name}_low", f"{name}_high"]


def with_interval(snr: xr.Dataset, name: str) -> xr.Dataset:
    """A variable and the ends of its interval, as `value`, `low` and `high`."""
    return snr[ends(name)].rename(dict(zip(ends(name), _FIELDS, strict=True)))


def named(values: xr.Dataset, name: str) -> dict[str, xr.DataArray]:
    """The reverse of `with_interval`."""
    return {key: values[field] for key, field in zip(ends(name), _FIELDS, strict=True)}


def biased(snr: xr.Dataset) -> xr.DataArray:
    """Whether the bias against L_K's gradient can be told from zero, and from rounding."""
    own = snr[["bias", "bias_low", "target_norm"]].sel(target="L_K", drop=True)
    return (own["bias_low"] > 0) & (own["bias"] > ROUNDING * own["target_norm"])


def relative(snr: xr.Dataset, name: str, target: str) -> xr.Dataset:
    """`bias`, or the root of `mse`, over the target's norm, where that can be told from zero."""
    own = snr.sel(target=target, drop=True)
    values = with_interval(own, name) ** (0.5 if name == "mse" else 1)
    norm = with_interval(own, "target_norm").where(own["target_norm_low"] > 0)
    # Each end over the norm's other end, so that the interval allows for both errors.
    return values / norm.rename(low="high", high="low")
