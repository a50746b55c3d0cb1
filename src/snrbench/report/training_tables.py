"""The tables of training.nc, as text."""

import numpy as np
import xarray as xr

from snrbench.core.models import ROLES, Array, Gaussian
from snrbench.report.entries import BLANK, Entry, Table, absent, plain, to_error, with_error
from snrbench.report.evaluation_text import collapse
from snrbench.report.frames import DECLINED, DIVERGED, MISSING
from snrbench.report.words import SYMBOLS
from snrbench.stats.runs import PAIRED, run_choices
from snrbench.training.evaluation import COLLAPSED_KL

_TITLES = {
    "iwae_64": "IWAE-64",
    "elbo": "ELBO",
    "iwae_64_gap": "gap to\nIWAE-64",
    "elbo_gap": "gap to\nELBO",
    "ess": "effective\nsample size",
    "active_units": "active\nunits",
    "top_active_units": "of them in\nthe top layer",
}
_IN_A_PAPER = ("log_likelihood", "elbo", "active_units")
_MOST_BASELINES = 20


def score_name(training: xr.Dataset) -> str:
    """That of the bound by which runs are scored."""
    return f"L_{training.attrs['evaluation_samples']}"


def _titles(training: xr.Dataset) -> dict[str, str]:
    return {"log_likelihood": score_name(training)} | _TITLES


def _with_error(value: float, error: float, sign: str = "") -> str:
    return with_error(value, error, sign) if np.isfinite(value) else "–"


def over_seeds(run: xr.Dataset, name: str) -> Entry:
    value, spread = float(run[name].mean()), float(run[f"{name}_sd"])
    if np.isnan(value):
        return _no_score(run)
    return Entry(_with_error(value, spread), value=value, sd=spread)


def _no_score(run: xr.Dataset) -> Entry:
    if run["log_likelihood"].notnull().any():
        return BLANK
    if run["diverged_step"].any():
        return absent(DIVERGED)
    return absent(DECLINED if (run["declined"] != "").any() else MISSING)


def _score(run: xr.Dataset, name: str) -> Entry:
    value, error, spread = (float(run[name + end].mean()) for end in ("", "_se", "_sd"))
    if np.isnan(value):
        return _no_score(run)
    text = _with_error(value, error)
    text += f"\nsd {to_error(spread, spread)}" if np.isfinite(spread) else ""
    return Entry(text, value=value, se=error, sd=spread)


def _missing(training: xr.Dataset) -> xr.DataArray:
    """The seeds that have no result yet, in a partial report."""
    ended = (training["diverged_step"] > 0) | (training["declined"] != "")
    return training["log_likelihood"].isnull() & training["iwae_64"].isnull() & ~ended


def has_rivals(training: xr.Dataset) -> bool:
    """Whether some runs differ only in their learning rate."""
    known = [key for key in run_choices(training) if key[0]]  # a missing run has no settings
    return len(set(known)) < len(known)


def score_table(training: xr.Dataset) -> Table:
    """A row for each run and backend, with the mean over the seeds."""
    titles = _titles(training)
    names = [name for name in titles if name in training]
    choosing = has_rivals(training) and training.attrs["validation_points"] > 0
    rows = []
    for label in training["run"].values.tolist():
        for backend in training["backend"].values.tolist():
            run = training.sel(run=label, backend=backend)
            steps = dict(zip(run["seed"].values, run["diverged_step"].values, strict=True))
            notes = [f"seed {seed} diverged at step {n:,}" for seed, n in steps.items() if n]
            notes += [f"declined: {reason}" for reason in set(run["declined"].values) if reason]
            if short := int(run["short_groups"].sum()):
                notes.append(f"groups left out, with too few finite weights: {short:,}")
            if seeds := run["seed"].values[_missing(run).values].tolist():
                notes.append(f"missing: seed {', '.join(map(str, seeds))}")
            named = Entry("\n".join([label, *notes]), value=label, notes="; ".join(notes))
            rows.append([named, backend, *(_score(run, name) for name in names)])
            if choosing:
                score, chosen = _score(run, "validation_log_likelihood"), bool(run["selected"])
                rows[-1].append(Entry(score + "\nchosen" * chosen, **score.fields, chosen=chosen))
    extra = [f"validation\n{score_name(training)}"] if choosing else []
    paper = tuple(2 + i for i, name in enumerate(names) if name in _IN_A_PAPER)
    return Table(["run", "backend", *(titles[name] for name in names), *extra], rows, 2, paper)


def pair_tables(training: xr.Dataset) -> dict[str, Table]:
    """A table for each baseline, those with a chosen learning rate first."""

    def difference(pair: xr.Dataset, name: str) -> str:
        value, error, low, high = (
            float(pair[f"{name}_difference{end}"]) for end in ("", "_se", "_low", "_high")
        )
        ends = (to_error(end, high - value, "+") for end in (low, high))
        interval = "\n{} to {}".format(*ends) if np.isfinite(low) else ""
        text = _with_error(value, error, "+") + interval
        return Entry(text, value=value, se=error, low=low, high=high)

    labels = training["run"].values.tolist()
    chosen = training["selected"].any("backend")
    tables = {}
    for baseline in sorted(labels, key=lambda run: not chosen.sel(run=run))[:_MOST_BASELINES]:
        rows = []
        for label in (label for label in labels if label != baseline):
            for backend in training["backend"].values.tolist():
                pair = training.sel(run=label, baseline=baseline, backend=backend)
                seeds = plain(int(pair["paired_seeds"]))
                rows.append([label, backend, seeds, *(difference(pair, name) for name in PAIRED)])
        if rows:
            header = ["run", "backend", "seeds", *(_titles(training)[name] for name in PAIRED)]
            tables[f"Each run less {baseline}"] = Table(header, rows, 2)
    return tables


def unit_table(kl: Array) -> Table:
    """Each latent unit's KL, the largest first."""
    rows = [
        [plain(int(unit)), plain(kl[unit], "z.3f"), "collapsed" if kl[unit] < COLLAPSED_KL else ""]
        for unit in np.argsort(-kl, kind="stable")
    ]
    return Table(["unit", "KL, nats", "state"], rows)


def latents(training: xr.Dataset) -> dict[str, tuple[str, Table]]:
    """For each run, a sentence and the `unit_table` of its first backend and seed that has a KL."""
    found = {}
    for label in training["run"].values.tolist() if "kl" in training else ():
        own = training["kl"].sel(run=label).stack(place=["backend", "seed"]).dropna("place")
        if own.sizes["place"]:
            (backend, seed), kl = own["place"].values[0], own.isel(place=0).values
            found[f"{label}, on {backend} with seed {seed}"] = collapse(kl), unit_table(kl)
    return found


def role_distances(training: xr.Dataset) -> xr.Dataset:
    """Each role's distance from the optimum at the last epoch."""
    last = training["distance"].isel(epoch=-1).reset_coords(drop=True)
    # Only the Gaussian model has a known optimum.
    roles = np.array([Gaussian(1).role(name) for name in last["parameter"].values])
    squares = {role: last.isel(parameter=roles == role) ** 2 for role in ROLES}
    return xr.Dataset({r: v.sum("parameter", skipna=False) ** 0.5 for r, v in squares.items()})


def distance_table(training: xr.Dataset) -> Table:
    ended = role_distances(training).mean("seed").to_dataframe(["run", "backend"])
    rows = [
        [*names, *(plain(row[role], ".3g") for role in ROLES)] for names, row in ended.iterrows()
    ]
    return Table(["run", "backend", *(f"distance of {SYMBOLS[role]}" for role in ROLES)], rows, 2)
