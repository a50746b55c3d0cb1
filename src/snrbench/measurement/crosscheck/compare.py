"""The cross-check's dataset and what it found."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from snrbench.measurement.crosscheck import AGREE, DISAGREE, INCONCLUSIVE, TOLERANCES, UNCHECKED
from snrbench.measurement.crosscheck.moments import compare_moments
from snrbench.store.layout import describe

CHECKS = {
    "gradient": "gradients on the same noise",
    "twin": "twins on the same noise",
    "training": "training on the same noise",
    "moments": "moments on independent noise",
}
_WORST_LAST = [UNCHECKED, INCONCLUSIVE, AGREE, DISAGREE]


class Disagreement(NamedTuple):
    check: str
    estimator: str
    parameters: list[str]


def relative_error(first: xr.Dataset, second: xr.Dataset, name: str) -> xr.DataArray:
    """‖first − second‖ over the larger of their norms, for each estimator and tensor."""
    sizes = first["trained_sizes" if name == "trained" else "gradient_sizes"].values
    starts = np.cumsum(sizes) - sizes

    def norms(values: xr.DataArray) -> np.ndarray:
        squares = values**2
        if "replicate" in values.dims:
            squares = squares.sum("replicate", skipna=False)
        return np.asarray(np.sqrt(np.add.reduceat(squares.values, starts, axis=-1)))

    scale = np.maximum(norms(first[name]), norms(second[name]))
    error = norms(first[name] - second[name]) / np.where(scale == 0, 1, scale)
    return xr.DataArray(error, [first["estimator"], first["parameter"]])


def _overflows(values: xr.DataArray) -> xr.DataArray:
    return ~(abs(values) < np.inf).all([dim for dim in values.dims if dim != "estimator"])


def compare(
    first: xr.Dataset, second: xr.Dataset, snr: xr.Dataset | None, dtype: str
) -> xr.Dataset:
    """From two backends' probes and, if it was measured, their SNR."""
    result = xr.Dataset(
        {
            "gradient_error": relative_error(first, second, "gradient"),
            "twin_error": relative_error(first, second, "twin"),
            "training_error": relative_error(first, second, "trained").where(first["was_trained"]),
        }
    )
    verdicts = []
    for check, tolerance in TOLERANCES.items():
        error, name = result[f"{check}_error"], "trained" if check == "training" else check
        # A model that overflows on both backends shows nothing. On one alone, it is a disagreement.
        overflow = _overflows(first[name]) & _overflows(second[name])
        failed = xr.where(error.isnull() & overflow, INCONCLUSIVE, DISAGREE)
        verdicts.append(xr.where(error <= tolerance, AGREE, failed))
        result.attrs[f"{check}_tolerance"] = tolerance
    verdicts[-1] = verdicts[-1].where(first["was_trained"], UNCHECKED)

    overall = xr.full_like(verdicts[0], UNCHECKED)
    if snr is not None and snr["replicates"].any():
        moments = compare_moments(snr, dtype).reindex(
            estimator=result["estimator"], fill_value={"moments_verdict": UNCHECKED}
        )
        result = result.assign(moments.data_vars).assign_attrs(moments.attrs)
        cells = [dim for dim in moments.dims if dim not in overall.dims]
        for verdict in _WORST_LAST:
            overall = xr.where((moments["moments_verdict"] == verdict).any(cells), verdict, overall)
    result["verdict"] = xr.concat([*verdicts, overall], "check").assign_coords(check=list(CHECKS))
    for key, values in list(result.data_vars.items()):
        result[key] = values.astype(str) if values.dtype == object else values
    return describe(result)


def disagreements(crosscheck: xr.Dataset) -> list[Disagreement]:
    found = []
    for check, meaning in CHECKS.items():
        for estimator in crosscheck["estimator"].values.tolist():
            failed = crosscheck["verdict"].sel(check=check, estimator=estimator) == DISAGREE
            if failed.any():
                parameters = crosscheck["parameter"].values[failed.values].tolist()
                found.append(Disagreement(meaning, estimator, parameters))
    return found
