"""A user's estimator stays within the memory budget, however its arrays grow with M and K."""

import numpy as np
import pytest
import torch
from helpers import (
    IWAE,
    MODELS,
    Replicates,
    assert_close,
    cell_of,
    declined,
    gradients,
    own_estimator,
    problem_for,
    refusal,
    shared_noise,
)
from hypothesis import given
from hypothesis import strategies as st

import snrbench
from snrbench import UserError
from snrbench.backends import needs
from snrbench.backends.needs import LARGEST_ARRAY, estimate_need
from snrbench.measurement.cost import cost_dataset

PROBLEM = problem_for(MODELS["gaussian"])


def cubic(sizes):
    """iwae, by way of a K × K × K array. The size of each goes into `sizes`."""

    def function(log_w):
        sizes.append(log_w.numel() * log_w.shape[-1] ** 2)
        assert sizes[-1] < 2**25
        cube = log_w[..., None, None] + 0 * log_w[..., None, :, None] * log_w[..., None, None, :]
        v = cube.mean((-1, -2)).softmax(-1)
        return v, v, -v

    return function


def cubic_in_tensorflow(log_w):
    import tensorflow as tf

    cube = log_w[..., None, None] + 0 * log_w[..., None, :, None] * log_w[..., None, None, :]
    v = tf.nn.softmax(tf.reduce_mean(cube, [-1, -2]))
    return v, v, -v


@given(*[st.integers(1, most) for most in (500, 5000, 3, 4, 20)])
def test_a_power_of_M_and_K_is_found_from_small_trials(M, K, of_M, of_K, least_K):
    def trial(m, k, found):
        if k < min(least_K, K // 4):
            raise UserError("as a top 10 would")
        found.append(m**of_M * k**of_K)
        assert found[-1] < 2**28

    true = M**of_M * K**of_K
    if true > 1.01 * max(LARGEST_ARRAY, 32 * M * K):
        with pytest.raises(UserError, match="would make an array of about"):
            estimate_need("mine", trial, M, K)
    elif true < 0.99 * LARGEST_ARRAY:
        found = estimate_need("mine", trial, M, K).largest
        # At K = 3 there is one trial, which shows no growth.
        assert true / 4 < found < 1.001 * true if K == 3 else found == pytest.approx(true)


def test_a_large_array_of_one_size_is_no_growth():
    need = estimate_need("mine", lambda m, k, found: found.extend([10**6, m * k]), 100, 10**4)
    assert need.largest == 10**6


@pytest.mark.slow
def test_the_test_of_a_twin_stays_within_the_budget(torch32):
    sizes = []
    assert refusal(torch32, own_estimator(cubic(sizes))) == ""
    assert 2**20 < max(sizes) <= 2**24


def test_parts_give_the_gradients_of_the_whole(torch64, monkeypatch):
    sizes = []
    own = own_estimator(cubic(sizes))
    need = torch64.need(own, 2, 16)
    assert need.largest == 2 * 16**3
    monkeypatch.setattr(needs, "_AT_ONCE", 4.5 * need.total)  # of 15 points
    found = gradients(torch64, PROBLEM, [own, own.twin, "iwae", "dreg"], 2, 16)
    assert_close(found[own], found["iwae"], 1e-9)
    assert_close(found[own.twin], found["dreg"], 1e-9)
    assert max(sizes) == 4 * need.largest


def test_tfps_blocks_allow_for_the_arrays(tfp64, eager):
    own = own_estimator(cubic_in_tensorflow, "tfp")
    block = next(Replicates(PROBLEM, shared_noise(tfp64), [own, IWAE], 1, 64).blocks(0, 100))
    assert 0 < len(block.gradients) * len(PROBLEM.x) * 8 * 64**3 <= tfp64.block_bytes
    assert_close(block.gradients[:, 0], block.gradients[:, 1], 1e-9)


def test_a_cell_in_which_one_point_is_too_much_is_declined(backend):
    function = cubic([]) if backend.name == "torch" else cubic_in_tensorflow
    own = own_estimator(function, backend.name)
    reason = declined(backend, PROBLEM.model, PROBLEM.parameters, own, 1, 1000)
    assert "about 8.0 GB for one point at M = 1 and K = 1,000" in reason


@pytest.mark.slow
def test_a_surrogates_blocks_allow_for_its_arrays(torch32):
    groups = []

    @snrbench.estimator(surrogate=True)
    def objective(draw):
        log_w = draw.log_weights().total
        assert log_w.numel() * log_w.shape[-1] ** 2 < 2**24
        groups.append(len(log_w))
        cube = log_w[..., None, None] + torch.zeros(log_w.shape[-1], log_w.shape[-1])
        return cube.mean((-1, -2)).logsumexp(-1)

    own, problem = own_estimator(objective), problem_for(MODELS["gaussian"], 100)
    cell = cell_of(torch32, problem, [own, "iwae"], 1, 64, 2).squeeze()
    assert 1 < max(groups) < 100
    np.testing.assert_allclose(*cell.grad_mean, atol=1e-5)
    reasons = cost_dataset(torch32, problem, [own], [(1, 200), (1, 1000)]).seconds_reason
    assert reasons.sel(K=200).item() == "the step is too large to time"
    assert "declined: would make an array of about 8.0 GB" in reasons.sel(K=1000).item()
