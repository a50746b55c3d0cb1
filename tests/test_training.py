"""The optimiser, the loop, the batches and the evaluation."""

import numpy as np
import pytest
from helpers import MODELS, assert_close, data_for, reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from snrbench.data.digits import load_digits

from snrbench.architectures import Gaussian
from snrbench.backends import ADAM_EPSILON, load_backend
from snrbench.data import Data
from snrbench.data.gaussian import draw_points
from snrbench.estimators import Estimator
from snrbench.results.checkpoints import checkpoint_dataset, to_checkpoint
from snrbench.training.evaluation import Evaluator
from snrbench.training.loop import Checkpoint, Recipe, train
from snrbench.training.schedule import learning_rate


def test_adam_matches_that_of_pytorch_on_the_summed_elbo(backend):
    import torch

    problem, _ = reference("small")
    state = Checkpoint.start(problem.parameters).state
    trainer = backend.trainer(problem.model, state, Estimator("vae"), 1, 1)
    mu, A, b = (torch.tensor(value, requires_grad=True) for value in problem.parameters.values())
    adam = torch.optim.Adam([mu, A, b], lr=0.05, eps=ADAM_EPSILON)
    x = torch.tensor(problem.x)
    for eps in np.random.default_rng(0).normal(size=(10, *problem.x.shape)):
        trainer.step(problem.x, backend.tensor(eps[None, :, None]), 0.05)
        z = x @ A.T + b + problem.model.variance**0.5 * torch.tensor(eps)
        adam.zero_grad()
        (((z - mu) ** 2 + (x - z) ** 2).sum() / 2).backward()
        adam.step()
    for actual, expected in zip(trainer.state().parameters.values(), (mu, A, b), strict=True):
        assert_close(actual, expected.detach().numpy())


def test_training_finds_the_known_optimum(backend):
    data, model = draw_points(2, 64, seed=0), Gaussian(2, offset=0.5)
    start = Checkpoint.start(model.initial(data.train, 0))
    end = train(backend, model, data, Recipe("dreg", 2, 4, 0.1, "burda", 16, 0), start, 150)
    for name, best in Gaussian(2, offset=0).initial(data.train, 0).items():
        assert abs(start.state.parameters[name] - best).max() > 0.15
        assert abs(end.state.parameters[name] - best).max() < 0.05
    assert end.iwae_64_curve[-1] > end.iwae_64_curve[0]


@pytest.mark.parametrize("name", ["torch", "tfp"])
def test_a_run_that_pauses_ends_as_an_unbroken_one(name):
    backend, model = load_backend(name, "cpu", "float32"), MODELS["vae"]
    data, recipe = data_for(model), Recipe("piwae", 2, 3, 0.01, "burda", 2, seed=3)
    start = Checkpoint.start(model.initial(data.train, 3))
    unbroken = train(backend, model, data, recipe, start, 5)
    stored = checkpoint_dataset(train(backend, model, data, recipe, start, 2))
    resumed = train(backend, model, data, recipe, to_checkpoint(stored, model), 5)
    assert checkpoint_dataset(resumed).identical(checkpoint_dataset(unbroken))


def test_the_log_likelihood_of_every_point_matches_the_exact_one(backend):
    problem, _ = reference("small")
    exact = stats.norm(problem.parameters["mu"], np.sqrt(2)).logpdf(problem.x).sum(1)
    backend.block_bytes = 2**22  # several pieces for each point
    scores = Evaluator(backend, problem.model, 0).score(problem.parameters, problem.x, 200_000)
    np.testing.assert_allclose(scores.log_likelihood, exact, atol=0.03)
    gap = scores.log_likelihood - scores.iwae_64
    assert (gap > 0).all()
    assert (gap < 0.3).all()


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
    data = load_digits()
    assert (data.train.shape, data.test.shape) == ((1500, 64), (297, 64))
    np.testing.assert_array_equal(data.test, load_digits(validation=100).test)
    assert set(np.unique(data.test)) == {0, 1}

    one = Data(data.train[:1], data.test, binarize=True)
    draws = np.concatenate([next(one.batches(1, 0, epoch)) for epoch in range(1000)])
    assert set(np.unique(draws)) == {0, 1}
    np.testing.assert_allclose(draws.mean(0), data.train[0], atol=5 * 0.5 / np.sqrt(1000))
