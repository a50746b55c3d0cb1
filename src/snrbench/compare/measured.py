"""The measured choices of an snr.nc, as rows: what the shortlist reads, and the page shows."""

import pandas as pd
import xarray as xr

from snrbench.core.models import ROLES, SHARED
from snrbench.stats.tidy import biased, ends, named, relative, tidy, with_interval

CHOICE = ["estimator", "M", "K"]


def measured_rows(snr: xr.Dataset, backend: str) -> pd.DataFrame:
    """A row for each model, estimator and cell: from `backend`, or where it declined, the other.

    The cosine, the SNRs and the biases have their names in advice.nc.
    """
    name, roles = "snr_total_mean" if "snr_total_mean" in snr else "snr_mean", snr["role"].values
    columns = {"gap": snr["bound_gap"], "gap_half": snr["bound_gap_high"] - snr["bound_gap"]}
    for role in ROLES:
        # Where a role has no parameters of its own, the shared ones stand for it.
        own = snr.sel(part=SHARED if role not in roles and SHARED in roles else role, drop=True)
        columns |= named(with_interval(own, name), f"snr_{role}")
        columns[f"bias_{role}"] = relative(own, "bias", "L_K")["value"]
        columns[f"biased_{role}"] = biased(own)
        if role == "theta":
            columns |= {key: own[key].sel(target="log_p", drop=True) for key in ends("cosine")}
    frame = tidy(xr.Dataset(columns | {"value": columns["snr_theta"].fillna(columns["snr_phi"])}))
    frame = frame.sort_values("backend", key=lambda names: names != backend, kind="stable")
    return frame.drop_duplicates(["model", *CHOICE]).sort_index()
