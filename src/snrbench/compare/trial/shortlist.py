"""Measuring a trial's choices on a briefly trained model, for its shortlist."""

from collections.abc import Sequence
from typing import Any

from snrbench.backends.protocol import Backend
from snrbench.compare.measured import measured_rows
from snrbench.compare.race import Choice
from snrbench.core.estimators import Estimator
from snrbench.measurement.cells import measure_cells
from snrbench.measurement.problem import Cell, Problem
from snrbench.stats.tidy import ends
from snrbench.store.collect import collect

REPLICATES = 200
_MEASURED = (*ends("cosine"), *ends("snr_theta"), *ends("snr_phi"), "bias_phi")


def reference_K(choices: Sequence[Choice]) -> int:
    """Large enough for L_K's gradient to stand for that of log p(x), beside these choices."""
    return max(1000, 10 * max(one.M * one.K for one in choices))


def measure_choices(
    backend: Backend, problem: Problem, choices: Sequence[Choice], estimators: Sequence[Estimator]
) -> None:
    """Add each choice's direction, noise and bias to its values."""
    cells = [Cell(M, K, REPLICATES) for M, K in dict.fromkeys((one.M, one.K) for one in choices)]
    found = measure_cells(backend, problem, estimators, cells, "{}", reference_K(choices))
    axes: dict[str, Sequence[Any]] = {
        "backend": [backend.name],
        "estimator": [one.label for one in estimators],
        "M": sorted({cell.M for cell in cells}),
        "K": sorted({cell.K for cell in cells}),
    }
    by_key = {(one.estimator, one.M, one.K): one for one in choices}
    for _, row in measured_rows(collect(found, axes, "{}", problem.seed), backend.name).iterrows():
        if choice := by_key.get((row["estimator"], row["M"], row["K"])):
            choice.values |= {name: float(row[name]) for name in _MEASURED}
            choice.values |= {} if row["biased_phi"] else {"bias_phi": 0}
