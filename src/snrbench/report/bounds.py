"""The bound that a choice trains θ on, and how far that lies below log p(x)."""

import math

import pandas as pd

from snrbench.core.estimator_records import MIXED, RENYI
from snrbench.core.estimators import Estimator, labelled


def own_bound(estimator: Estimator, M: int, K: int) -> dict[int, float]:
    """The share of each L_K in it. L_1 is the ELBO. Empty if it is no mixture of those."""
    record, options = estimator.record, estimator.options
    if record.theta in ("L_K", "L_MK"):
        return {estimator.theta_samples(M, K): 1}
    if record.theta_on_elbo:
        return {1: 1}
    # A Rényi bound runs from L_K to the ELBO as ciwae's does, but not in a straight line.
    renyi = record.theta == RENYI and (options["alpha"] in (0, 1) or K == 1)
    if not renyi and record.theta != MIXED:
        return {}
    (elbo,) = options.values()
    shares = {1: elbo, K: 1 - elbo} if K > 1 else {1: 1}
    return {size: share for size, share in shares.items() if share}


def _name(shares: dict[int, float]) -> str:
    return " + ".join(
        f"{share:g}·" * (share < 1) + ("ELBO" if K == 1 else f"L_{K}")
        for K, share in shares.items()
    )


def with_own_gaps(rows: pd.DataFrame) -> pd.DataFrame:
    """Turn each row's `gap` and `gap_half` from those of its cell's L_K into those of its `bound`.

    Each L_K is read from the model's most precise cell with that K. Without one, the gap is NaN.
    """
    precise = rows.sort_values("gap_half", kind="stable").drop_duplicates(["model", "K"])
    cells = {(one.model, one.K): (one.gap, one.gap_half) for one in precise.itertuples()}
    found = []
    for row in rows.itertuples():
        shares = own_bound(labelled(row.estimator), row.M, row.K)
        terms = [(s, cells.get((row.model, K), (math.nan, math.nan))) for K, s in shares.items()]
        # The half intervals add, since the gaps share the error of log p(x).
        sums = (sum(s * ends[i] for s, ends in terms) if terms else math.nan for i in (0, 1))
        found.append((_name(shares), *sums))
    return rows.assign(**pd.DataFrame(found, rows.index, ["bound", "gap", "gap_half"]))
