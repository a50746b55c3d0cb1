"""Identities between the estimators, and checks against outside code."""

import numpy as np
import pytest
from helpers import (
    ALL,
    DRAWING,
    MODELS,
    Estimator,
    Gaussian,
    Vae,
    assert_close,
    gradients,
    problem_for,
    shared_noise,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from snrbench.core.estimator_records import BUILT_IN

each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@each_model
def test_identities(backend, eager, model):
    problem = problem_for(model)
    theta = problem.roles == "theta"
    labels = ["vae", "iwae", "ciwae:beta=0", "ciwae:beta=1", "ciwae:beta=0.3", "piwae"]
    g = gradients(backend, problem, labels, M=3, K=4)
    assert not np.allclose(g["vae"], g["iwae"])

    # The same 12 samples, grouped differently.
    assert_close(gradients(backend, problem, ["iwae"], M=12, K=1)["iwae"], g["vae"])
    pooled = gradients(backend, problem, ["iwae"], M=1, K=12)["iwae"]
    assert_close(g["piwae"][:, theta], pooled[:, theta])
    assert_close(g["piwae"][:, ~theta], g["iwae"][:, ~theta])

    assert_close(g["ciwae:beta=0"], g["iwae"])
    assert_close(g["ciwae:beta=1"], g["vae"])
    assert_close(g["ciwae:beta=0.3"], 0.3 * g["vae"] + 0.7 * g["iwae"])


def test_path_estimators_vanish_when_q_is_the_posterior(backend, eager):
    model = Gaussian(3, variance=0.5, offset=0)
    problem = problem_for(model)
    problem.parameters.update(model.initial(problem.x, 0))
    g = gradients(backend, problem, ["iwae", "dreg", "stl"], M=2, K=5)
    phi = problem.roles == "phi"
    assert abs(g["iwae"][:, phi]).max() > 0.1
    assert abs(g["dreg"][:, phi]).max() < 1e-13
    assert abs(g["stl"][:, phi]).max() < 1e-13


@pytest.mark.parametrize(
    ("label", "method", "compared"),
    [
        ("iwae", "REPARAMETERIZATION", ["theta", "phi"]),
        # tfp.vi squares the weights for θ too, which is wrong, so only φ can be compared.
        ("dreg", "DOUBLY_REPARAMETERIZED", ["phi"]),
    ],
)
def test_against_tfp_vi(backend, eager, tfp64, label, method, compared):
    import tensorflow as tf
    import tensorflow_probability as tfp

    M, K, problem = 2, 5, problem_for(MODELS["gaussian"])
    N, D = problem.x.shape
    eps = shared_noise(tfp64).read(0, (N, M, K, D))
    mu, A, b = (tf.Variable(problem.parameters[name]) for name in ("mu", "A", "b"))
    tfd, one = tfp.distributions, tf.constant(1.0, tf.float64)

    class Injected(tfd.Normal):
        def _sample_n(self, n, seed=None):
            return self.loc + self.scale * tf.reshape(tf.transpose(eps, [1, 2, 0, 3]), [n, N, D])

    def log_joint(z):
        terms = tfd.Normal(mu, one).log_prob(z) + tfd.Normal(z, one).log_prob(problem.x)
        return tf.reduce_sum(terms, -1)

    with tf.GradientTape() as tape:
        loc = problem.x @ tf.transpose(A) + b
        loss = tfp.vi.monte_carlo_variational_loss(
            log_joint,
            tfd.Independent(Injected(loc, one * problem.model.variance**0.5), 1),
            sample_size=M,
            importance_sample_size=K,
            gradient_estimator=tfp.vi.GradientEstimators[method],
            stopped_surrogate_posterior=tfd.Independent(
                tfd.Normal(tf.stop_gradient(loc), one * problem.model.variance**0.5), 1
            ),
        )
        objective = -tf.reduce_mean(loss)
    expected = np.concatenate([g.numpy().ravel() for g in tape.gradient(objective, [mu, A, b])])
    actual = gradients(backend, problem, [label], M, K, replicates=1)[label][0]
    for role in compared:
        assert_close(actual[problem.roles == role], expected[problem.roles == role])


# The last is large enough that only some entries are kept, and they are gathered one by one.
@pytest.mark.parametrize("model", [Vae(6, 2, ()), Vae(6, 2, (5, 4)), Vae(300, 2, (250,))], ids=str)
def test_the_hand_written_backward_pass_against_autograd(torch64, model):
    import torch
    from torch.distributions import Bernoulli, Normal

    M, K, problem = 2, 3, problem_for(model)
    weights = {k: torch.tensor(v, requires_grad=True) for k, v in problem.parameters.items()}
    x = torch.tensor(problem.x, dtype=torch.float64)[:, None, None]

    def run(network, head, h):
        for i in range(len(model.hidden)):
            h = torch.tanh(h @ weights[f"{network}.{i}.weight"].T + weights[f"{network}.{i}.bias"])
        return h @ weights[f"{network}.{head}.weight"].T + weights[f"{network}.{head}.bias"]

    q = Normal(run("encoder", "loc", x), run("encoder", "log_scale", x).exp())
    z = q.loc + q.scale * shared_noise(torch64).read(0, (len(x), M, K, model.latent))
    log_w = Bernoulli(logits=run("decoder", "logits", z)).log_prob(x).sum(-1)
    log_w = log_w + (Normal(0.0, 1.0).log_prob(z) - q.log_prob(z)).sum(-1)
    log_w.logsumexp(-1).mean().backward()
    expected = np.concatenate([weights[k].grad.numpy().ravel()[i] for k, i in problem.kept.items()])
    assert_close(gradients(torch64, problem, ["iwae"], M, K, 1)["iwae"][0], expected)


@given(
    arrays(
        np.float64, array_shapes(min_dims=2, max_dims=2, min_side=2), elements=st.floats(-300, 300)
    ),
    st.floats(-1e4, 1e4),
    st.sampled_from([label for label in ALL if label not in ("reinforce", "nvil")]),
)
def test_coefficients_ignore_the_scale_of_the_weights_and_average_theta(log_w, shift, label):
    import torch

    from snrbench.backends.torch.estimators.weights import coefficients

    plain, shifted = (
        coefficients([Estimator.parse(label)], torch.tensor(values)[None, None], torch.float64)[0]
        for values in (log_w, log_w + shift)
    )
    np.testing.assert_allclose(plain, shifted, atol=1e-9)
    assert float(plain[0].sum()) == pytest.approx(1)


def test_the_contract_tests_cover_the_registry():
    assert {Estimator.parse(label).name for label in ALL + DRAWING} == set(BUILT_IN)
