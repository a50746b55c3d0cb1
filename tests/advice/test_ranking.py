"""The ranking, and the sentence above it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import cell_of, drawn_problem
from hypothesis import given
from hypothesis import strategies as st

from snrbench.advice.ranking import rank_choices
from snrbench.backends import load_backend
from snrbench.report.ranking import section
from snrbench.store.collect import collect
from snrbench.store.provenance import provenance

LABELS, CELLS = ["iwae", "dreg", "stl", "vimco"], [(1, 1), (1, 30), (30, 1)]


@pytest.fixture(scope="module")
def snr():
    backend, problem = load_backend("torch", "cpu", "float32"), drawn_problem(3, 2, offset=0.2)
    cells = [
        cell_of(backend, problem, LABELS, *cell, 2000).assign_attrs(provenance("{}", 0))
        for cell in CELLS
    ]
    axes = {"backend": ["torch"], "estimator": LABELS, "M": [1, 30], "K": [1, 30]}
    return collect(cells, axes, "{}", 0)


def ranking(snr, training=None, **budgets):
    seconds = (snr.M * snr.K / 1000).expand_dims(backend=["torch"], estimator=LABELS)
    found = section(rank_choices(snr, xr.Dataset({"seconds": seconds}), training, budgets))[
        "rankings"
    ]
    return {budget: models.get("") for budget, models in found.items()}


def test_a_budget_keeps_the_cells_that_fit_and_no_declined_one(snr):
    found = ranking(snr, samples=[1, 30], seconds=[0.0001, 0.002])
    counts = {budget: one and len(one.table.rows) for budget, one in found.items()}
    assert counts == {
        "1 sample a point": 3,
        "30 samples a point": 10,
        "0.1 ms a step": None,
        "2 ms a step": 3,
    }
    assert list(ranking(snr)) == ["30 samples a point", "30 ms a step"]


def test_the_sentence_names_a_leaders_bias_and_claims_nothing_of_training(snr):
    leaders = snr.copy(deep=True)
    for end in ("", "_low", "_high"):
        leaders[f"snr_mean{end}"].loc[{"estimator": "stl", "K": 30, "part": "phi"}] *= 100
    sentence, table = ranking(leaders)["30 samples a point"]
    own = leaders.sel(backend="torch", estimator="stl", M=1, K=30, part="phi")
    value = f"{own.snr_mean:.3g} [{own.snr_mean_low:.3g}, {own.snr_mean_high:.3g}]"
    assert f"for φ it is {value}, that of stl (M = 1, K = 30), biased, and with no bias" in sentence
    assert "nothing here says which gives the better model" in sentence
    assert table.rows[0][:3] == ["stl", "1", "30"]
    assert table.rows[0][4].startswith("#1  ")
    exact = snr.grad_mean_exact.sel(backend="torch", M=1, K=30)[:, snr.role == "phi"]
    target, stl = exact.sel(estimator=["iwae", "stl"]).values
    bias = np.linalg.norm(stl - target) / np.linalg.norm(target)
    assert float(table.rows[0][6]) == pytest.approx(bias, rel=0.1)
    # For θ, the estimators at one M and K are the same gradient.
    assert all("=" in row[3] and row[5] == "none found" for row in table.rows)


@pytest.mark.parametrize(
    ("low", "ending"),
    [(0.1, "beyond the spread"), (-0.1, "but within the spread"), (np.nan, "one seed can't show")],
)
def test_a_trained_lead_is_claimed_only_with_an_interval(snr, low, ending):
    runs = {"run": ["a", "b"], "estimator": ("run", ["dreg", "vae"]), "baseline": ["a", "b"]}
    training = xr.Dataset(
        {
            "selected": ("run", [True, True]),
            "log_likelihood": (("run", "seed"), [[-5.0], [-6.0]]),
            "log_likelihood_difference_low": (("run", "baseline"), [[0, low], [-2, 0]]),
        },
        runs | {"M": ("run", [1, 1]), "K": ("run", [30, 30])},
    ).expand_dims(backend=["torch"])
    sentence, table = ranking(snr, training)["30 samples a point"]
    assert "dreg (M = 1, K = 30) has the best likelihood" in sentence
    assert ending in sentence
    shown = {tuple(row[:3]): row[-1] for row in table.rows if row[-1] != "–"}
    assert shown == {("dreg", "1", "30"): "−5.00", ("iwae", "30", "1"): "−6.00"}


@given(st.lists(st.tuples(st.floats(0, 9), st.floats(0, 2)), min_size=1, max_size=8))
def test_only_an_interval_wholly_above_outranks(pairs):
    value, half = np.array(pairs).T
    rows = pd.DataFrame({"phi_value": value, "phi_low": value - half, "phi_high": value + half})
    rank, tied = ranks(rows, "phi")
    assert rank[value.argmax()] == 1
    for i, j in zip(*np.triu_indices(len(rows), 1), strict=True):
        if value[i] - half[i] > value[j] + half[j]:
            assert rank[i] < rank[j]
        elif value[j] - half[j] <= value[i] + half[i]:
            assert tied[i] and tied[j]
