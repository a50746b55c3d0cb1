"""Scores, the comparison of runs, and the total SNR."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import xarray as xr
from helpers import EVERY_MODEL, assert_close, cell_of, data_for, problem_for, reference
from scipy import stats

from snrbench.architectures import Gaussian, Vae
from snrbench.backends.noise import Noise
from snrbench.data import Data
from snrbench.estimators import Estimator
from snrbench.results.scores import compare_runs
from snrbench.snr.sampling import Replicates
from snrbench.training.evaluation import Evaluator, active_units


def test_the_scores_of_the_gaussian_model_are_the_exact_ones(backend):
    problem, _ = reference("small")
    x, (mu, A, b), variance = problem.x, problem.parameters.values(), problem.model.variance
    backend.block_bytes = 2**22  # several pieces for each point
    scores = Evaluator(backend, problem.model, 0).score(problem.parameters, x, 200_000)

    exact = stats.norm(mu, np.sqrt(2)).logpdf(x).sum(1)
    delta2 = (x @ A.T + b - (x + mu) / 2) ** 2
    kl = (variance + delta2 - 0.5 - np.log(2 * variance) / 2).sum(1)
    spread = 4 * variance - 1
    second_moment = (2 * variance / np.sqrt(spread) * np.exp(2 * delta2 / spread)).prod(1)
    np.testing.assert_allclose(scores.log_likelihood, exact, atol=0.03)
    np.testing.assert_allclose(scores.elbo, exact - kl, atol=0.03)
    np.testing.assert_allclose(scores.ess, 200_000 / second_moment, rtol=0.05)
    assert (scores.elbo < scores.iwae_64).all()
    assert (scores.iwae_64 < scores.log_likelihood).all()


def linear_vae(top_latent):
    """With no hidden layers and constant scales, x is normal. q is wide, and far from exact."""
    model = Vae(3, 2, (), top_latent, (), "gaussian")
    random = np.random.default_rng(0)
    p = {name: random.normal(0, 0.3, shape) for name, shape in model.shapes.items()}
    for name in p:
        if name.endswith("log_scale.weight"):
            p[name] *= 0
        elif name.startswith("encoder"):
            p[name] = p[name] / 3 + 0.4 * name.endswith("log_scale.bias")
    mean, covariance = np.zeros(top_latent or 2), np.eye(top_latent or 2)
    layers = {"decoder_top": "decoder_top.log_scale.bias"} if top_latent else {}
    for network, scale in (layers | {"decoder": "decoder.log_scale"}).items():
        W = p[f"{network}.loc.weight"]
        mean = W @ mean + p[f"{network}.loc.bias"]
        covariance = W @ covariance @ W.T + np.diag(np.exp(2 * p[scale]))
    return model, p, stats.multivariate_normal(mean, covariance)


@pytest.mark.parametrize("top_latent", [0, 1])
def test_a_linear_vaes_likelihood_is_the_exact_one(backend, top_latent):
    model, parameters, marginal = linear_vae(top_latent)
    x = marginal.rvs(6, random_state=0)
    scores = Evaluator(backend, model, 0).score(parameters, x, 100_000)
    np.testing.assert_allclose(scores.log_likelihood, marginal.logpdf(x), atol=0.02)


def test_a_two_layer_bernoulli_models_probabilities_sum_to_one(backend):
    model = Vae(2, 2, (3,), 1, (3,))
    parameters = {
        name: value / 2 + 0.3 * (name.startswith("encoder") and name.endswith("log_scale.bias"))
        for name, value in problem_for(model).parameters.items()
    }
    every_x = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]])
    scores = Evaluator(backend, model, 0).score(parameters, every_x, 100_000)
    assert np.exp(scores.log_likelihood).sum() == pytest.approx(1, abs=0.01)


def test_a_unit_is_active_if_its_mean_follows_x_and_not_if_it_follows_noise(backend):
    model = Vae(2, 3, (), 2, (), "gaussian")
    parameters = {name: np.zeros(shape) for name, shape in model.shapes.items()}
    # The means' variances are 0.04, 0.0025 and 0 below, and 0.04 and 0 on top.
    parameters["encoder.loc.weight"][:2] = np.diag([0.2, 0.05])
    parameters["encoder_top.loc.weight"][[0, 1], [0, 2]] = 1
    x = np.random.default_rng(0).normal(size=(2000, 2))
    means = Evaluator(backend, model, 0).posterior_means(parameters, x)
    assert active_units(means[..., :3]) == active_units(means[..., 3:]) == (1, 0)
    assert means[0, :, 4].var() > 0.01  # so one estimate alone would count that unit


def scored(points, validation, rates):
    """A training.nc of one estimator, from points [run, seed, point] and validation [run, seed]."""
    dims = "run", "seed"
    variables = {
        f"point_{name}": ((*dims, "point"), points) for name in ("log_likelihood", "iwae_64")
    }
    variables |= {"log_likelihood": (dims, points.mean(-1)), "log_likelihood_se": 0.0}
    variables["validation_log_likelihood"] = dims, np.array(validation, float)
    along = {name: ("run", [1] * len(rates)) for name in ("estimator", "M", "K")}
    return compare_runs(xr.Dataset(variables, along | {"run": rates}).expand_dims("backend"))


def test_runs_are_compared_as_a_paired_t_test_does():
    random = np.random.default_rng(0)
    points = random.normal(size=(2, 5, 30)) + 10 * random.normal(size=(5, 1))
    points[1, 4] = np.nan
    result = scored(points, np.zeros((2, 5)), ["a", "b"]).squeeze("backend")
    pair, (a, b) = result.sel(run="a", baseline="b"), points[:, :4]
    ends = pair.log_likelihood_difference_low, pair.log_likelihood_difference_high
    np.testing.assert_allclose(ends, stats.ttest_rel(a.mean(1), b.mean(1)).confidence_interval())
    assert pair.log_likelihood_difference_se == pytest.approx(stats.sem((a - b).mean(0)))
    assert pair.paired_seeds == 4
    assert result.log_likelihood_sd.sel(run="b") == pytest.approx(b.mean(1).std(ddof=1))


@pytest.mark.parametrize(
    ("validation", "chosen"),
    [
        ([[-3, -3], [-1, -2], [-2, -2]], [False, True, False]),
        ([[-3, -3], [-1, np.nan], [-2, -2]], [False, False, True]),
        (np.full((3, 2), np.nan), [False] * 3),
    ],
)
def test_the_learning_rate_is_chosen_in_validation_and_never_by_the_test(validation, chosen):
    best_on_test = np.array([0.0, -5, -9])[:, None, None] + np.zeros((3, 2, 4))
    assert scored(best_on_test, validation, ["a", "b", "c"]).selected.values.tolist() == [chosen]


@pytest.mark.parametrize("model", EVERY_MODEL.values(), ids=EVERY_MODEL)
@pytest.mark.parametrize("block_bytes", [2**24, 2000])
def test_each_replicate_takes_its_own_fresh_batch(backend, eager, model, block_bytes):
    backend.block_bytes = block_bytes
    fresh = partial(data_for(model, 9).fresh_batches, 3, 0)
    problem, estimators = replace(problem_for(model, 3), fresh=fresh), [Estimator("dreg")]

    def drawn(problem, start, stop, fresh):
        replicates = Replicates(problem, Noise(backend, 0), estimators, 2, 2)
        replicates = replicates.fresh(Noise(backend, 0)) if fresh else replicates
        return np.concatenate([block.gradients for block in replicates.blocks(start, stop)])

    last = replace(problem, x=fresh(slice(2, 3))[0])
    assert_close(drawn(problem, 0, 3, True)[2:], drawn(last, 2, 3, False))


def test_the_total_snr_has_the_noise_of_the_batch(torch64):
    # Under vae, μ's gradient at a point is Ax + b − μ plus noise of variance σ²/(MK).
    model, N, n, MK = Gaussian(3, offset=0.5), 40, 8, 6
    x = data_for(model, N).train
    fresh = partial(Data(x, x, False).fresh_batches, n, 0)
    problem = replace(problem_for(model, N), x=x[:n], fresh=fresh)
    mu, A, b = problem.parameters.values()
    means = x @ A.T + b - mu
    variance = model.variance / MK / n + means.var(0, ddof=1) / n * (1 - n / N)
    cell = cell_of(torch64, problem, ["vae"], 2, 3, 20_000).squeeze().isel(coordinate=slice(3))
    error = abs(cell.snr_total - abs(means.mean(0)) / np.sqrt(variance))
    assert (error < 2 * (cell.snr_total_high - cell.snr_total)).all()
    assert cell.noise_total.sel(part="mu") == pytest.approx(np.sqrt(variance).mean(), rel=0.015)
    assert cell.noise_total.sel(part="mu") > 1.3 * cell.noise.sel(part="mu")
