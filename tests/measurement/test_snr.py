"""Twins, bias, the directional SNR, the weights and `replicates: auto`."""

import numpy as np
import pytest
import xarray as xr
from helpers import (
    ALL,
    MODELS,
    Estimator,
    Noise,
    Replicates,
    Vae,
    cell_of,
    drawn_problem,
    gradients,
    parsed,
    problem_for,
    reference,
    slow,
    slow_but,
    theory_of,
)

from snrbench.backends import load_backend
from snrbench.measurement.reference import pareto_k
from snrbench.stats import laws
from snrbench.stats.shapes import chance_dsnr
from snrbench.store.layout import METHODS

TWIN, PLUGIN = METHODS.index("twin"), METHODS.index("plugin")


@pytest.mark.parametrize("name", ["torch", slow("tfp")])
def test_the_snr_is_read_below_the_noise_floor(name):
    problem, content = reference("one-point")
    exact = content["exact"]["iwae"]["b"]
    exact = np.mean(np.abs(exact["mean"][-1]) / np.array(exact["std"][-1]))
    cell = cell_of(load_backend(name, "cpu", "float32"), problem, ["iwae"], 1, 1000, 1000).squeeze()
    b = cell.isel(coordinate=cell.parameter == "b")
    assert b.snr.mean() == pytest.approx(exact, rel=0.05)
    assert b.snr_plugin.mean() > 8 * exact
    assert (cell.snr_method == xr.where(cell.role == "phi", TWIN, PLUGIN)).all()


# Bernoulli, since the noise of a Gaussian likelihood would hide a bias from the top layer.
TWINNED = MODELS | {"deep": Vae(6, 2, (5,), 2, (4,))}


@pytest.mark.parametrize("name", slow_but(TWINNED, "gaussian"))
def test_each_twin_has_its_estimators_mean(torch64, name):
    # The cross-check holds TFP's twins to these.
    problem, R = problem_for(TWINNED[name], points=2), 40_000
    estimators = [one for one in parsed(ALL) if one.twin != one]
    drawn = [*estimators, *(estimator.twin for estimator in estimators)]
    blocks = Replicates(problem, Noise(torch64, 0), drawn, 2, 3).blocks(0, R)
    own, twins = np.split(
        np.concatenate([b.gradients[..., problem.roles == "phi"] for b in blocks]), 2, 1
    )
    difference = own - twins
    assert (abs(difference.mean(0)) <= 5 * difference.std(0) / np.sqrt(R)).all()
    # The test could tell: the means of vae and iwae differ by far more than that.
    other = own[:, 0] - twins[:, 1]
    assert (abs(other.mean(0)) > 20 * other.std(0) / np.sqrt(R)).any()


def test_a_noisier_twin_is_not_used(torch32):
    # With so narrow a q, the path derivative is noisier than the total one.
    cell = cell_of(torch32, drawn_problem(3, 1, 0.3, variance=0.05), ["vae"], 1, 1, 500)
    assert (cell.snr_method == PLUGIN).all()
    xr.testing.assert_allclose(cell.snr, cell.snr_plugin)


def covering_vae():
    """Its q is about the prior, so the weights are bounded and the theory applies."""
    problem = problem_for(MODELS["vae"], points=2)
    for head in ("loc", "log_scale"):
        for tensor in ("weight", "bias"):
            problem.parameters[f"encoder.{head}.{tensor}"] *= 0.05
    return problem


@pytest.mark.slow
def test_the_twin_sharpens_a_vaes_snr(torch32):
    problem = covering_vae()
    few, many = (cell_of(torch32, problem, ["iwae"], 1, 30, R, seed=R) for R in (400, 100_000))
    phi = {"coordinate": (problem.roles == "phi") & many.snr.notnull().values.ravel()}
    error = {
        name: abs(few[name] - many.snr_plugin).isel(phi).mean() for name in ("snr", "snr_plugin")
    }
    assert error["snr"] < error["snr_plugin"] / 3


def test_stl_is_high_in_snr_and_biased(torch32):
    problem, K = drawn_problem(5, 4, offset=0.05), 100
    cell = cell_of(torch32, problem, ["iwae", "dreg", "stl"], 1, K, 1000).squeeze().sel(part="phi")
    assert cell.snr_mean_low.sel(estimator="stl") > 50 * cell.snr_mean_high.sel(estimator="iwae")
    stl = cell.sel(estimator="stl", target="L_K")
    means = [
        problem.flatten(theory_of(problem).exact(Estimator(name), 1, K).mean)
        for name in ("stl", "iwae")
    ]
    exact = np.linalg.norm(np.subtract(*means)[problem.parts["phi"]])
    assert stl.bias == pytest.approx(exact, rel=0.02)
    assert stl.bias_low > 10 * stl.target_norm_high
    assert cell.bias.sel(estimator="dreg", target="L_K") == 0


@pytest.mark.slow
def test_a_vaes_bias_against_a_large_k_falls(torch32):
    problem = covering_vae()
    # Enough draws that the gap's half interval at K = 30, 0.0005, is well inside the limit, 0.003.
    one, many = (
        cell_of(torch32, problem, ["iwae"], 1, K, 20_000, reference_K=50_000)
        .sel(target="log_p", part=["theta", "phi"])
        .squeeze()
        for K in (1, 30)
    )
    assert (many.bias_high < one.bias_low / 5).all()
    assert 0 < many.bound_gap_high < one.bound_gap_low / 5


def test_the_chance_level_is_that_of_isotropic_noise():
    noise = np.random.default_rng(0).normal(size=(200_000, 8))
    ratios = abs(noise[:, 0]) / np.linalg.norm(noise[:, 1:], axis=1)
    assert chance_dsnr(8) == pytest.approx(ratios.mean(), rel=0.01)


@pytest.mark.slow
def test_the_directional_snr_covers_that_along_the_true_direction(torch32):
    problem, labels, covered = drawn_problem(5, 2, offset=0.03), ["iwae", "stl"], []
    many, truth = gradients(torch32, problem, labels, 1, 10, 100_000), []
    for label in labels:
        mean = problem.flatten(theory_of(problem).exact(Estimator(label), 1, 10).mean)
        for part in problem.parts.values():
            g, u = many[label][:, part], mean[part] / np.linalg.norm(mean[part])
            truth.append(np.mean(abs(g @ u) / np.linalg.norm(g - np.outer(g @ u, u), axis=1)))
    for seed in range(60):
        cell = cell_of(torch32, problem, labels, 1, 10, 1000, seed)
        covered.append(
            (cell.dsnr_low.values.ravel() <= truth) & (truth <= cell.dsnr_high.values.ravel())
        )
        assert np.allclose(cell.dsnr.values.ravel(), truth, rtol=0.3)
    assert np.mean(covered) >= 0.93


def test_a_histogram_has_the_gradients_moments(torch32):
    cell = cell_of(torch32, drawn_problem(3, 4, 0.3), ["vae"], 1, 1, 20_000).squeeze()
    own, entry = cell.sel(part="b"), cell.isel(coordinate=-3)
    mass = own.histogram * own.histogram_centre.diff("bin").mean()
    assert mass.sum() == pytest.approx(1, abs=1e-3)
    mean = (mass * own.histogram_centre).sum()
    assert abs(mean - entry.grad_mean_exact) < 0.05 * entry.grad_std_exact
    assert (mass * (own.histogram_centre - mean) ** 2).sum() ** 0.5 == pytest.approx(
        float(entry.grad_std_exact), rel=0.04
    )


def test_auto_stops_at_the_precision_or_at_the_cap(torch32):
    problem = drawn_problem(3, 4, offset=0.1)
    cell = cell_of(torch32, problem, ["iwae"], 1, 10, 10**6, precision=0.05).squeeze()
    assert cell.stopped_by == "precision"
    roles = cell.sel(part=["theta", "phi"])
    assert (roles.snr_mean_high <= 1.05 * roles.snr_mean).all()
    assert (roles.snr_mean_low >= 0.95 * roles.snr_mean).all()
    fixed = cell_of(torch32, problem, ["iwae"], 1, 10, int(cell.replicates)).squeeze()
    xr.testing.assert_allclose(cell.snr, fixed.snr, rtol=1e-4)

    sooner = int(cell.replicates) // 2
    capped = cell_of(torch32, problem, ["iwae"], 1, 10, sooner, precision=0.05).squeeze()
    assert (capped.stopped_by, capped.replicates) == ("cap", sooner)


def test_the_effective_sample_size_tends_to_k_over_the_weights_second_moment(backend, eager):
    cell = cell_of(backend, drawn_problem(20, 1, offset=0), ["iwae"], 1, 5000, 20)
    assert cell.ess.item() == pytest.approx(5000 / (4 / 3 / np.sqrt(5 / 3)) ** 20, rel=0.01)
    assert 1 / 5000 < cell.largest_weight.item() < 0.01


@pytest.mark.parametrize(
    ("dim", "variance", "collapsed", "heavy"),
    [
        (20, 2 / 3, False, False),
        (3, 0.5, False, False),
        (1000, 2 / 3, True, True),
        (1, 0.25, False, True),
        (5, 0.2, False, True),
    ],
)
def test_collapsed_and_heavy_tailed_weights_are_flagged(torch32, dim, variance, collapsed, heavy):
    problem = drawn_problem(dim, 4, 0, variance)
    cell = cell_of(torch32, problem, ["iwae"], 1, 100, 20).assign(
        pareto_k=pareto_k(torch32, problem)
    )
    assert (laws.collapsed(cell).item(), laws.heavy_tailed(cell).item()) == (collapsed, heavy)
