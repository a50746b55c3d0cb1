"""Fitting power laws in K and M, and judging them against the theory."""

import numpy as np
import xarray as xr

from snrbench.core.estimators import labelled

QUANTITIES = {"snr": "snr_mean", "signal": "signal", "noise": "noise"}
AGREES, DISAGREES, EARLY, UNRESOLVED = "agrees", "disagrees", "not yet asymptotic", "unresolved"
NO_THEORY = "no prediction"

TOLERANCE = 0.05  # an exponent this near the theory's agrees with it
WIDEST = 0.15  # a wider half interval settles nothing
HEAVY_PARETO_K = 1 / 3  # above it the weights have no third moment, and the theorem needs four
_FEW_EFFECTIVE_SAMPLES = 10  # the laws' corrections go as one over the effective sample size


def collapsed(snr: xr.Dataset) -> xr.DataArray:
    """The cells in which one or two samples carry each group."""
    return snr["ess"] < (snr["K"] ** (1 / 3)).clip(max=5) * (1 - 1e-9)


def heavy_tailed(snr: xr.Dataset) -> xr.DataArray:
    return snr["pareto_k"] > HEAVY_PARETO_K


def fit(snr: xr.Dataset, name: str, axis: str, up_to: xr.DataArray | None = None) -> xr.Dataset:
    """The slope of log `name` in log `axis` over its last decade, and over at least two values.

    Cells are independent, so their half intervals add in squares. Where one of those in the range
    can't be told from zero, the half interval is infinite.
    """
    # Bare variables, since aligning coordinates would take most of the time.
    value, low, high = (snr[name + end].variable for end in ("", "_low", "_high"))
    size = snr[axis].variable.to_base_variable().astype(float).where(value > 0)
    if up_to is not None:
        size = size.where(size <= up_to.variable)
    last = size.max(axis)
    start = xr.apply_ufunc(np.minimum, last / 10, size.where(size < last).max(axis))
    used = size >= start
    with np.errstate(all="ignore"):
        x = xr.apply_ufunc(np.log, size.where(used))
        weights = (x - x.mean(axis)) / ((x - x.mean(axis)) ** 2).sum(axis)
        error = xr.apply_ufunc(np.log, xr.apply_ufunc(np.maximum, high / value, value / low))
        error = xr.where(error < np.inf, (weights * error) ** 2, np.inf).where(used)
        exponent = (weights * xr.apply_ufunc(np.log, value)).sum(axis, min_count=2)
    return xr.Dataset(
        {
            "exponent": exponent,
            "half": error.sum(axis, min_count=2) ** 0.5,
            "first": size.where(used).min(axis),
            "last": last.where(used.any(axis)),
        },
        {dim: snr.coords[dim].variable for dim in exponent.dims if dim in snr.coords},
    )


def predicted(snr: xr.Dataset, axis: str) -> xr.DataArray:
    roles = dict(zip(snr["parameter"].values, snr["role"].values, strict=True))
    of_parts = [str(roles.get(part, part)) for part in snr["part"].values]
    estimators = map(labelled, snr["estimator"].values.tolist())
    exponents = np.array([[one.exponents(r, axis) for r in of_parts] for one in estimators], float)
    if axis == "K" and "kl_weight" in snr.attrs:  # the laws in K are those of a weight of 1
        exponents[:] = np.nan
    signal, noise = np.moveaxis(exponents, -1, 0)
    coordinates = {"estimator": snr["estimator"], "part": snr["part"]}
    stacked = xr.DataArray([signal - noise, signal, noise], dims=["quantity", *coordinates])
    return stacked.assign_coords(coordinates | {"quantity": list(QUANTITIES)})


def laws(snr: xr.Dataset, axis: str) -> xr.Dataset:
    """The variables `<axis>_exponent…`, for each line of cells along `axis`."""
    lasts = [fit(snr, name, axis) for name in QUANTITIES.values()]
    befores = [
        fit(snr, name, axis, last["first"])
        for name, last in zip(QUANTITIES.values(), lasts, strict=True)
    ]
    found, before = (
        xr.concat(fits, "quantity").assign_coords(quantity=list(QUANTITIES))
        for fits in (lasts, befores)
    )
    theory = predicted(snr, axis)
    exponent, half = found["exponent"], found["half"]
    miss = abs(exponent - theory)

    # A miss counts against the theory only if the slope has stopped moving, and the theory applies.
    drift = abs(exponent - before["exponent"]) + (half**2 + before["half"] ** 2) ** 0.5
    few = (snr["ess"] < _FEW_EFFECTIVE_SAMPLES) & (snr[axis] >= found["first"])
    pooling = [e for e in snr["estimator"].values.tolist() if labelled(e).record.pools_groups]
    weights_matter = axis == "K" or snr["estimator"].isin(pooling)
    doubtful = (few | heavy_tailed(snr)).any(axis).reset_coords(drop=True) & weights_matter
    agrees, steady = miss <= half + TOLERANCE, drift < miss / 4
    # If the slope of the signal or the noise is still moving, the SNR's may only look steady.
    moving = (~agrees & ~steady & (half <= WIDEST) & miss.notnull()).any("quantity")
    verdict = xr.where(steady & ~moving & ~doubtful, DISAGREES, EARLY)
    verdict = xr.where(agrees, AGREES, verdict)
    verdict = xr.where(theory.isnull(), NO_THEORY, verdict)
    verdict = xr.where(half <= WIDEST, verdict, UNRESOLVED).where(exponent.notnull(), "")
    variables = {
        "": exponent,
        "_low": exponent - half,
        "_high": exponent + half,
        "_first": found["first"],
        "_last": found["last"],
        "_theory": theory,
        "_verdict": verdict.astype(str),
    }
    return xr.Dataset(
        {f"{axis}_exponent{end}": values for end, values in variables.items()}
    ).transpose(..., "part", "quantity")
