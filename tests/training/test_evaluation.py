"""Scoring a model."""

import numpy as np
import pytest
from helpers import Vae, problem_for, reference
from scipy import stats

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
