"""The tables, as text."""

import json
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.crosscheck import DISAGREE, INCONCLUSIVE, UNCHECKED
from snrbench.report.frames import OTHER_AXIS, slope_frame

_SYMBOLS = {"theta": "θ", "phi": "φ"}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def _number(value: float, form: str) -> str:
    return format(value, form).replace("-", "−")


def slope_tables(frame: pd.DataFrame, axis: str, floor: float) -> dict[str, Table]:
    """A table for each model, at the smallest value of the other axis."""
    other = OTHER_AXIS[axis]
    slopes = slope_frame(frame[frame[other] == frame[other].min()], axis, floor)
    backends = slopes["backend"].unique()
    header = ["estimator"]
    for symbol in _SYMBOLS.values():
        header += [f"{symbol}, theory", *(f"{symbol}, {backend}" for backend in backends)]
    tables = {}
    for model, of_model in slopes.groupby("model", sort=False):
        rows = []
        for estimator, lines in of_model.groupby("estimator", sort=False):
            row = [estimator]
            for role in _SYMBOLS:
                own = lines[lines["role"] == role]
                fits = {
                    fit.backend: f"{_number(fit.exponent, '+.2f')} ({fit.low:.0f}–{fit.high:.0f})"
                    for fit in own.dropna().itertuples()
                }
                row.append(_number(own["predicted"].iloc[0], "+.1f") if len(own) else "")
                row += [fits.get(backend, "not resolved") for backend in backends]
            rows.append(row)
        tables[model] = Table(header, rows)
    return tables


def likelihood_table(training: xr.Dataset) -> Table:
    def score(value: float, error: float) -> str:
        if not np.isfinite(value):
            return "diverged"
        return _number(value, ".2f") + (f" ± {error:.2f}" if np.isfinite(error) else "")

    scores = training.drop_dims("epoch").to_dataframe(["run", "backend", "seed"]).reset_index()
    rows = [
        [
            *(row.run, row.backend, str(row.seed)),
            score(row.log_likelihood, row.log_likelihood_se),
            score(row.iwae_64, row.iwae_64_se),
        ]
        for row in scores.itertuples()
    ]
    return Table(["run", "backend", "seed", "log p(x)", "IWAE-64"], rows)


def crosscheck_table(crosscheck: xr.Dataset) -> Table:
    rows = []
    for estimator in crosscheck["estimator"].values.tolist():
        own = crosscheck.sel(estimator=estimator)
        row = [estimator]
        for check in ("gradient", "training"):
            failed = (own["verdict"].sel(check=check) == DISAGREE).any()
            error = float(own[f"{check}_error"].max(skipna=False))
            row.append(f"{'DISAGREE' if failed else 'agree'}: {error:.1e}")
        rows.append([*row, _moments_summary(own)])
    return Table(["estimator", "gradients", "training", "moments"], rows)


def _moments_summary(crosscheck: xr.Dataset) -> str:
    verdicts = crosscheck.get("moments_verdict")
    total = 0 if verdicts is None else int((verdicts != UNCHECKED).sum())
    if verdicts is None or total == 0:
        return "not measured"
    failed, doubtful = (int((verdicts == verdict).sum()) for verdict in (DISAGREE, INCONCLUSIVE))
    largest = f"largest T {float(crosscheck['moments_statistic'].max()):.1f}"
    if failed:
        return f"DISAGREE in {failed} of {total} tensors, {largest}"
    if doubtful == total:
        return "inconclusive"
    rest = f", {doubtful} inconclusive" if doubtful else ""
    return f"agree in {total - doubtful} of {total} tensors{rest}, {largest}"


def provenance_table(datasets: Mapping[str, xr.Dataset]) -> Table:
    def versions(dataset: xr.Dataset) -> str:
        return ", ".join(f"{k} {v}" for k, v in json.loads(dataset.attrs["versions"]).items())

    keys = ("format_version", "seed", "device", "kernel", "git_commit")
    rows = [[key, *(str(dataset.attrs[key]) for dataset in datasets.values())] for key in keys]
    rows.append(["versions", *map(versions, datasets.values())])
    return Table(["", *(f"{kind}.nc" for kind in datasets)], rows)
