"""Measured moments against exact ones, and the blocks behind them."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from helpers import (
    ALL,
    MODELS,
    ROOT,
    Vae,
    assert_same_in_blocks,
    cell_of,
    kept_coordinates,
    problem_for,
    reference,
    slow,
    slow_in_tfp,
)
from scipy import stats

from snrbench.backends import load_backend
from snrbench.measurement import replicates

# Some 3,000 comparisons in all: right code passes every one with probability 0.998.
SIGMAS = 5


CELLS = [
    ("small", 3, 10, 20_000),
    ("small", 1, 1, 20_000),
    ("small", 1, 1000, 1000),
    ("one-point", 5, 2, 20_000),
    ("one-point", 1, 100, 5000),
]


@pytest.mark.parametrize(
    ("name", "file", "M", "K", "R"),
    [
        *(("torch", *one) for one in CELLS),
        ("tfp", *CELLS[0]),
        *(slow("tfp", *one) for one in CELLS[1:]),
    ],
)
def test_moments_match_the_exact_ones(name, file, M, K, R):
    problem, content = reference(file)
    backend = load_backend(name, "cpu", "float32")
    cell = cell_of(backend, problem, list(content["exact"]), M, K, R, seed=0)
    row = content["K"].index(K)
    for estimator, parameters in content["exact"].items():
        for parameter, exact in parameters.items():
            own = (
                cell.sel(estimator=estimator).isel(coordinate=cell.parameter == parameter).squeeze()
            )
            mean, std = np.array(exact["mean"][row]), np.array(exact["std"][row]) / np.sqrt(M)
            assert (abs(own.grad_mean - mean) < SIGMAS * std / np.sqrt(R)).all()
            error_of_log_std = np.sqrt((own.grad_kurtosis - 1) / (4 * R))
            assert (abs(np.log(own.grad_std / std)) < SIGMAS * error_of_log_std).all()
    xr.testing.assert_allclose(cell.snr_plugin, abs(cell.grad_mean) / cell.grad_std)


@slow_in_tfp
def test_the_bound_runs_from_the_elbo_to_the_log_likelihood(backend):
    problem, _ = reference("small")
    x, (mu, A, b), variance = problem.x, problem.parameters.values(), problem.model.variance
    log_p = stats.norm(mu, np.sqrt(2)).logpdf(x).sum(1).mean()
    delta = x @ A.T + b - (x + mu) / 2
    kl = (variance + delta**2 - 0.5 - 0.5 * np.log(2 * variance)).sum(1).mean()

    elbo = cell_of(backend, problem, ["iwae"], 4, 1, 10_000, seed=0).squeeze()
    assert abs(elbo.bound - (log_p - kl)) < SIGMAS * elbo.bound_se
    variance_of_log_w = (4 * variance * delta**2 + 2 * (variance - 0.5) ** 2).sum(1)
    exact_se = np.sqrt(variance_of_log_w.mean() / (len(x) * 4 * 10_000))
    assert float(elbo.bound_se) == pytest.approx(exact_se, rel=0.04)

    tight = cell_of(backend, problem, ["iwae"], 1, 20_000, 20, seed=0).squeeze()
    assert abs(tight.bound - log_p) < SIGMAS * tight.bound_se < kl / 20


@slow_in_tfp
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_the_memory_budget_changes_only_rounding(backend, eager, model):
    problem = problem_for(model, points=3)
    labels = ["piwae", "dreg", "jvi", "vimco"]  # each reaches the model in another way
    # Two points at a time, and then five samples at a time, which cuts through the groups.
    assert_same_in_blocks(backend, problem, labels, 3, 4, samples=24, points=2)
    assert_same_in_blocks(backend, problem, labels, 3, 4, samples=5)


def test_a_cell_depends_on_its_seed_and_not_on_its_other_estimators(
    torch64, short_fit, monkeypatch
):
    problem = problem_for(MODELS["vae"])
    cell = cell_of(torch64, problem, ALL, 2, 3, 50, seed=0)
    xr.testing.assert_identical(cell, cell_of(torch64, problem, ALL, 2, 3, 50, seed=0))
    other = cell_of(torch64, problem, ALL, 2, 3, 50, seed=1)
    assert not np.allclose(cell.grad_mean, other.grad_mean)
    alone = cell_of(torch64, problem, ["dreg"], 2, 3, 50, seed=0)
    xr.testing.assert_allclose(alone, cell.sel(estimator=["dreg"]), rtol=1e-9)
    monkeypatch.setattr(replicates, "_COEFFICIENTS_AT_ONCE", 12)
    xr.testing.assert_allclose(cell_of(torch64, problem, ALL, 2, 3, 50, 0), cell, rtol=1e-9)


def test_a_small_tensor_keeps_every_entry_and_a_large_one_a_sample():
    kept = kept_coordinates(Vae(32, 40, (32,)), seed=0)
    np.testing.assert_array_equal(kept["encoder.0.weight"], np.arange(1024))
    sample = kept["encoder.loc.weight"]
    assert len(set(sample)) == 1024
    assert 1024 < sample.max() < 1280


PEAK = """
import sys
from helpers import ALL, cell_of, problem_for
from snrbench.core.models import Vae
from snrbench.backends import load_backend
backend = load_backend(sys.argv[1], "cpu", "float32")
cell = cell_of(backend, problem_for(Vae(128, 4, (16,)), 1), ["piwae"], 2, 5 * 10**5, 2)
assert cell.grad_std.notnull().all()
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["torch", "tfp"])
def test_a_million_samples_fit_in_two_gigabytes(name):
    command = [sys.executable, "-c", PEAK, name]
    kilobytes = subprocess.check_output(command, cwd=ROOT / "tests")
    assert int(kilobytes) * 1024 < 2e9
