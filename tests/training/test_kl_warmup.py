"""Training with a weight on the KL."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    Checkpoint,
    Gaussian,
    Recipe,
    assert_close,
    draw_points,
    own_problem,
    saved_when,
    slow_in_tfp,
    train,
)

from snrbench import UserError

DATA, MODEL = draw_points(2, 32, seed=0), Gaussian(2, offset=0.5)
START = Checkpoint.start(MODEL.initial(DATA.train, 0))


def test_the_weight_rises_in_a_straight_line():
    recipe = Recipe("vae", 1, 1, 0.1, "constant", 16, 0, kl_weight=2, kl_warmup=4)
    assert [recipe.weight_after(epochs) for epochs in (0, 1, 4, 9)] == [0, 0.5, 2, 2]


@slow_in_tfp
def test_a_run_ends_at_the_optimum_of_its_weighted_bound(backend):
    """With a weight β, q's best mean is (x + βμ) / (1 + β)."""
    recipe = Recipe("vae", 8, 1, 0.1, "burda", 16, 0, kl_weight=3, kl_warmup=10)
    end = train(backend, MODEL, DATA, recipe, START, 150).state.parameters
    np.testing.assert_allclose(end["A"], np.eye(2) / 4, atol=0.03)


@slow_in_tfp
def test_a_warm_up_starts_with_no_kl_and_resumes_where_it_was(backend):
    recipe = Recipe("dreg", 1, 3, 0.1, "constant", 16, 0, kl_warmup=2)
    end, saved = saved_when(lambda: True, backend, MODEL, DATA, recipe, START, 3)
    moved = [
        not np.array_equal(one.state.parameters["mu"], START.state.parameters["mu"])
        for one in saved
    ]
    assert (saved[moved.index(True)].batch, len(saved[moved.index(True)].train_bound)) == (0, 1)
    resumed = train(backend, MODEL, DATA, recipe, saved[2], 3)
    for name, value in end.state.parameters.items():
        assert_close(resumed.state.parameters[name], value)


def test_a_run_that_cant_have_a_weight_says_why(torch64):
    recipe = Recipe("rws", 1, 3, 0.1, "constant", 4, 0, kl_warmup=2)
    assert "no form with a KL weight" in train(torch64, MODEL, DATA, recipe, START, 1).declined
    problem = own_problem(torch64, "Linear")
    data, start = replace(DATA, train=problem.x), Checkpoint.start(problem.parameters)
    with pytest.raises(UserError, match=r"method p_z\(x\)"):
        train(torch64, problem.model, data, replace(recipe, estimator="iwae"), start, 1)
