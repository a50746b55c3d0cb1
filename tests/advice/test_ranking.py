"""The forecast, and the sentence above it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import cell_of, drawn_problem
from hypothesis import given
from hypothesis import strategies as st

import snrbench
from snrbench.advice.bounds import own_bound
from snrbench.advice.ranking import forecast_order, rank_choices
from snrbench.backends import load_backend
from snrbench.core.errors import UserError
from snrbench.core.estimators import labelled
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
    assert sentence == (
        "Within 30 samples a point, the forecast puts stl with K = 30 first. Its gradient for φ is "
        "biased. No training has tested that."
    )
    own = leaders.sel(backend="torch", estimator="stl", M=1, K=30, part="phi")
    assert table.rows[0][:3] == ["stl", "1", "30"]
    assert float(table.rows[0][5].split()[0]) == pytest.approx(own.snr_mean.item(), rel=0.01)
    exact = snr.grad_mean_exact.sel(backend="torch", M=1, K=30)[:, snr.role == "phi"]
    target, stl = exact.sel(estimator=["iwae", "stl"]).values
    bias = np.linalg.norm(stl - target) / np.linalg.norm(target)
    assert float(table.rows[0][7]) == pytest.approx(bias, rel=0.1)
    assert all(row[6] == "none found" for row in table.rows)


def test_a_row_has_the_gap_of_the_bound_that_it_trains(snr):
    named = snr.assign_coords(estimator=["vae", "piwae", "ciwae:beta=0.25", "jvi"])
    gaps = snrbench.rank(named, 30).set_index(["estimator", "M", "K"]).bound_gap
    elbo, tight = (snr.bound_gap.sel(M=M, K=K).item() for M, K in [(30, 1), (1, 30)])
    assert elbo > 10 * tight
    assert gaps["vae", 1, 30] == gaps["vae", 30, 1] == elbo
    assert gaps["piwae", 30, 1] == gaps["piwae", 1, 30] == tight
    assert gaps["ciwae:beta=0.25", 1, 30] == pytest.approx(0.25 * elbo + 0.75 * tight)
    assert np.isnan(gaps["jvi", 1, 30])
    # With no cell at K = 1, nothing measured the ELBO.
    without = snrbench.rank(named.sel(K=[30]), 30).set_index("estimator").bound_gap
    assert without.dropna().to_dict() == {"piwae": tight}


@pytest.mark.parametrize(
    ("label", "shares"),
    [
        *((label, {}) for label in ("vr_iwae", "tvo", "m.py:f")),
        ("vr_dreg:alpha=0", {8: 1}),
        ("vr_iwae:alpha=1", {1: 1}),
        ("vargrad", {1: 1}),
        ("u_dreg", {8: 1}),
    ],
)
def test_a_bound_is_named_only_if_it_is_a_mixture_of_measured_ones(label, shares):
    assert own_bound(labelled(label), 2, 8) == shares


def test_a_clean_gradient_of_a_loose_bound_does_not_lead(snr):
    ranked = snrbench.rank(snr, 30)
    cleanest = ranked.loc[ranked.snr_phi.idxmax()]
    assert (cleanest.M, cleanest.K) == (30, 1)
    assert ranked.K.tolist() == [30] * 4 + [1] * 6
    assert ranked.index.tolist() == list(range(1, 11))
    own = snr.sel(backend="torch", estimator=ranked.estimator[1], M=1, K=30)
    assert ranked.cosine[1] == own.cosine.sel(part="theta", target="log_p")
    assert ranked.snr_phi_low[1] == own.snr_mean_low.sel(part="phi")


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ({"samples": 4, "seconds": 1}, "not both"),
        ({"seconds": 1}, "pass cost=True"),
        ({"samples": 0}, "samples"),
        ({"samples": 29}, "no measured cell fits a budget of 29 samples"),
    ],
)
def test_a_budget_that_cannot_be_ranked(snr, budget, message):
    with pytest.raises(UserError, match=message):
        snrbench.rank(snr.sel(M=[1], K=[30]), **budget)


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
    assert "Of the 2 that were trained, dreg with K = 30 did best" in sentence
    assert ending in sentence
    shown = {tuple(row[:3]): row[-1] for row in table.rows if row[-1] != "–"}
    assert shown == {("dreg", "1", "30"): "−5.00", ("iwae", "30", "1"): "−6.00"}


ROW = st.tuples(
    st.sampled_from([1, 4, 16]), st.floats(0.5, 1), st.floats(0, 0.05), st.floats(0, 99)
)


@given(st.lists(ROW, min_size=1, max_size=8))
def test_noise_never_outweighs_direction_or_a_tighter_bound(drawn):
    K, cosine, half, noise = map(np.array, zip(*drawn, strict=True))
    ends = {"cosine_value": cosine, "cosine_low": cosine - half, "cosine_high": cosine + half}
    rows = pd.DataFrame({"estimator": "iwae", "M": 16 // K, "K": K, "phi_value": noise} | ends)
    ordered = forecast_order(rows)
    assert sorted(ordered.index) == list(rows.index)
    first, best = ordered.iloc[0], rows.iloc[cosine.argmax()]
    assert first.cosine_value >= best.cosine_value - 0.01 or first.cosine_high >= best.cosine_low
    assert rows.K[cosine >= first.cosine_value].max() <= first.K
