"""The measured choices of an snr.nc, as rows: what the shortlist reads, and the page shows."""

import pandas as pd
import xarray as xr

from snrbench.core.models import ROLES, SHARED
from snrbench.stats.tidy import biased, relative, tidy, with_interval

CHOICE = ["estimator", "M", "K"]


def measured_rows(snr: xr.Dataset, backend: str) -> pd.DataFrame:
    """A row for each model, estimator and cell: from `backend`, or where it declined, the other."""
    name = "snr_total_mean" if "snr_total_mean" in snr else "snr_mean"
    by_role = with_interval(snr, name).assign(
        biased=biased(snr), bias=relative(snr, "bias", "L_K")["value"]
    )
    # Where a role has no parameters of its own, the shared ones stand for it.
    roles = set(snr["role"].values)
    parts = {role: SHARED if role not in roles and SHARED in roles else role for role in ROLES}
    columns = {
        f"{role}_{key}": values.sel(part=parts[role], drop=True)
        for role in ROLES
        for key, values in by_role.items()
    }
    cosine = with_interval(snr.sel(target="log_p", part=parts["theta"], drop=True), "cosine")
    columns |= {f"cosine_{key}": values for key, values in cosine.items()}
    gap = {"gap": snr["bound_gap"], "gap_half": snr["bound_gap_high"] - snr["bound_gap"]}
    measured = columns["theta_value"].fillna(columns["phi_value"])
    frame = tidy(xr.Dataset(columns | gap | {"value": measured}))
    frame = frame.sort_values("backend", key=lambda names: names != backend, kind="stable")
    return frame.drop_duplicates(["model", *CHOICE]).sort_index()
