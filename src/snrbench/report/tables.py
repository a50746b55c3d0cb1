"""The tables, as text."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.estimators import labelled, table_order
from snrbench.measurement.crosscheck import AGREE, DISAGREE, INCONCLUSIVE, TOLERANCES, UNCHECKED
from snrbench.report.entries import (
    BLANK,
    Entry,
    Table,
    absent,
    between,
    number,
    plain,
    snr_entry,
    with_error,
    with_warnings,
)
from snrbench.report.frames import with_state
from snrbench.report.words import SYMBOLS, listed
from snrbench.stats.laws import QUANTITIES
from snrbench.stats.tidy import CHECKPOINT, ROUNDING, relative, roles_in, tidy, with_interval


def slope(value: float, half: float) -> str:
    return with_error(value, half, "+") if np.isfinite(half) else f"{number(value, '+.2f')} ± ∞"


def _range(fit: Any) -> Entry:
    first, last = int(fit["first"]), int(fit["last"])
    return Entry(f"{first:,}–{last:,}", first=first, last=last)


def _each_model(
    frame: pd.DataFrame, keys: list[str], header: list[str], entries: Callable[[Any], list[str]]
) -> dict[str, Table]:
    """A table for each model, with a row for each value of `keys`, finished by `entries`."""
    frame = frame.assign(part=frame["part"].map(SYMBOLS).fillna("") if "part" in frame else "")
    header = [*("role" if key == "part" else key for key in keys), *header]
    found = {}
    for model, own in frame.groupby("model", sort=False):
        groups = list(own.groupby(keys, sort=False))
        table = Table(header, [[*names, *entries(rows)] for names, rows in groups], len(keys))
        marks = (max(rows["warning"].fillna("")) if "warning" in rows else "" for _, rows in groups)
        found[model] = with_warnings(table, marks)
    return found


def law_tables(laws: pd.DataFrame) -> dict[str, Table]:
    def entries(rows: pd.DataFrame) -> list[str]:
        fits = {
            fit.quantity: Entry(
                f"{slope(fit.value, fit.high - fit.value)}\n"
                + (f"theory {number(fit.theory, '+g')}: " if np.isfinite(fit.theory) else "")
                + fit.verdict,
                **{key: getattr(fit, key) for key in ("value", "low", "high", "theory", "verdict")},
            )
            for fit in rows.itertuples()
        }
        return [_range(rows.iloc[0]), *(fits.get(quantity, BLANK) for quantity in QUANTITIES)]

    keys = [key for key in ("setting", "estimator", "part", "backend") if key in laws]
    return _each_model(laws, keys, ["fitted", "SNR", "|mean|", "sd"], entries)


def mechanism_tables(fits: pd.DataFrame) -> dict[str, Table]:
    def entries(rows: pd.DataFrame) -> list[str]:
        fit = rows.iloc[0]
        value, half = fit["value"], fit["half"]
        exponent = Entry(slope(value, half), value=value, low=value - half, high=value + half)
        return [_range(fit), exponent, plain(fit["theory"], "+g")]

    return _each_model(
        fits, ["quantity", "part", "backend"], ["fitted", "exponent", "theory"], entries
    )


def bias_tables(snr: xr.Dataset) -> dict[str, Table]:
    """At the smallest M, and the largest K that was measured there."""
    snr = snr.isel(M=0)
    if not snr["replicates"].any():
        return {}
    measured = (snr["replicates"] > 0).any([dim for dim in snr["replicates"].dims if dim != "K"])
    snr = snr.sel(K=[snr["K"].values[measured.values][-1]])
    columns = {
        "SNR": with_state(with_interval(snr, "snr_mean"), snr),
        "‖bias‖ / ‖∇L_K‖": relative(snr, "bias", "L_K"),
        "cosine with ∇L_K": with_interval(snr.sel(target="L_K", drop=True), "cosine"),
        "RMS error / ‖∇L_K‖": relative(snr, "mse", "L_K"),
    }

    def entries(rows: pd.DataFrame) -> list[str]:
        found = {row.column: between(row.value, row.low, row.high) for row in rows.itertuples()}
        own = rows.iloc[0]
        found["SNR"] = (
            absent(own["state"])
            if np.isnan(own["value"])
            else snr_entry(*own[["value", "low", "high"]])
        )
        return [plain(own["K"]), *(found.get(column, BLANK) for column in columns)]

    frame = pd.concat(tidy(values).assign(column=column) for column, values in columns.items())
    return _each_model(frame, ["estimator", "part", "backend"], ["K", *columns], entries)


def discrete_tables(snr: xr.Dataset) -> dict[str, Table]:
    """What each estimator for discrete latents pays for φ, in the largest cell. Empty if none."""
    labels = [one for one in snr["estimator"].values.tolist() if labelled(one).record.draws]
    if not labels or not snr["replicates"].any():
        return {}
    measured = (snr["replicates"] > 0).any([dim for dim in snr["replicates"].dims if dim != "K"])
    snr = snr.isel(M=0).sel(K=[snr["K"].values[measured.values][-1]], part=roles_in(snr))
    bias, error = relative(snr, "bias", "own"), relative(snr, "mse", "own")
    noise = (error[["value"]] ** 2 - bias[["value"]] ** 2).clip(min=0) ** 0.5
    columns = {"bias": bias.where(~(bias["value"] <= ROUNDING), 0), "noise": noise}

    def entries(rows: pd.DataFrame) -> list[str]:
        found = {row.column: row for row in rows.itertuples()}
        own, spread = found.get("bias"), found.get("noise")
        shown = between(own.value, own.low, own.high) if own else BLANK
        if own and own.high > own.low:  # on one line, so that the table fits the first screen
            text = with_error(own.value, own.high - own.value) if own.low else f"< {own.high:.2g}"
            shown = Entry(text, **shown.fields)
        return [shown, plain(spread.value, ".2g") if spread else BLANK]

    frame = pd.concat(tidy(values).assign(column=column) for column, values in columns.items())
    frame = frame[frame["part"] != "theta"].iloc[::-1].sort_values("estimator", key=_cooling)
    return _each_model(frame, ["estimator", "part", "backend"], [*columns], entries)


def _cooling(labels: pd.Series) -> pd.Series:
    """Sorts each estimator from its highest temperature down."""
    return labels.map(lambda k: (table_order(k)[0], -labelled(k).options.get("tau", 0)))


def cell_table(layers: pd.DataFrame) -> Table:
    """Every row of `frames.layer_frame`, for a CSV."""
    cell = ["backend", "estimator", "M", "K", "role", "layer", "batch", "state", "warning"]
    keys = [key for key in (*CHECKPOINT, *cell) if key in layers]
    rows = [
        [*map(str, labels), Entry("", value=value, low=low, high=high)]
        for *labels, value, low, high in layers[[*keys, "value", "low", "high"]].itertuples(False)
    ]
    return Table([*keys, "SNR"], rows)


def _tensors(found: xr.DataArray, lead: str) -> str:
    """The tensors in which something is `found`, each with its K where it is not at every one."""
    if not found.any():
        return ""
    named = []
    for name in found["parameter"].values.tolist():
        if (own := found.sel(parameter=name)).any():
            at = own.any([dim for dim in own.dims if dim != "K"])
            Ks = [] if at.all() else [f"{K:,}" for K in at["K"].values[at.values]]
            named.append(f"{name} (K = {listed(Ks)})" if Ks else name)
    return lead + ", ".join(named)


def _failed(text: str) -> Entry:
    return Entry(text, value=text, state=DISAGREE)


def crosscheck_table(crosscheck: xr.Dataset) -> Table:
    rows = []
    for estimator in crosscheck["estimator"].values.tolist():
        own = crosscheck.sel(estimator=estimator)
        row = [estimator]
        for check in TOLERANCES:
            verdicts = own["verdict"].sel(check=check)
            errors = own[f"{check}_error"]
            if (verdicts == DISAGREE).any():
                text = f"DISAGREE: {float(errors.max(skipna=False)):.1e}"
                row.append(_failed(text + _tensors(verdicts == DISAGREE, "\nin ")))
            elif (verdicts == AGREE).any():
                rest = _tensors(verdicts == INCONCLUSIVE, "\ninconclusive, by overflow: ")
                row.append(f"agree: {float(errors.max()):.1e}{rest}")
            else:
                row.append(
                    "not used here" if (verdicts == UNCHECKED).all() else "inconclusive: overflow"
                )
        rows.append([*row, _moments_summary(own)])
    return Table(["estimator", "gradients", "twins", "training", "moments"], rows)


def _moments_summary(crosscheck: xr.Dataset) -> str:
    verdicts = crosscheck.get("moments_verdict")
    total = 0 if verdicts is None else int((verdicts != UNCHECKED).sum())
    if verdicts is None or total == 0:
        return "not measured"
    failed, doubtful = (int((verdicts == verdict).sum()) for verdict in (DISAGREE, INCONCLUSIVE))
    largest = f"largest T {float(crosscheck['moments_statistic'].max()):.1f}"
    if failed:
        text = f"DISAGREE in {failed} of {total} comparisons, {largest}"
        return _failed(text + _tensors(verdicts == DISAGREE, "\nin "))
    if doubtful == total:
        return "inconclusive in every tensor"
    rest = _tensors(verdicts == INCONCLUSIVE, "\ninconclusive: ")
    return f"agree in {total - doubtful} of {total} comparisons, {largest}{rest}"


def provenance_table(datasets: Mapping[str, xr.Dataset]) -> Table:
    def versions(dataset: xr.Dataset) -> str:
        return ", ".join(f"{k} {v}" for k, v in json.loads(dataset.attrs["versions"]).items())

    keys = ("format_version", "seed", "device", "kernel", "git_commit")
    rows = [[key, *(str(dataset.attrs[key]) for dataset in datasets.values())] for key in keys]
    rows.append(["versions", *map(versions, datasets.values())])
    return Table(["attribute", *(f"{kind}.nc" for kind in datasets)], rows)
