"""The table of built-in estimators, for the command and the docs."""

import math

from snrbench.core.estimator_records import BUILT_IN
from snrbench.core.estimators import Estimator

_POWERS = {0.5: "K^½", -0.5: "K^−½", -1.5: "K^−3/2"}
_DRAWS = {"relaxed": "a relaxed z", "antithetic": "one binary layer", "summed": "few states"}


def _power(estimator: Estimator) -> str:
    signal, noise = estimator.exponents("phi", "K")
    return "not known" if math.isnan(signal - noise) else _POWERS[signal - noise]


def _twin(estimator: Estimator) -> str:
    twin = estimator.twin
    return (
        "itself" if twin == estimator else f"`{twin.name}`" if twin.name in BUILT_IN else "its own"
    )


def estimator_table() -> str:
    rows = [["name, with defaults", "θ follows", "φ follows", "SNR(φ)", "twin", "needs", "source"]]
    rows.append(["---"] * len(rows[0]))
    for name, record in BUILT_IN.items():
        cases = [Estimator(name, tuple(dict.fromkeys(record.options, v).items())) for v in (0.5, 0)]
        columns = []
        for describe in (_power, _twin):
            inside, at_zero = map(describe, cases)
            columns.append(inside if inside == at_zero else f"{inside}; {at_zero} at 0")
        needs = {
            "a path": record.needs_path,
            _DRAWS.get(record.draws, ""): record.draws,
            "a score": record.needs_score,
            "independent rows": record.needs_independent_rows,
            f"K ≥ {record.least_K}": record.least_K > 1,
        }
        described = [
            f"`{Estimator(name).key}`",
            record.theta,
            record.phi,
            *columns,
            ", ".join(need for need, holds in needs.items() if holds),
        ]
        rows.append([*described, record.paper.short if record.paper else ""])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
