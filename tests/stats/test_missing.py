"""Every NaN in a result has a reason. conftest.py holds that for each dataset that a test makes."""

import html
from dataclasses import replace

import numpy as np
import own_models
import pytest
import xarray as xr
from helpers import DISCRETE, MODELS, ROOT, cell_of, own_estimator, problem_for
from hypothesis import given, settings
from hypothesis import strategies as st

import snrbench
from snrbench.backends import load_backend
from snrbench.report.gaps import nan_table
from snrbench.stats.missing import ATTRIBUTE, UNKNOWN, missing_values

STORED = [
    path
    for path in sorted((ROOT / "tests").rglob("*.nc"))
    if not path.stem.startswith(("epoch-", "step-", "checkpoint"))
]


def assert_each_nan_has_one_reason(dataset):
    found = list(missing_values(dataset))
    assert [one.name for one in found if one.reason == UNKNOWN] == []
    for name, variable in dataset.variables.items():
        if variable.dtype.kind == "f":
            times = sum(one.where.values.astype(int) for one in found if one.name == name)
            assert (times == np.isnan(variable.values)).all(), name


def stored_reasons(dataset):
    holding = [one for one in dataset.variables.values() if one.isnull().any()]
    return {line for one in holding for line in one.attrs[ATTRIBUTE].splitlines()}


@pytest.mark.parametrize("path", STORED, ids=lambda path: "/".join(path.parts[-2:]))
def test_in_the_results_of_earlier_versions(path):
    assert_each_nan_has_one_reason(xr.load_dataset(path))


@pytest.mark.slow
@pytest.mark.xdist_group("study")
def test_a_study_stores_each_reason_and_its_pages_show_them(finished):
    seen = set()
    for path in (finished.path / "results").glob("*/*.nc"):
        dataset = xr.load_dataset(path)
        assert_each_nan_has_one_reason(dataset)
        page = html.unescape((finished.path / f"reports/{path.parent.name}.html").read_text())
        assert [reason for reason in stored_reasons(dataset) if reason not in page] == []
        seen |= stored_reasons(dataset)
    assert len(seen) > 10


@settings(max_examples=20)
@given(
    st.sampled_from([*MODELS.values(), *DISCRETE.values()]),
    st.sampled_from([0, 1, 30, 1e10, 1e30]),
    st.sampled_from([2, 3, 4, 19, 20, 38, 39]),
    st.integers(1, 3),
)
def test_at_any_scale_and_count(model, scale, replicates, K):
    problem = problem_for(model, 2)
    problem = replace(problem, parameters={k: v * scale for k, v in problem.parameters.items()})
    backend, labels = load_backend("torch", "cpu", "float32"), ["iwae", "stl", "rws", "vimco"]
    assert_each_nan_has_one_reason(cell_of(backend, problem, labels, 1, K, replicates))


def test_a_nan_without_a_cause_is_not_given_one():
    snr = xr.load_dataset(ROOT / "tests/release/140f9cd/calls/cell.nc")
    snr.snr_mean.loc[{"estimator": "iwae", "part": "phi"}] = np.nan
    assert [one.name for one in missing_values(snr) if one.reason == UNKNOWN] == ["snr_mean"]


@snrbench.estimator(surrogate=True)
def naive(draw):
    return draw.log_weights().total.exp().mean(-1).log()


def test_a_surrogate_whose_weights_underflow_is_declined(torch32):
    near, own = problem_for(MODELS["gaussian"]), own_estimator(naive)
    assert cell_of(torch32, near, [own], 1, 4, 20).declined.item() == ""
    far = replace(near, x=near.x + 100)
    alone = cell_of(torch32, far, [own], 1, 4, 20)
    assert "not finite in 20 of 20 replicates, as when weights underflow" in alone.declined.item()
    assert alone.grad_mean.isnull().all()
    assert alone.bound < -1000
    both = cell_of(torch32, far, [own, "iwae"], 1, 4, 20)
    assert np.isfinite(both.snr.sel(estimator="iwae")).all()
    row = next(row for row in nan_table({"snr": both}).rows if "underflow" in row[1])
    assert row[1:3] == [both.snr.attrs[ATTRIBUTE], "estimator: naive"]


def test_a_call_that_times_its_steps_says_why_it_left_some_out(tmp_path):
    options = {"K": [1, 9], "max_samples": 4, "replicates": 4, "reference_K": None, "cost": True}
    snr = snrbench.measure(own_models.Linear(), np.ones((2, 3)), "vimco", **options)
    snr.to_netcdf(tmp_path / "snr.nc")
    assert xr.load_dataset(tmp_path / "snr.nc").seconds.attrs[ATTRIBUTE].splitlines() == [
        "the cell is skipped, by grid or by max_samples",
        "declined: it needs K ≥ 2",
    ]
