"""The page's table of the measured choices."""

import csv

import numpy as np
import pytest
import xarray as xr
from helpers import DATA, cell_of, drawn_problem

from snrbench.backends import load_backend
from snrbench.core.estimators import labelled
from snrbench.report import pages
from snrbench.report.bounds import own_bound
from snrbench.report.choice_table import section
from snrbench.report.results import Results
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
    return collect(cells, axes, "{}", 0).assign(pareto_k=0.0)


def tables(snr, training=None, **budgets):
    seconds = (snr.M * snr.K / 1000).expand_dims(backend=["torch"], estimator=LABELS)
    datasets = {"cost": xr.Dataset({"seconds": seconds}), "training": training}
    found = section(Results("toy", {"advice": budgets}, ["torch"], "", datasets), snr)
    return {one.words: one.tables.get("") for one in found["budgets"]}


def column(table, title):
    """By estimator, M and K."""
    place = table.header.index(title)
    return {(row[0], int(row[1]), int(row[2])): row[place] for row in table.rows}


def test_a_budget_keeps_the_cells_that_fit_and_no_declined_one(snr):
    found = tables(snr, samples=[1, 30], seconds=[0.0001, 0.002])
    assert {budget: one and len(one.rows) for budget, one in found.items()} == {
        "1 sample a point": 3,
        "30 samples a point": 10,
        "0.1 ms a step": None,
        "2 ms a step": 3,
    }
    assert list(tables(snr, samples=[1])) == ["1 sample a point"]
    assert tables(snr) == {"": found["30 samples a point"]}


def test_a_row_has_what_was_measured_of_its_choice(snr):
    table, stl = tables(snr)[""], ("stl", 1, 30)
    own = snr.sel(backend="torch", estimator="stl", M=1, K=30)
    assert column(table, "SNR\nof φ")[stl].fields == {
        key: own[f"snr_mean{end}"].sel(part="phi")
        for key, end in {"value": "", "low": "_low", "high": "_high"}.items()
    }
    cosine = column(table, "θ's cosine with\n∇log p(x)")[stl].fields["value"]
    assert cosine == own.cosine.sel(part="theta", target="log_p")
    exact = snr.grad_mean_exact.sel(backend="torch", M=1, K=30)[:, snr.role == "phi"]
    target, mean = exact.sel(estimator=["iwae", "stl"]).values
    bias = np.linalg.norm(mean - target) / np.linalg.norm(target)
    assert float(column(table, "bias\nof φ")[stl]) == pytest.approx(bias, rel=0.1)
    assert set(column(table, "bias\nof θ").values()) == {"none found"}


@pytest.mark.parametrize("role", ["shared", "phi"])
def test_a_model_without_one_of_the_roles_has_its_rows(snr, role):
    """Shared parameters stand for φ, and a model with no θ still has φ's SNR."""
    if role == "shared":
        other = snr.assign_coords(
            {key: snr[key].where(snr[key] != "phi", "shared").variable for key in ("part", "role")}
        )
    else:
        other = snr.assign(snr_mean=snr.snr_mean.where(snr.part != "theta"))
    found, whole = (column(tables(one)[""], "SNR\nof φ") for one in (other, snr))
    assert found == whole


def test_a_row_has_the_gap_of_the_bound_that_it_trains(snr):
    def gaps_of(snr):
        entries = column(tables(snr)[""], "gap of its\nbound, nats")
        return {key: one.fields["value"] for key, one in entries.items() if one != "not measured"}

    named = snr.assign_coords(estimator=["vae", "piwae", "ciwae:beta=0.25", "jvi"])
    gaps = gaps_of(named)
    elbo, tight = (snr.bound_gap.sel(M=M, K=K).item() for M, K in [(30, 1), (1, 30)])
    assert elbo > 10 * tight
    assert gaps["vae", 1, 30] == gaps["vae", 30, 1] == elbo
    assert gaps["piwae", 30, 1] == gaps["piwae", 1, 30] == tight
    assert gaps["ciwae:beta=0.25", 1, 30] == pytest.approx(0.25 * elbo + 0.75 * tight)
    assert ("jvi", 1, 30) not in gaps
    # With no cell at K = 1, nothing measured the ELBO.
    assert gaps_of(named.sel(K=[30])) == {("piwae", 1, 30): tight}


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


def test_a_trained_score_goes_to_the_rows_with_its_gradient(snr):
    runs = {"run": ["a", "b"], "estimator": ("run", ["dreg", "vae"])}
    training = xr.Dataset(
        {"selected": ("run", [True, True]), "log_likelihood": (("run", "seed"), [[-5.0], [-6.0]])},
        runs | {"M": ("run", [1, 1]), "K": ("run", [30, 30])},
    ).expand_dims(backend=["torch"])
    scores = column(tables(snr, training)[""], "trained\nlog p(x)")
    shown = {key: score for key, score in scores.items() if score != "–"}
    assert shown == {("dreg", 1, 30): "−5.00", ("iwae", 30, 1): "−6.00"}


def test_a_page_of_stored_results_lists_the_choices_within_its_budget(monkeypatch):
    monkeypatch.setattr(pages, "_vega", str)  # drawing the charts takes seconds
    snr = xr.load_dataset(DATA / "format-1" / "snr.nc")
    model = {"name": "gaussian", "dim": 2, "points": 4, "offset": 0.3}
    experiment = {"model": model, "train": {"epochs": 2}, "advice": {"samples": [1]}}
    page = pages.experiment_page(Results("toy", experiment, ["torch"], "", {"snr": snr}))
    assert "<b>Within 1 sample a point</b>" in page.html and "forecast" not in page.html
    assert "<code>advice: {samples: 1, trial: {}}</code>" in page.html
    text = dict(page.exports.files())["tables/choices_1.csv"].decode("utf-8-sig")
    rows = csv.DictReader(text.splitlines())
    assert snr.K.max() > 1 and {(row["estimator"], row["K"]) for row in rows} == {("iwae", "1")}
