"""What the leaderboard keeps of a measured cell."""

import numpy as np
import xarray as xr

from snrbench.compare.suite.tasks import split_label
from snrbench.core.models import ROLES
from snrbench.stats import laws
from snrbench.stats.tidy import biased, named, relative, with_interval

# θ should follow the likelihood. That doesn't depend on φ, which can only follow the bound.
_TARGETS = {"theta": "log_p", "phi": "L_K"}


def summary(cell: xr.Dataset) -> xr.Dataset:
    """Along `estimator`, `split` and `role`."""
    M, K = cell["M"].item(), cell["K"].item()
    bad = bool((laws.collapsed(cell) | laws.heavy_tailed(cell)).any())
    cell = cell.squeeze(["backend", "M", "K"], drop=True)
    roles = []
    for role in ROLES:
        part, target = cell.sel(part=role, drop=True), _TARGETS[role]
        found = {
            **named(with_interval(part, "snr_mean"), "snr"),
            **named(with_interval(part, "snr_total_mean"), "snr_total"),
            **named(relative(part, "bias", "L_K"), "bias"),
            **named(relative(part, "bias", "own"), "own_bias"),
            **named(with_interval(part.sel(target=target, drop=True), "cosine"), "cosine"),
            **named(relative(part, "mse", target), "error"),
        }
        found["biased"] = biased(part)
        exact = cell["snr_exact"].values[:, cell["role"].values == role]
        found["snr_exact"] = xr.DataArray(np.mean(exact, 1), dims="estimator")
        roles.append(xr.Dataset(found).expand_dims(role=[role], axis=-1))
    joined = xr.concat(roles, "role").assign(
        unmeasured=cell["declined"], fit_steps=cell["fit_steps"]
    )
    joined["bad_weights"] = "estimator", np.full(cell.sizes["estimator"], bad)
    return joined.expand_dims(split=[split_label(M, K)], axis=1).drop_attrs()
