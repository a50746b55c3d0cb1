"""A user's own estimator: its twin, its bias, and the cells that it declines."""

import numpy as np
import pytest
import torch
from helpers import (
    DISCRETE,
    EVERY_MODEL,
    Checkpoint,
    Estimator,
    Recipe,
    assert_close,
    cell_of,
    check_own_estimator,
    data_for,
    drawn_problem,
    gradients,
    own_estimator,
    problem_for,
    refusal,
    theory_of,
    train,
)

import snrbench
from snrbench import UserError


def correct(log_w):
    v = log_w.softmax(-1)
    return v, v, -v


def slightly_off(log_w):
    v = log_w.softmax(-1)
    return v, v, -0.999 * v


def top_k(log_w, k=2):
    v = log_w.softmax(-1)
    kept = v * (log_w >= log_w.topk(min(int(k), log_w.shape[-1])).values[..., -1:])
    return v, v, -kept


def leave_one_out(log_w):
    v = log_w.softmax(-1)
    return v, 0, -torch.log1p(-v) - v


@snrbench.estimator(surrogate=True, twin="dreg")
def doubly(draw):
    log_w = draw.log_weights()
    return log_w.total.logsumexp(-1), (log_w.path.softmax(-1).detach() ** 2 * log_w.path).sum(-1)


@snrbench.estimator(surrogate=True)
def wake(draw):
    log_w = draw.log_weights()
    return log_w.total.logsumexp(-1), (log_w.total.softmax(-1).detach() * log_w.log_q).sum(-1)


def phi_cell(backend, function, K=100, R=1000, **options):
    problem = drawn_problem(5, 1, offset=0.1)
    cell = cell_of(backend, problem, [own_estimator(function, **options), "iwae"], 1, K, R)
    cell = cell.isel(coordinate=problem.parts["phi"]).sel(part="phi", target="L_K").squeeze()
    return cell.isel(estimator=0), cell.isel(estimator=1), theory_of(problem)


def test_a_correct_estimator_gets_its_twin_and_no_bias(torch32):
    own, iwae, _ = phi_cell(torch32, correct)
    assert own.twin_reason == ""
    np.testing.assert_allclose(own.snr, iwae.snr, rtol=1e-4)
    assert own.snr_mean_low < iwae.snr_exact.mean() < own.snr_mean_high < own.snr_plugin.mean()
    assert own.bias_high < 1e-5 * own.target_norm


def test_a_small_planted_bias_is_found(torch32):
    own, iwae, theory = phi_cell(torch32, slightly_off)
    rws = theory.exact(Estimator("rws"), 1, 100).mean
    planted = 0.001 * np.hypot(*(np.linalg.norm(rws[name]) for name in ("A", "b")))
    assert 0.9 * planted < own.bias_low < planted < own.bias_high < 1.1 * planted
    # The estimator's own draws could never show it.
    assert planted < 0.1 * np.linalg.norm(iwae.grad_std) / 1000**0.5


@pytest.mark.parametrize("k", [1, 10])
def test_an_estimator_with_a_jump_is_refused_its_twin(torch32, k):
    own, *_ = phi_cell(torch32, top_k, R=100, k=k)
    assert "its twin is refused" in own.twin_reason.item()
    np.testing.assert_allclose(own.snr, own.snr_plugin)


@pytest.mark.parametrize(
    ("declared", "refused"), [("dreg", False), ("stl", True), (slightly_off, True)]
)
def test_a_declared_twin_is_tested_too(torch32, declared, refused):
    function = snrbench.estimator(twin=declared)(lambda log_w: correct(log_w))
    assert ("It is not the twin" in refusal(torch32, own_estimator(function))) == refused


def test_the_derived_twin_on_both_backends(backend):
    def in_tensorflow(log_w):
        import tensorflow as tf

        v = tf.nn.softmax(log_w)
        return v, 0, -tf.math.log1p(-v) - v

    function = {"torch": leave_one_out, "tfp": in_tensorflow}[backend.name]
    own = own_estimator(function, backend.name)
    found = gradients(
        backend, problem_for(EVERY_MODEL["gaussian"]), [own, own.twin, "ovis", "dreg"], 2, 4
    )
    assert_close(found[own], found["ovis"], 1e-9)
    assert_close(found[own.twin], found["dreg"], 1e-9)


@pytest.mark.parametrize("model", (EVERY_MODEL | DISCRETE).values(), ids=EVERY_MODEL | DISCRETE)
def test_a_surrogate_runs_on_every_built_in_model(torch64, model):
    pairs = {own_estimator(wake): "rws"} | (
        {} if model.discrete else {own_estimator(doubly): "dreg"}
    )
    found = gradients(torch64, problem_for(model), [*pairs, *pairs.values()], 2, 3)
    for own, label in pairs.items():
        assert_close(found[own], found[label])


@pytest.mark.parametrize(("function", "label"), [(correct, "iwae"), (doubly, "dreg")])
def test_it_trains_as_the_built_in_one_does(torch64, function, label):
    model, recipe = EVERY_MODEL["vae"], Recipe(label, 2, 3, 0.01, "constant", 4, 0)
    start = Checkpoint.start(problem_for(model).parameters)
    own, known = (
        train(torch64, model, data_for(model), recipe, start, 5, estimator=one)
        for one in (own_estimator(function), None)
    )
    assert_close(np.array(own.train_bound), np.array(known.train_bound), 1e-9)


@pytest.mark.slow
def test_a_relaxation_runs_on_discrete_latents_and_shows_its_bias(torch32):
    @snrbench.estimator(surrogate=True)
    def relaxed(draw):
        q = draw.q()
        z = torch.distributions.RelaxedOneHotCategorical(0.5, logits=q.logits).rsample(
            draw.noise.shape[1:3]
        )
        return (draw.log_joint(z) - (z * q.logits).sum(-1)).logsumexp(1).T

    cell = cell_of(torch32, problem_for(DISCRETE["gmm"]), [own_estimator(relaxed)], 2, 3, 500)
    assert cell.declined.item() == ""
    assert np.isfinite(cell.snr).all()
    # The relaxed z mixes the means, which moves their gradient.
    assert cell.bias_low.sel(target="L_K", part="means") > 0


def test_it_declines_the_cells_that_it_cant_do(torch32, tfp64):
    def reasons(backend, model, K):
        own = [own_estimator(correct), own_estimator(leave_one_out)]
        with backend.uncompiled():
            return (
                cell_of(backend, problem_for(model), own, 1, K, 2).declined.values.ravel().tolist()
            )

    assert reasons(torch32, EVERY_MODEL["gaussian"], 1) == [
        "",
        "its coefficients are not finite at K = 1",
    ]
    assert ["discrete" in reason for reason in reasons(torch32, DISCRETE["gmm"], 2)] == [
        True,
        False,
    ]
    assert reasons(tfp64, EVERY_MODEL["gaussian"], 2) == ["it is written for the torch backend"] * 2


MISTAKES = {
    "must return three coefficients": lambda log_w: log_w.logsumexp(-1),
    r"returns s as \[2, 3, 4\]": lambda log_w: (1, 1, log_w.sum(-1)),
    "returns a ndarray for a": lambda log_w: (log_w.numpy(), 0, 0),
    "mixes different points": lambda log_w: (1, 0, log_w - log_w.mean()),
    "is random": lambda log_w: (1, 0, torch.rand_like(log_w)),
    r"test_own_estimator.py, line \d+: AttributeError": lambda log_w: log_w.sofmax(-1),
    "missing a required argument: 'alpha'": lambda log_w, alpha: None,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(torch64, message):
    with pytest.raises(UserError, match=message):
        check_own_estimator(torch64, own_estimator(MISTAKES[message]))
