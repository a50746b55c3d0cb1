"""The cells whose weights collapse or are heavy-tailed: marking them, and what to do about it."""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.core.estimators import labelled
from snrbench.core.models import FAMILIES
from snrbench.report.bounds import own_bound
from snrbench.report.entries import Entry, Table, plain
from snrbench.report.words import listed
from snrbench.stats import laws
from snrbench.stats.tidy import tidy

COLLAPSED, HEAVY = "collapsed", "heavy tails"
_MOST_NAMED = 3
_NEARER = {"gaussian": "variance: 0.5, offset: 0.001", "gmm": "offset: 0.03"}


class Doubt(NamedTuple):
    kind: str
    sentence: str  # which cells it concerns


class Remedy(NamedTuple):
    advice: str
    line: str  # of the experiment's config
    choices: Mapping[str, Any] = {}  # the page's menus that show a sound model, if there is one


@cache
def _weighs(label: str, M: int, K: int) -> bool:
    """The ELBO's gradient gives every sample the same weight, whatever the weights are."""
    return M * K > 1 and own_bound(labelled(label), M, K) != {1: 1}


def flags(snr: xr.Dataset) -> xr.Dataset:
    """For each estimator and cell, whether its results rest on weights of each bad kind."""
    weighs = xr.apply_ufunc(_weighs, snr["estimator"], snr["M"], snr["K"], vectorize=True)
    rests = weighs & (snr["replicates"] > 0)
    found = {COLLAPSED: laws.collapsed(snr) & rests, HEAVY: laws.heavy_tailed(snr) & rests}
    return xr.Dataset(found).reset_coords(drop=True)


def warned(values: xr.Dataset, found: xr.Dataset) -> xr.Dataset:
    """Add a `warning` in words, if any of the `flags` that the values rest on is set."""
    found = found.any([dim for dim in found.dims if dim not in values.dims])
    if not (found[COLLAPSED] | found[HEAVY]).any():
        return values
    words = np.array(["", COLLAPSED, HEAVY, f"{COLLAPSED}, {HEAVY}"], object)
    code = found[COLLAPSED] + 2 * found[HEAVY]
    return values.assign(warning=code.copy(data=words[code.values]))


def by_choice(snr: xr.Dataset) -> dict[tuple[str, str, int, int], str]:
    """The warning for each model, estimator, M and K of one backend."""
    found = flags(snr)
    rows = tidy(warned(found[HEAVY].astype(float).to_dataset(name="value"), found))
    return dict(rows.set_index(["model", "estimator", "M", "K"]).get("warning", {}))


def _rows(snr: xr.Dataset) -> pd.DataFrame:
    """A row for each model and K that was measured."""
    cells = flags(snr).assign(value=snr["replicates"].where(snr["replicates"] > 0))
    return tidy(cells.assign(tail=snr["pareto_k"]).max(["backend", "estimator", "M"]))


def _models(own: pd.DataFrame, rows: pd.DataFrame) -> str:
    """The runs in `own`, with their seeds and epochs where not all of those are in it."""
    if "run" not in rows:
        return ""
    named = []
    for run, found in own.groupby("run", sort=False):
        some = [
            f"{key.replace('train_backend', 'trained on')} {listed(map(str, values))}"
            for key in ("train_backend", "seed", "epoch")
            if len(values := sorted(set(found[key]))) < rows[key][rows["run"] == run].nunique()
        ]
        named.append(f"{run} ({'; '.join(some)})" if some else str(run))
    return f" of the run{'s' * (len(named) > 1)} {listed(named, _MOST_NAMED)}"


def doubts(snr: xr.Dataset) -> list[Doubt]:
    rows, found = _rows(snr), []
    for kind, verb in {COLLAPSED: "collapse", HEAVY: "are heavy-tailed"}.items():
        if len(own := rows[rows[kind]]):
            Ks = "K = " + listed(f"{K:,}" for K in sorted(set(own["K"])))
            Ks = "every K" if own["K"].nunique() == rows["K"].nunique() > 1 else Ks
            if len(set(own.groupby("model")["K"].agg(frozenset))) > 1:
                Ks = "some K"  # `weight_table` has each model's
            found.append(Doubt(kind, f"The weights{_models(own, rows)} {verb} at {Ks}."))
    return found


def remedy(snr: xr.Dataset, experiment: Mapping[str, Any]) -> Remedy:
    rows, family = _rows(snr), experiment["model"]["name"]
    if "run" not in rows:
        if family in _NEARER:
            return Remedy("Start q nearer the posterior", f"model: {{{_NEARER[family]}}}")
        return Remedy("Train first, to bring q nearer the posterior", "train: {epochs: 40}")
    bad = (rows[COLLAPSED] | rows[HEAVY]).groupby([rows["run"], rows["epoch"]]).any()
    if sound := [key for key, flagged in bad.items() if not flagged]:
        label, epoch = max(sound, key=lambda key: key[1])
        name, M, K = (snr[f"train_{key}"].sel(run=label).item() for key in ("estimator", "M", "K"))
        run = f"{{estimator: {json.dumps(name, ensure_ascii=False)}, M: {M}, K: {K}}}"
        return Remedy(
            f"Measure only the run {label} at epoch {epoch}, whose weights are sound",
            f"snr: {{runs: [{run}], epochs: [{epoch}]}}",
            {"run": label, "epoch": epoch},
        )
    scored = "vimco" if family in FAMILIES and FAMILIES[family].discrete else "iwae"
    K, epochs = max(64, 4 * int(snr["train_K"].max())), 2 * experiment["train"]["epochs"]
    return Remedy(
        "Try training longer and with a larger K, which makes q cover more of the posterior",
        f"train: {{runs: [{{estimator: {scored}, K: {K}}}], epochs: {epochs}}}",
    )


def weight_table(snr: xr.Dataset) -> Table:
    """Every measured model side by side, since the charts show one at a time."""
    rows = []
    for model, own in _rows(snr).groupby("model", sort=False):
        Ks = ", ".join(f"{K:,}" for K in own["K"][own[COLLAPSED]])
        heavy = Entry("yes", value="yes", state="warning") if own[HEAVY].any() else "no"
        collapse = Entry(Ks, value=Ks, state="warning") if Ks else "none"
        rows.append([model or "as it starts", plain(own["tail"].max(), ".2f"), heavy, collapse])
    return Table(["model", "Pareto k", "heavy tails", "K at which\nthe weights collapse"], rows)
