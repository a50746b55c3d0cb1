"""Samples and reconstructions, against the densities of a backend."""

from itertools import product

import numpy as np
import pytest
from helpers import Gaussian, Sbn, Vae

from snrbench.training.evaluation import Evaluator
from snrbench.training.images import images, pictures

EVERY_X = np.array(list(product([0.0, 1.0], repeat=4)))


@pytest.mark.parametrize("model", [Vae(4, 2, (5, 3)), Vae(4, 2, (5,), 1, (3,)), Sbn(4, (3, 2))])
def test_the_images_are_drawn_from_the_models_own_densities(torch64, model):
    random = np.random.default_rng(0)
    parameters = {name: random.normal(0, 1, shape) for name, shape in model.shapes.items()}
    for name in parameters:  # a q near the prior keeps importance sampling sharp
        parameters[name] *= 0.15 if name.startswith("encoder") or "log_scale" in name else 1
        parameters[name] += name.startswith("encoder") and name.endswith("log_scale.bias")
    evaluator = Evaluator(torch64, model, 0)
    p = np.exp(evaluator.score(parameters, EVERY_X, 40_000).log_likelihood)
    samples = pictures(torch64, model, parameters, np.tile(EVERY_X[-1], (40_000, 1)), 0)[1]
    np.testing.assert_allclose(samples.mean(0), p @ EVERY_X, atol=0.02)


@pytest.mark.parametrize("model", [Vae(4, 2, (5, 3)), Vae(4, 2, (5,), 1, (3,)), Sbn(4, (3, 2))])
def test_the_backends_make_the_same_images(torch64, tfp64, model):
    parameters = model.initial(EVERY_X, 0)
    made = [pictures(one, model, parameters, EVERY_X, 0) for one in (torch64, tfp64)]
    np.testing.assert_allclose(*made, atol=1e-10)
    assert np.ptp(made[0][0] - made[0][1]) > 0.01


def test_only_images_are_shown_and_a_diverged_run_has_none(torch64):
    model, x = Vae(64, 2, ()), np.eye(3, 64)
    parameters = model.initial(x, 0)
    made = images(torch64, model, parameters, x, 0)
    assert (made.images, made.sampled_image.shape) == (3, (3, 8, 8))
    assert made.test_image[1, 0].values.tolist() == [0, 255, 0, 0, 0, 0, 0, 0]
    assert not images(torch64, model, parameters, 2 * x, 0)
    assert not images(torch64, Gaussian(64), {}, x, 0)
    assert not images(torch64, Vae(16, 2, ()), {}, x[:, :16], 0)
    assert images(torch64, model, {k: v * np.nan for k, v in parameters.items()}, x, 0).images == 0
