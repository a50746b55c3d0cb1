"""Comparing two backends' moments, each measured on its own noise.

If the backends agree, their 2R replicates are exchangeable, and the split into backends gives them
balanced random signs. For any values y that depend on a replicate and on the pooled sample,

    T = |Σ sign · (y − ȳ)| / √Σ (y − ȳ)²

exceeds t with probability at most 2·exp(−t²/2) under independent signs (Hoeffding's inequality).
Such signs are balanced with probability at least 1/(2√R), so under balanced ones the probability
is at most 4√R·exp(−t²/2). That holds at any R and for any tails, far out where a normal
approximation doesn't. y is the gradient for the means, and its squared deviation for the variances.

With `replicates: auto` the counts may differ. The larger is then taken to be the smaller, which
overstates the error.
"""

import math

import numpy as np
import xarray as xr

from snrbench.core.limits import EXPERIMENTS
from snrbench.measurement.crosscheck import AGREE, BOUND, DISAGREE, INCONCLUSIVE, UNCHECKED

STUDY_FALSE_ALARM_RATE = 1e-4
# Each experiment gets a fixed share of that rate, so its verdict doesn't depend on the others.
FALSE_ALARM_RATE = STUDY_FALSE_ALARM_RATE / EXPERIMENTS
HEAVY_KURTOSIS = 20
ROUNDING_UNITS = 100


def threshold(tests: int, replicates: int, rate: float) -> float:
    """The value that some T among `tests` exceeds with a probability of at most `rate`."""
    return math.sqrt(2 * math.log(4 * math.sqrt(replicates) * tests / rate))


def compare_moments(snr: xr.Dataset, dtype: str, rate: float = FALSE_ALARM_RATE) -> xr.Dataset:
    """The largest T and a verdict for each cell, estimator and parameter of a two-backend `snr`."""
    R = snr["replicates"].min("backend")
    resolution = ROUNDING_UNITS * float(np.finfo(dtype).eps)
    with np.errstate(all="ignore"):
        statistic, heavy = _gradient_statistic(snr, R, resolution)
        m2 = snr["bound_se"] ** 2 * (snr["replicates"] - 1)
        of_bound = _mean_statistic(snr["bound"], m2, R, resolution * abs(snr["bound"]))
    measured = R > 0
    tests = int(measured.sum()) * (2 * snr.sizes["estimator"] * snr.sizes["coordinate"] + 1)
    limit = threshold(tests, int(R.max()), rate)

    # A value that is finite on one backend only is a disagreement. On neither, it shows nothing.
    finite = (snr["grad_std"] < np.inf).sum("backend")
    # A user's estimator runs on one backend. With short groups, R overstates the replicates.
    declined = ~snr["declined"].isin([""]).all("backend")
    short = (snr["short_groups"] > 0).any("backend")
    unusable = heavy | (finite == 0) | short
    statistic = statistic.where(~unusable).where((finite != 1) | declined, np.inf)
    measured = measured & ~declined

    names = list(dict.fromkeys(snr["parameter"].values.tolist()))
    largest, doubtful = [], []
    for name in names:
        entries = {"coordinate": snr["parameter"].values == name}
        largest.append(statistic.isel(entries).fillna(0).max("coordinate"))
        doubtful.append(unusable.isel(entries).mean("coordinate") > 0.5)
    largest.append(of_bound.broadcast_like(largest[0]))
    doubtful.append(of_bound.isnull().broadcast_like(doubtful[0]))
    worst, weak = (
        xr.concat(parts, "parameter").assign_coords(parameter=[*names, BOUND])
        for parts in (largest, doubtful)
    )
    powerless = limit >= (2 * R) ** 0.5  # T can't exceed √(2R)
    verdict = xr.where(worst > limit, DISAGREE, xr.where(weak | powerless, INCONCLUSIVE, AGREE))
    return xr.Dataset(
        {
            "moments_statistic": worst.where(measured),
            "moments_verdict": verdict.where(measured, UNCHECKED),
        },
        attrs={"moments_threshold": limit, "moments_tests": tests, "false_alarm_rate": rate},
    ).transpose(..., "estimator", "M", "K", "parameter")


def _gap(values: xr.DataArray) -> xr.DataArray:
    return abs(values.isel(backend=0, drop=True) - values.isel(backend=1, drop=True))


def _mean(values: xr.DataArray) -> xr.DataArray:
    return values.mean("backend", skipna=False)


def _mean_statistic(
    mean: xr.DataArray, m2: xr.DataArray, R: xr.DataArray, rounding: xr.DataArray
) -> xr.DataArray:
    gap = _gap(mean)
    statistic = gap * (R / 2 / (_mean(m2) + gap**2 / 4)) ** 0.5
    return statistic.where(~(gap <= _mean(rounding)), 0)


def _gradient_statistic(
    snr: xr.Dataset, R: xr.DataArray, resolution: float
) -> tuple[xr.DataArray, xr.DataArray]:
    """Each coordinate's larger T, and whether it is heavy-tailed."""
    mean, std = snr["grad_mean"], snr["grad_std"]
    m2 = std**2 * (R - 1) / R
    m3 = snr["grad_skewness"].fillna(0) * m2**1.5
    m4 = snr["grad_kurtosis"].fillna(1) * m2**2
    # Where an estimator has no noise, the backends differ by their rounding alone.
    rounding = resolution * (mean**2 + m2).mean(["estimator", "coordinate"]) ** 0.5

    shift = mean - _mean(mean)
    second = m2 + shift**2
    fourth = m4 + 4 * shift * m3 + 6 * shift**2 * m2 + shift**4
    of_variance = _gap(second) * (R / 2 / (_mean(fourth) - _mean(second) ** 2)) ** 0.5
    # An estimator's noise depends on how it was fitted, and the backends' fits may drift apart.
    fitted = (snr["fit_steps"] > 0).any("backend") if "fit_steps" in snr else False
    of_variance = of_variance.where((_gap(std) > _mean(rounding)) & np.logical_not(fitted), 0)
    statistic = xr.apply_ufunc(np.fmax, _mean_statistic(mean, m2, R, rounding), of_variance)
    heavy = _mean(fourth) > HEAVY_KURTOSIS * _mean(second) ** 2
    return statistic.reset_coords(drop=True), heavy.reset_coords(drop=True)
