"""How well the measured gradients predict the trained likelihood, across the choices of a task.

The tasks that choose a rule, the rules and the method were fixed before any result was seen.
Changing one of them now would make the held-out figure worthless.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from snrbench.advice.ranking import forecast_order
from snrbench.core.estimators import labelled

TARGET = 0.8  # for the chosen rule's mean rank correlation on the held-out tasks
# Each half has a Gaussian task, a VAE, a discrete model and one of the examples' models.
CHOOSING = ("gaussian-near", "gaussian-far", "mixture", "vae", "missing-data")
HELD_OUT = ("gaussian-wide", "belief-network", "vae-two-layers", "item-response")
LEAST_CEILING = 0.5  # below it the seeds can't order a task's choices, so it chooses no rule
QUANTITIES = tuple(
    f"{name}_{role}"
    for name in ("snr", "snr_total", "bias", "cosine", "error")
    for role in ("theta", "phi")
)


def _forecast(rows: pd.DataFrame) -> pd.Series:
    names = {"cosine_theta": "cosine_value", "snr_total_phi": "phi_value"}
    names |= {f"cosine_theta_{end}": f"cosine_{end}" for end in ("low", "high")}
    order = forecast_order(rows.rename(columns=names)).index
    return pd.Series(-np.arange(len(order)), order)


def _mean_rank(*names: str) -> Callable[[pd.DataFrame], pd.Series]:
    """A smaller bias or error is better, and a larger SNR or cosine."""

    def score(rows: pd.DataFrame) -> pd.Series:
        ranks = (
            rows[name].rank(ascending=not name.startswith(("bias", "error")), na_option="top")
            for name in names
        )
        return sum(ranks) / len(names)

    return score


# Each gives a higher score to the choices that it expects to train better. The first wins a tie.
RULES: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "forecast": _forecast,
    **{name: _mean_rank(name) for name in QUANTITIES},
    **{
        " + ".join(names): _mean_rank(*names)
        for names in (
            ("cosine_theta", "snr_total_phi"),
            ("cosine_theta", "snr_phi"),
            ("cosine_theta", "error_phi"),
            ("error_theta", "error_phi"),
            ("error_theta", "snr_total_phi"),
            ("cosine_theta", "cosine_phi", "snr_total_phi"),
        )
    },
}


def choices(task: xr.Dataset) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A task's distinct gradients: what was measured, and each seed's test likelihood.

    Of two that are one gradient, as piwae is iwae at M = 1, the first stays. A seed that diverged
    has −∞.
    """
    measured = {
        f"{name}_{role}{end}": task[name + end].sel(role=role, drop=True)
        for name, _, role in (one.rpartition("_") for one in QUANTITIES)
        for end in ("", "_low", "_high")
    }
    rows = xr.Dataset(measured | {"declined": task["declined"]})
    frame = rows.to_dataframe(["estimator", "split"])
    frame = frame[frame["declined"] == ""]
    frame = frame.assign(estimator=frame.index.get_level_values("estimator"))
    keys = [
        labelled(label).gradient_key(M, K) for label, M, K in frame[["estimator", "M", "K"]].values
    ]
    snr = frame[["snr_theta", "snr_phi", "snr_total_phi"]].to_numpy(float)
    same = np.isclose(snr[:, None], snr[None], rtol=1e-4, atol=0).all(-1)
    frame = frame[~(np.tril(same, -1).any(1) | pd.Series(keys).duplicated().to_numpy())]
    seeds = task["seed_log_likelihood"].to_series().unstack("seed").loc[frame.index]
    # Many estimators share θ's gradient or have no bias, and rounding must not break those ties.
    frame = frame.round(5)
    return frame.reset_index(drop=True), seeds.fillna(-np.inf).reset_index(drop=True)


def _spearman(first: pd.Series, second: pd.Series) -> float:
    both = pd.concat([first, second], axis=1).dropna()
    varies = (both.nunique() > 1).all()  # a constant has no correlation
    return float(first.corr(second, method="spearman")) if varies else np.nan


def noise_ceiling(seeds: pd.DataFrame) -> float:
    """The rank correlation with the seeds' mean that the true order would be expected to reach.

    It is the root of the mean's reliability, which is that of one half of the seeds with the
    other, stepped up to all of them by the Spearman–Brown formula.
    """
    halves = map(list, combinations(seeds.columns, seeds.shape[1] // 2))
    agreement = np.mean(
        [
            _spearman(seeds[half].mean(axis=1), seeds.drop(columns=half).mean(axis=1))
            for half in halves
        ]
    )
    reliability = max(float(agreement), 0)
    return float(np.sqrt(2 * reliability / (1 + reliability)))


def correlations(board: xr.Dataset) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """With a column for each task: the quantities' rank correlations with the trained likelihood,
    the rules', and the number of choices with their ceiling.
    """
    quantities, rules, limits = {}, {}, {}
    for name in board["task"].values.tolist():
        rows, seeds = choices(board.sel(task=name, drop=True))
        trained = seeds.mean(axis=1)
        quantities[name] = {one: _spearman(rows[one], trained) for one in QUANTITIES}
        rules[name] = {rule: _spearman(score(rows), trained) for rule, score in RULES.items()}
        limits[name] = {"choices": len(rows), "ceiling": noise_ceiling(seeds)}
    return pd.DataFrame(quantities), pd.DataFrame(rules), pd.DataFrame(limits)


def chosen_rule(rules: pd.DataFrame, limits: pd.DataFrame) -> str:
    """The rule with the highest mean on the choosing tasks. One that orders nothing scores 0."""
    usable = [name for name in CHOOSING if limits.loc["ceiling", name] >= LEAST_CEILING]
    return str(rules[usable].fillna(0).mean(axis=1).idxmax())
