"""Measuring a trial's choices on a briefly trained model, and dropping those that are beaten."""

import math
from collections.abc import Sequence
from typing import Any

from snrbench.advice.ranking import forecast_order, measured_rows
from snrbench.advice.trial import Choice, racing
from snrbench.backends.protocol import Backend
from snrbench.core.estimators import Estimator
from snrbench.measurement.cells import measure_cells
from snrbench.measurement.problem import Cell, Problem
from snrbench.store.collect import collect

REPLICATES = 200
# The names in advice.nc, and in a ranking's rows.
_MEASURED = {
    f"{name}{end}": f"{column}_{end[1:] or 'value'}"
    for name, column in {"cosine": "cosine", "snr_theta": "theta", "snr_phi": "phi"}.items()
    for end in ("", "_low", "_high")
} | {"bias_phi": "phi_bias"}


def reference_K(choices: Sequence[Choice]) -> int:
    """Large enough for L_K's gradient to stand for that of log p(x), beside these choices."""
    return max(1000, 10 * max(one.M * one.K for one in choices))


def measure_choices(
    backend: Backend, problem: Problem, choices: Sequence[Choice], estimators: Sequence[Estimator]
) -> None:
    """Add each choice's direction, noise, bias and place in the forecast to its values."""
    cells = [Cell(M, K, REPLICATES) for M, K in dict.fromkeys((one.M, one.K) for one in choices)]
    found = measure_cells(backend, problem, estimators, cells, "{}", reference_K(choices))
    axes: dict[str, Sequence[Any]] = {
        "backend": [backend.name],
        "estimator": [one.label for one in estimators],
        "M": sorted({cell.M for cell in cells}),
        "K": sorted({cell.K for cell in cells}),
    }
    by_key = {(one.estimator, one.M, one.K): one for one in choices}
    rows = measured_rows(collect(found, axes, "{}", problem.seed), backend.name)
    rows = rows[[key in by_key for key in rows[["estimator", "M", "K"]].itertuples(index=False)]]
    for place, (_, row) in enumerate(forecast_order(rows).iterrows(), 1):
        values = by_key[row["estimator"], row["M"], row["K"]].values
        values |= {name: float(row[column]) for name, column in _MEASURED.items()}
        values |= {"forecast_rank": place} | ({} if row["phi_biased"] else {"bias_phi": 0})


def drop_beaten(choices: Sequence[Choice]) -> None:
    """Put out each choice that another beats in both θ's direction and φ's noise.

    Beating takes intervals that don't overlap, in both, and a K at least as large: at a smaller
    one, φ's gradient is cleaner only because it follows a looser bound. The baseline always stays.
    """

    def beats(rival: Choice, own: Choice) -> bool:
        return rival.K >= own.K and all(
            rival.values.get(f"{name}_low", math.nan) > own.values.get(f"{name}_high", math.nan)
            for name in ("cosine", "snr_phi")
        )

    measured = racing(choices)
    unbeaten = [one for one in measured if not any(beats(rival, one) for rival in measured)]
    for own in measured[1:]:
        if rival := next((one for one in unbeaten if beats(one, own)), None):
            own.outcome, own.beaten_by, own.rates = "dominated", rival.name, []
