"""Estimators with parameters of their own: nvil, and users'."""

import runpy
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from helpers import (
    MODELS,
    ROOT,
    Checkpoint,
    Estimator,
    Gmm,
    Noise,
    Recipe,
    Sbn,
    assert_close,
    cell_of,
    check_own_estimator,
    checkpoint_dataset,
    data_for,
    gradients,
    own_estimator,
    own_problem,
    problem_for,
    to_checkpoint,
    train,
)
from own_models import Linear
from torch import nn

import snrbench
from snrbench import UserError
from snrbench.backends.protocol import Choice
from snrbench.backends.torch.estimators.nvil import Nvil
from snrbench.store.files import read_dataset, write_dataset
from snrbench.store.provenance import provenance
from snrbench.store.weights import read_weights
from snrbench.training.fitting import fitted

Rebar = runpy.run_path(ROOT / "examples/rebar.py")["Rebar"]
NVIL, BELIEF = Estimator("nvil"), Sbn(4, (2,))


class Baseline(nn.Module):
    """Has random starting values, an option, dropout and state."""

    fit_steps, learning_rate = 150, 0.1

    def __init__(self, features, hidden=4):
        super().__init__()
        layers = nn.Linear(features, int(hidden)), nn.Dropout(0.1), nn.Linear(int(hidden), 1)
        self.net = nn.Sequential(*layers)
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, log_w, x):
        self.calls += 1000  # which must not last
        v = log_w.softmax(-1)
        return v, 0, log_w.logsumexp(-1, keepdim=True) - self.net(x)[..., None] - v

    def loss(self, log_w, x):
        self.calls += 1
        return (log_w.logsumexp(-1) - self.net(x)).square().mean()


def run(backend, problem, estimator, stops, folder, data=None):
    """A run that is written to a file after each of `stops`."""
    recipe = Recipe(estimator.label, 2, 3, 0.01, "constant", 3, 0)
    now, data = Checkpoint.start(problem.parameters), data or data_for(problem.model)
    for epoch in stops:
        now = train(
            backend, problem.model, data, recipe, now, epoch, estimator=estimator, shared_noise=True
        )
        stored = checkpoint_dataset(now).assign_attrs(provenance("{}", 0, backend))
        write_dataset(stored, folder / "run.nc")
        now = to_checkpoint(read_dataset(folder / "run.nc"))
    return now.state


def flat(state):
    parts = state.parameters, state.first_moment, state.second_moment
    return np.concatenate([np.ravel(part[name]) for part in parts for name in sorted(part)])


@pytest.mark.parametrize(
    "estimator",
    [NVIL, own_estimator(Baseline, hidden=3), own_estimator(Rebar)],
    ids=["nvil", "coefficients", "surrogate"],
)
def test_a_resumed_run_is_the_unbroken_one(torch32, tmp_path, estimator):
    problem = problem_for(BELIEF)
    first, second = (run(torch32, problem, estimator, stops, tmp_path) for stops in ([3], [1, 3]))
    np.testing.assert_array_equal(flat(first), flat(second))
    np.testing.assert_array_equal(flat(first.estimator), flat(second.estimator))
    assert first.estimator.step == first.estimator.parameters.get("calls", 7) == 7
    assert set(read_weights(tmp_path / "run.nc").values) == set(BELIEF.shapes)


@pytest.mark.slow
def test_nvil_learns_alike_on_both_backends_among_dead_weights(torch64, tfp64, eager, tmp_path):
    data = data_for(MODELS["gaussian"])
    first, second = (
        run(one, own_problem(one, "Walled"), NVIL, [1, 3], tmp_path, data)
        for one in (torch64, tfp64)
    )
    assert_close(flat(first), flat(second), 1e-9)
    assert_close(flat(first.estimator), flat(second.estimator), 1e-9)


def test_nvil_needs_only_the_public_interface(torch64, tmp_path):
    problem = problem_for(BELIEF)
    built_in, own = (run(torch64, problem, e, [2], tmp_path) for e in (NVIL, own_estimator(Nvil)))
    np.testing.assert_array_equal(flat(built_in), flat(own))


@pytest.mark.slow
def test_a_fitted_baseline_keeps_the_mean_and_cuts_the_noise(torch64):
    problem, R = problem_for(Gmm(3), 4), 20_000
    cell = cell_of(torch64, problem, ["reinforce", "nvil", own_estimator(Baseline)], 2, 3, R)
    cell = cell.squeeze()
    assert cell.fit_steps.values.tolist() == [0, 500, 150]
    assert set(cell.parameter.values) == set(problem.model.shapes)
    exact = cell.grad_mean_exact.sel(estimator="reinforce")
    assert (abs(cell.grad_mean - exact) < 5 * cell.grad_std / R**0.5).all()
    plain, nvil, own = cell.noise.sel(part="phi").values
    assert nvil < plain / 3 and own < plain / 2


def test_fitting_holds_the_model_still(torch64, monkeypatch):
    problem, trainers, make = problem_for(BELIEF), [], torch64.trainer
    monkeypatch.setattr(torch64, "trainer", lambda *a: trainers.append(make(*a)) or trainers[0])
    choice = Choice(NVIL, 1, 2)
    fitted(Noise(torch64, 0), BELIEF, problem.parameters, choice, lambda _: problem.x, 5)
    np.testing.assert_equal(trainers[0].states()[0].parameters, problem.parameters)


@pytest.mark.slow
def test_rebar_is_unbiased_by_enumeration_and_its_scale_cuts_the_variance(torch64):
    problem, K = problem_for(BELIEF, 1), 2
    own = {k: torch.tensor(v, requires_grad=True) for k, v in problem.parameters.items()}
    x, states = torch.tensor(problem.x[0]).double(), torch.tensor([*product([0.0, 1], repeat=2)])

    def bernoulli(values, logits):
        return (values * logits - nn.functional.softplus(logits)).sum(-1)

    logits = own["encoder.0.weight"] @ x + own["encoder.0.bias"]
    log_q = bernoulli(states := states.double(), logits)
    log_w = bernoulli(x, states @ own["decoder.0.weight"].T + own["decoder.0.bias"]) - log_q
    log_w = log_w + bernoulli(states, own["prior.logits"])
    ((log_q + log_q[:, None]).exp() * torch.logaddexp(log_w, log_w[:, None])).sum().backward()
    exact = problem.flatten({name: value.grad.numpy() for name, value in own.items()})

    # Each state of z is a box of the uniform noise, in which the gradient is smooth.
    nodes, weights = np.polynomial.legendre.leggauss(7)
    nodes, weights, sides = (nodes + 1) / 2, weights / 2, logits.sigmoid().tolist() * K
    u = np.meshgrid(*([*p * nodes, *p + (1 - p) * nodes] for p in sides))
    mass = np.prod(np.meshgrid(*([*p * weights, *(1 - p) * weights] for p in sides)), 0).ravel()
    eps = torch.special.ndtri(torch.tensor(np.stack(u, -1))).view(-1, 1, K, 2)

    choice = Choice(own_estimator(Rebar), 1, K)
    rebar = fitted(Noise(torch64, 0), BELIEF, problem.parameters, choice, lambda _: problem.x)
    variances = []
    for scale in (rebar.learner.module.scale.item(), 0.5, 0):
        rebar.learner.module.scale.data.fill_(scale)
        sampler = torch64.sampler(BELIEF, problem.parameters, [rebar], 1, K, problem.kept)
        found = sampler.gradients(x[None], [(slice(0, None), eps)]).gradients[:, 0]
        assert_close(mass @ found, exact, 1e-4)
        variances.append((mass @ (found - exact) ** 2)[problem.roles == "phi"].sum())
    assert variances[0] < variances[1] / 2 < variances[2] / 2


def test_measure_fits_a_copy_and_loss_trains_the_instance():
    torch.manual_seed(0)
    model, x, own = Linear(), torch.randn(6, 3), Baseline(3)
    before = own.net[2].bias.item()
    found = snrbench.measure(model, x, [own], K=2, replicates=20, reference_K=None)
    assert found.fit_steps.item() == 150 and "only if it declares" in found.twin_reason.item()
    with torch.no_grad():
        snrbench.loss(model, x, own)
    assert (own.calls, own.net[2].bias.item()) == (0, before)
    for _ in range(3):
        snrbench.loss(model, x, own).backward()
    assert own.calls == 3 and own.net[2].bias.item() < before


def test_loss_remembers_the_baseline_of_each_model():
    torch.manual_seed(0)
    model, x = Linear(), torch.randn(6, 3) + 3

    def noise(estimator):
        losses = (snrbench.loss(model, x, estimator, K=2) for _ in range(80))
        return torch.stack([torch.autograd.grad(one, model.b)[0] for one in losses])[40:].std()

    assert noise("nvil") < noise("reinforce") / 3


def test_a_step_in_loss_doesnt_reach_the_gradient_of_its_own_samples():
    class Belief(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = nn.Linear(3, 2), nn.Linear(2, 3)

        def q(self, x):
            return torch.distributions.Bernoulli(logits=self.encoder(x))

        def log_joint(self, x, z):
            return -(x - self.decoder(z)).square().sum(1)

    model, x, found = Belief(), torch.ones(4, 3), []
    for rate in (0, 0.3):
        (rebar := Rebar()).learning_rate = rate
        torch.manual_seed(0)
        found += torch.autograd.grad(snrbench.loss(model, x, rebar), model.encoder.bias)
    assert rebar.scale != 0.5 and torch.equal(*found)


@pytest.mark.slow
def test_a_users_class_in_tfp_is_fitted_and_trains_in_a_graph(tfp32):
    import tensorflow as tf
    from own_models_tfp import Linear

    class Constant(tf.Module):
        fit_steps, learning_rate = 100, 0.3

        def __init__(self):
            self.b = tf.Variable(0.0, dtype=tf.float64)

        def __call__(self, log_w, x):
            v = tf.nn.softmax(log_w)
            return v, 0, tf.reduce_logsumexp(log_w, -1, True) - self.b - v

        def loss(self, log_w, x):
            return tf.reduce_mean((tf.reduce_logsumexp(log_w, -1) - self.b) ** 2)

    problem, own = own_problem(tfp32, "Linear"), own_estimator(Constant, "tfp")
    choice = Choice(own, 1, 2)
    ready = fitted(Noise(tfp32, 0), problem.model, problem.parameters, choice, lambda _: problem.x)
    with tfp32.uncompiled():
        before, after = (gradients(tfp32, problem, [e], 1, 2, 12)[own] for e in (own, ready))
    assert after[:, -3:].std() < before[:, -3:].std() / 2

    model, instance = Linear(), Constant()
    step = tf.function(lambda x: snrbench.loss(model, x, instance, K=2))
    for _ in range(3):
        step(tf.ones([4, 3]))
    assert float(instance.b) == pytest.approx(-0.9, abs=0.05)


def changed(**members):
    return type("Mine", (Baseline,), members)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (changed(loss=lambda self, log_w, x: self.net(x)), "one number"),
        (changed(loss=lambda self, log_w, x: log_w.mean()), "none of its parameters"),
        (changed(loss=lambda self, log_w: 0), "Mine's loss failed"),
        (changed(forward=lambda self, log_w, x: (1, 0, (x - x.mean())[..., :1, None])), "mixes"),
        (changed(fit_steps=-1), "fit_steps must be"),
        (changed(learning_rate="1e-3"), "learning_rate must be"),
        (changed(__init__=lambda self, width: None), "must take features"),
        (type("Mine", (), {"loss": print}), "torch.nn.Module"),
    ],
)
def test_the_check_names_a_mistake(torch64, mistake, message):
    with pytest.raises(UserError, match=message):
        check_own_estimator(torch64, own_estimator(mistake))


def test_a_diverged_model_is_not_fitted(torch32):
    problem = problem_for(BELIEF)
    lost = replace(problem, parameters={k: v * np.nan for k, v in problem.parameters.items()})
    assert cell_of(torch32, lost, ["nvil"], 1, 2, 10).fit_steps.item() == 0
