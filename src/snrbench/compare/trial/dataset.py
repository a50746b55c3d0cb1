"""advice.nc: the finished trials of an experiment's budgets."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from snrbench.compare.race import Choice
from snrbench.compare.trial.state import Trial
from snrbench.core.estimators import format_number
from snrbench.stats.missing import with_reasons
from snrbench.stats.tidy import ends
from snrbench.store.layout import ADVICE_VARIABLES, describe

# Attributes: how many runs met rows with no density in training, and how many in a score.
DENSITY_COUNTS = ("runs_with_short_groups", "runs_with_no_density")
_VALUES = (
    *(key for name in ("cosine", "snr_theta", "snr_phi", "gain") for key in ends(name)),
    *("bias_phi", "regret_high", "points_error", "seconds", "epochs", "seeds"),
    *("validation_log_likelihood", "validation_gain", "log_likelihood"),
)


def advice_dataset(
    states: Mapping[Trial, Sequence[Choice]], checkpoints: Mapping[Trial, str] | None = None
) -> xr.Dataset:
    """A choice that is not in a budget has NaN there, and an empty `outcome`.

    `checkpoints` has the file of each recommendation's best run.
    """
    columns: dict[str, tuple[str, int, int, float]] = {}
    rows: list[dict[str, Choice]] = []
    for choices in states.values():
        rows.append({})
        for one in choices:
            # A choice that was never trained has no learning rate.
            label = one.name + "".join(f"-lr{format_number(rate)}" for rate in one.rates)
            columns[label] = one.estimator, one.M, one.K, one.rates[0] if one.rates else math.nan
            rows[-1][label] = one

    def variable(value: Callable[[Choice], object], missing: object) -> tuple[tuple[str, str], Any]:
        table = [[value(row[k]) if k in row else missing for k in columns] for row in rows]
        return ("budget", "choice"), np.array(table, type(missing))

    def measured(name: str, one: Choice) -> float:
        return one.values.get(name, math.nan)

    labels = [{one.name: label for label, one in row.items()} for row in rows]
    beaten_by = [
        [own.get(row[k].beaten_by, "") if k in row else "" for k in columns]
        for row, own in zip(rows, labels, strict=True)
    ]
    variables = {
        "recommended": variable(lambda one: one.outcome == "recommended", False),
        "is_baseline": (
            ("budget", "choice"),
            [[k == next(iter(row)) for k in columns] for row in rows],
        ),
        "outcome": variable(lambda one: one.outcome, ""),
        "beaten_by": (("budget", "choice"), beaten_by),
        "checkpoint": ("budget", [(checkpoints or {}).get(trial, "") for trial in states]),
    } | {name: variable(partial(measured, name), math.nan) for name in _VALUES}
    along_choice = zip(
        ("estimator", "M", "K", "learning_rate"), zip(*columns.values(), strict=True), strict=True
    )
    coordinates = {
        "budget": [float(trial.budget) for trial in states],
        "budget_unit": ("budget", [trial.unit for trial in states]),
        "choice": list(columns),
    } | {name: ("choice", list(values)) for name, values in along_choice}
    return with_reasons(describe(xr.Dataset(variables, coordinates), ADVICE_VARIABLES))
