"""The optimiser, the loop and the batches."""

import numpy as np
import pytest
from helpers import (
    Data,
    Gaussian,
    assert_close,
    draw_points,
    lone_trainer,
    planned_data,
    reference,
    slow_in_tfp,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from snrbench.backends.protocol import ADAM_EPSILON
from snrbench.pipeline.config.load import load_study
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.loop import train
from snrbench.training.recipe import Recipe, learning_rate


def test_adam_matches_that_of_pytorch_on_the_summed_elbo(backend):
    import torch

    problem, _ = reference("small")
    state = Checkpoint.start(problem.parameters).state
    trainer = lone_trainer(backend, problem.model, state, "vae", 1, 1)
    mu, A, b = (torch.tensor(value, requires_grad=True) for value in problem.parameters.values())
    adam = torch.optim.Adam([mu, A, b], lr=0.05, eps=ADAM_EPSILON)
    x = torch.tensor(problem.x)
    for eps in np.random.default_rng(0).normal(size=(10, *problem.x.shape)):
        trainer.step([backend.tensor(problem.x)], [backend.tensor(eps[None, :, None])], [0.05])
        z = x @ A.T + b + problem.model.variance**0.5 * torch.tensor(eps)
        adam.zero_grad()
        (((z - mu) ** 2 + (x - z) ** 2).sum() / 2).backward()
        adam.step()
    for actual, expected in zip(trainer.states()[0].parameters.values(), (mu, A, b), strict=True):
        assert_close(actual, expected.detach().numpy())


@slow_in_tfp
def test_training_finds_the_known_optimum(backend):
    data, model = draw_points(2, 64, seed=0), Gaussian(2, offset=0.5)
    start = Checkpoint.start(model.initial(data.train, 0))
    end = train(backend, model, data, Recipe("dreg", 2, 4, 0.1, "burda", 16, 0), start, 150)
    for name, best in Gaussian(2, offset=0).initial(data.train, 0).items():
        assert abs(start.state.parameters[name] - best).max() > 0.15
        assert abs(end.state.parameters[name] - best).max() < 0.05
    assert end.iwae_64_curve[-1] > end.iwae_64_curve[0]


def test_burdas_networks_and_their_start():
    def network(layers):
        model = {"name": "vae", "stochastic_layers": layers}
        study = load_study({"experiments": {"e": {"model": model}}})
        return study.config.experiments["e"].model.build(784)

    def weights(model):
        return [shape[::-1] for name, shape in model.shapes.items() if "weight" in name]

    def encoder(inputs, hidden, latent):
        return [(inputs, hidden), (hidden, hidden), (hidden, latent), (hidden, latent)]

    assert weights(network(1)) == encoder(784, 200, 50) + encoder(50, 200, 784)[:3]
    assert weights(network(2)) == [
        *encoder(784, 200, 100),
        *encoder(100, 100, 50),
        *encoder(50, 100, 100),
        *encoder(100, 200, 784)[:3],
    ]
    start = network(1).initial(np.full((2, 784), 0.2), 0)
    np.testing.assert_allclose(special.expit(start["decoder.logits.bias"]), 0.2)
    assert start["encoder.0.weight"].var() == pytest.approx(2 / (784 + 200), rel=0.01)


def test_burdas_schedule():
    rates = [learning_rate("burda", 1e-3, epoch) for epoch in range(1, 3281)]
    values, lengths = np.unique(rates, return_counts=True)
    assert lengths[::-1].tolist() == [3**i for i in range(8)]
    np.testing.assert_allclose(values[::-1], 1e-3 * 10 ** (-np.arange(8) / 7))


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 9))
def test_an_epoch_visits_each_point_once(points, size, epoch):
    data = Data(np.arange(points)[:, None], np.zeros((0, 1)), binarize=False)
    assert sorted(np.concatenate(list(data.batches(size, 0, epoch))).ravel()) == list(range(points))


def test_digits_are_binarized_afresh_and_the_test_set_is_fixed():
    data = planned_data("digits")
    assert (data.train.shape, data.test.shape) == ((1500, 64), (297, 64))
    np.testing.assert_array_equal(data.test, planned_data({"validation": 100}).test)
    assert set(np.unique(data.test)) == {0, 1}

    one = Data(data.train[:1], data.test, binarize=True)
    draws = np.concatenate([next(one.batches(1, 0, epoch)) for epoch in range(1000)])
    assert set(np.unique(draws)) == {0, 1}
    np.testing.assert_allclose(draws.mean(0), data.train[0], atol=5 * 0.5 / np.sqrt(1000))
