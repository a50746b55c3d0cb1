"""A KL weight: log w = log p(x|z) + β·(log p(z) − log q)."""

import math
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import ALL, MODELS, assert_close, gradients, parsed, problem_for
from torch import nn
from torch.distributions import Bernoulli, Normal

import snrbench

WEIGHABLE = [one for one in [*ALL, "ovis", "vr_vimco:1"] if parsed([one])[0].record.kl_form]
X = torch.tensor([[0.8]], dtype=torch.float64)


class Toy(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.loc, self.log_scale = (
            nn.Parameter(torch.tensor([value], dtype=torch.float64)) for value in (0.2, 0.9, -0.3)
        )

    def q(self, x):
        return Normal(self.loc * x, self.log_scale.exp())

    def p_z(self, x):
        return Normal(self.mean, 1)

    def p_x(self, x, z):
        return Normal(z * (1 + self.mean), 1)


class Joined(Toy):
    def log_joint(self, x, z):
        return (self.p_z(x).log_prob(z) + self.p_x(x, z).log_prob(x)).sum(1)


class Binary(Toy):
    def q(self, x):
        return Bernoulli(logits=self.loc * x + self.log_scale)

    def p_z(self, x):
        return Bernoulli(logits=self.mean)


def log_weights(model, z, beta):
    return model.p_x(X, z).log_prob(X) + beta * (model.p_z(X).log_prob(z) - model.q(X).log_prob(z))


def bound(label, log_w):
    """The estimator's objective, for log weights [..., K]."""
    K = log_w.shape[-1]
    tight, elbo = log_w.logsumexp(-1) - math.log(K), log_w.mean(-1)
    if label in ("vae", "vargrad", "vr_vimco:1"):
        return elbo
    if label.startswith("vr_"):
        return bound("iwae", 0.7 * log_w) / 0.7
    if label == "jvi":  # K is 2
        return 2 * tight - elbo
    return 0.3 * elbo + 0.7 * tight if label.startswith("ciwae") else tight


def exact_gradient(model, label, beta):
    """At K = 2, by quadrature or enumeration."""
    if isinstance(model, Binary):
        z = torch.tensor([*product([0.0, 1.0], repeat=2)], dtype=torch.float64)
        shares = model.q(X).log_prob(z).sum(-1).exp()
    else:
        nodes, shares = map(torch.tensor, np.polynomial.hermite_e.hermegauss(40))
        z = model.q(X).loc + model.q(X).scale * torch.cartesian_prod(nodes, nodes)
        shares = torch.outer(shares, shares).flatten() / (2 * math.pi)
    total = shares @ bound(label, log_weights(model, z, beta))
    return torch.cat(torch.autograd.grad(total, [*model.parameters()])).numpy()


def drawn(model, label, beta, rows):
    model.zero_grad()
    snrbench.loss(model, X.expand(rows, 1), label, 1, 2, kl_weight=beta).backward()
    return -torch.cat([one.grad for one in model.parameters()]).numpy()


@pytest.mark.parametrize("beta", [0, 0.3, 4])
@pytest.mark.parametrize("kind", [Toy, Binary])
def test_each_estimator_is_unbiased_for_the_weighted_bound(kind, beta):
    model = kind()
    torch.manual_seed(0)
    for label in WEIGHABLE:
        if label == "stl" or (kind is Binary and parsed([label])[0].record.needs_path):
            continue
        draws = np.array([drawn(model, label, beta, 2000) for _ in range(16)])
        gap = draws.mean(0) - exact_gradient(model, label, beta)
        assert (abs(gap) <= 5 * draws.std(0, ddof=1) / 4 + 1e-12).all(), label


@pytest.mark.parametrize("kind", [Toy, Joined])
def test_it_is_plain_autograds_on_the_same_noise_and_may_change_in_each_call(kind):
    model = kind()
    for beta in (0, 1, torch.tensor(0.5), 4):
        torch.manual_seed(0)
        z = model.q(X).loc + model.q(X).scale * torch.randn(5, 3, dtype=torch.float64)
        expected = bound("iwae", log_weights(model, z, beta)).mean()
        torch.manual_seed(0)
        found = -snrbench.loss(model, X.expand(5, 1), "iwae", 1, 3, beta)
        assert found.item() == pytest.approx(expected.item(), 1e-12)
        slopes = (torch.autograd.grad(one, [*model.parameters()]) for one in (found, expected))
        assert_close(*(torch.cat(one).numpy() for one in slopes))


def test_the_backends_agree_on_every_estimator_and_twin(torch64, tfp64, eager):
    problem = problem_for(MODELS["vae"])
    chosen = [replace(one, kl_weight=0.3) for one in parsed(WEIGHABLE)]
    chosen = list(dict.fromkeys([*chosen, *(one.twin for one in chosen)]))
    first, second = (gradients(one, problem, chosen, 2, 3) for one in (torch64, tfp64))
    for estimator in chosen:
        assert_close(first[estimator], second[estimator], 1e-9)


def test_in_a_tensorflow_graph_the_weight_is_a_variable(monkeypatch):
    import tensorflow as tf

    from snrbench.backends.tfp.models.built_in import Gaussian
    from snrbench.backends.torch.models.built_in import Gaussian as InTorch

    x, model, other = np.array([[0.8, -0.3]]), Gaussian(2, dtype=tf.float64), InTorch(2).double()
    torch.manual_seed(0)
    eps, weight = torch.randn(1, 1, 3, 2, dtype=torch.float64).numpy(), tf.Variable(1.0)
    monkeypatch.setattr(tf.random, "normal", lambda *_, **__: tf.constant(eps))

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            value = snrbench.loss(model, tf.constant(x), "dreg", 1, 3, kl_weight=weight)
        return tf.concat([[value], *tape.gradient(value, [model.mu, model.b])], 0)

    for beta in (0, 0.25, 1):
        weight.assign(beta)
        torch.manual_seed(0)
        value = snrbench.loss(other, x, "dreg", 1, 3, kl_weight=beta)
        slopes = torch.autograd.grad(value, [other.mu, other.b])
        assert_close(step().numpy(), torch.cat([value.view(1), *slopes]).detach().numpy(), 1e-9)


def test_measure_and_the_monitor_have_it_too():
    model, R = Joined(), 4000
    labels = ["iwae", "dreg", "ovis", "rws"]
    sizes = {"K": [2, 4], "replicates": R, "reference_K": None, "dtype": "float64"}
    found = snrbench.measure(model, X, labels, kl_weight=0.3, **sizes)
    assert found.kl_weight == 0.3 and found.K_exponent_theory.isnull().all()
    cell = found.sel(K=2).squeeze()
    assert cell.declined.values.tolist() == ["", "", "", "it has no form with a KL weight"]
    cell = cell.sel(estimator=labels[:3])
    gap = cell.grad_mean - exact_gradient(model, "iwae", 0.3)
    assert (abs(gap) < 4 * cell.grad_std / R**0.5).all()
    assert (cell.twin_reason == "").all()
    numbers = snrbench.Monitor(model, "iwae", K=2, replicates=R).step(X, kl_weight=0.3)
    assert numbers["bound"] == pytest.approx(cell.bound.item(), abs=6 * cell.bound_se.item())


def test_what_cant_have_a_weight_says_why():
    without = type("Without", (Joined,), {"p_z": None, "log_joint": lambda _, x, z: -(z**2).sum(1)})
    for call in (snrbench.loss, snrbench.measure):
        with pytest.raises(snrbench.UserError, match=r"Give the model a method p_z\(x\)"):
            call(without(), X, kl_weight=0.5)
    for estimator in ("rws", "tvo", "ovis:0.5", lambda log_w: (1, 1, -1)):
        with pytest.raises(snrbench.UserError, match="with a KL weight"):
            snrbench.loss(Toy(), X, estimator, kl_weight=0.5)
    for wrong in (-1, math.nan, math.inf, "1", None, [1, 2]):
        with pytest.raises(snrbench.UserError, match="kl_weight must be a number from 0 up"):
            snrbench.loss(Toy(), X, kl_weight=wrong)


def pyro_model(x, scale=1.0, everything=1.0):
    with pyro.plate("rows", len(x)), pyro.poutine.scale(scale=everything):
        with pyro.poutine.scale(scale=scale):
            z = pyro.sample("z", dist.Normal(pyro.param("mean", torch.tensor(0.2)), 1))
        pyro.sample("x", dist.Normal(z, 1), obs=x)


def pyro_guide(x, scale=1.0, everything=1.0):
    with pyro.plate("rows", len(x)), pyro.poutine.scale(scale=scale * everything):
        pyro.sample("z", dist.Normal(pyro.param("loc", torch.tensor(0.9)) * x, 0.7))


def pyro_step(loss, *given):
    torch.manual_seed(0)
    value = loss.differentiable_loss(pyro_model, pyro_guide, torch.linspace(-1, 1, 5), *given)
    slopes = torch.autograd.grad(value, [pyro.param("mean"), pyro.param("loc")])
    return torch.stack([value, *slopes]).detach().numpy()


def test_in_pyro_a_scale_on_the_latent_sites_is_the_weight():
    with pyro.get_param_store().scope():
        elbo = snrbench.PyroLoss("vae", K=1)
        for scale in (1.0, 0.2, torch.tensor(3.0), 1.0):
            assert_close(pyro_step(elbo, scale), pyro_step(pyro.infer.Trace_ELBO(), scale), 1e-5)
        for make in (partial(snrbench.PyroLoss, name, K=3) for name in ("dreg", "ovis")):
            expected = pyro_step(make(kl_weight=0.2))
            assert_close(pyro_step(make(), 0.2), expected, 1e-5)
            assert_close(pyro_step(make(kl_weight=0.5), 0.4), expected, 1e-5)
            assert not np.allclose(pyro_step(make()), expected, 0.05)
        with pytest.raises(snrbench.UserError, match="Put it around the step"):
            pyro_step(elbo, 1.0, 0.2)
        with pytest.raises(snrbench.UserError, match="no form with a KL weight"):
            pyro_step(snrbench.PyroLoss("rws"), 0.2)
