"""`snrbench.evaluate`, against values that are known."""

import math
from itertools import pairwise, product

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import slow
from linear import Linear
from torch import distributions as td
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import snrbench

SAMPLED, ANNEALED, SUMMED = "importance sampling", "annealing", "a sum over the states"


def assert_settled_at(found, exact, method):
    assert found.converged and method in found.method
    half = float(found.log_p - found.log_p_low)
    assert half <= found.tolerance
    assert abs(found.log_p - np.mean(exact)) <= found.tolerance + half


def test_a_perfect_q_gives_each_points_exact_value_and_each_units_kl():
    model = Linear(3, 0.5, perfect=True)
    x, exact = model.simulated(50)
    found = snrbench.evaluate(model, x)
    np.testing.assert_allclose(found.point_log_p, exact, atol=1e-9)
    assert_settled_at(found, exact, SAMPLED)
    assert found.elbo == pytest.approx(exact.mean())
    q = model.q(x)
    kl = td.kl_divergence(td.Normal(q.mean, q.stddev), td.Normal(0, 1)).mean(0)
    np.testing.assert_allclose(found.kl, kl.detach())
    assert found.active_units == 3
    assert "That is settled" in repr(found) and "normalised" not in repr(found)


@pytest.mark.parametrize(("latents", "tolerance"), [(8, 0.3), slow(20, 0.1)])
def test_a_poor_q_is_annealed_and_its_plain_bound_is_not_called_settled(latents, tolerance):
    model = Linear(latents, 0.9, shift=1, width=0.7)
    x, exact = model.simulated(16)
    plain = snrbench.evaluate(model, x, K=5000, tolerance=tolerance)
    assert plain.log_p < exact.mean() - 2 * tolerance and not plain.converged
    assert "L_5000 is" in repr(plain) and "not settled" in repr(plain)
    assert_settled_at(snrbench.evaluate(model, x, tolerance=tolerance), exact, ANNEALED)
    hurried = snrbench.evaluate(model, x, tolerance=tolerance, effort=1e-6)
    assert not hurried.converged and "is at least" in repr(hurried) and "effort" in repr(hurried)


def test_with_a_K_it_is_the_plain_bound():
    model = Linear(3, 0.5, shift=1)
    x, _ = model.simulated(1)
    torch.manual_seed(0)
    z = model.q(x).sample((20_000, 4))
    log_w = model.p_x(x, z).log_prob(x).sum(-1)
    log_w = log_w + (model.p_z(x).log_prob(z) - model.q(x).log_prob(z)).sum(-1)
    bounds = (log_w.logsumexp(1) - math.log(4)).detach().numpy()
    found = snrbench.evaluate(model, x.expand(20_000, -1), K=4)
    assert found.log_p == pytest.approx(bounds.mean(), abs=5 * bounds.std() / 100)
    assert found.elbo == pytest.approx(log_w.mean().item(), abs=0.1)
    assert not found.converged


class Curved(Linear):
    """Two latents, whose posterior is a bent ridge."""

    def p_x(self, x, z):
        return td.Normal(torch.stack([z[:, 0], z[:, 1] - z[:, 0] ** 2 / 2], 1) @ self.W.T, 0.7)


@pytest.mark.slow
def test_a_curved_model_has_the_value_of_quadrature():
    model = Curved(2, shift=2, width=0.3)
    x, _ = model.simulated(12)
    grid = torch.cartesian_prod(*[torch.linspace(-8, 8, 321, dtype=torch.float64)] * 2)
    log_p = model.p_x(x, grid).log_prob(x[:, None]).sum(-1) + model.p_z(x).log_prob(grid).sum(-1)
    exact = (log_p.logsumexp(1) + 2 * math.log(0.05)).detach().numpy()
    assert_settled_at(snrbench.evaluate(model, x, tolerance=0.2), exact, ANNEALED)


class Switches(Linear):
    """Three binary latents and a class, under a q that hardly ever visits most of their states."""

    def q(self, x):
        return td.Bernoulli(logits=x @ self.A + 9), td.Categorical(logits=x[:, :4])

    def p_z(self, x):
        return td.Bernoulli(self.offset + 0.3), td.Categorical(self.W[:4, 0].abs())

    def p_x(self, x, z):
        return td.Normal(z[0] @ self.W.T + z[1].view(-1, 1) / 2, 1)


def test_few_states_are_summed():
    model = Switches(3)
    x, _ = model.simulated(10)
    terms = []
    for *bits, kind in product([0.0, 1.0], [0.0, 1.0], [0.0, 1.0], range(4)):
        z = torch.tensor([bits], dtype=torch.float64), torch.tensor([kind])
        prior = sum(p.log_prob(one).sum() for p, one in zip(model.p_z(x), z, strict=True))
        terms.append(prior + model.p_x(x, z).log_prob(x).sum(1))
    found = snrbench.evaluate(model, x)
    np.testing.assert_allclose(found.point_log_p, torch.stack(terms).logsumexp(0).detach())
    assert found.converged and (found.method == SUMMED).all()
    assert not snrbench.evaluate(model, x, K=200).converged


class Boxed(Linear):
    def q(self, x):
        return td.Uniform(x @ self.A - 0.3, x @ self.A + 0.3)


class Positive(Linear):
    def q(self, x):
        return td.LogNormal(x @ self.A / 4, 1)


class AllPositive(Positive):
    def p_z(self, x):
        return td.LogNormal(self.offset, 1)


@pytest.mark.parametrize("K", [None, 1000])
def test_a_support_that_is_too_narrow_is_never_settled(K):
    for kind in (Boxed, Positive, AllPositive):
        found = snrbench.evaluate(model := kind(1), model.simulated(20)[0], K, tolerance=0.3)
        assert ("support is narrower" in repr(found)) == (kind is not AllPositive)
        assert found.converged == (kind is AllPositive)


def test_the_data_may_come_in_batches_with_labels():
    model = Linear(2, perfect=True)
    x, exact = model.simulated(25)
    labelled = DataLoader(TensorDataset(x, torch.arange(25)), 10)
    for data in (labelled, DataLoader(x, 7), iter(x.split(9)), [*x.split(9)], x.numpy()):
        np.testing.assert_allclose(snrbench.evaluate(model, data, K=2).point_log_p, exact)
    for wrong in ({"K": 0}, {"K": 2.5}, {"tolerance": 0}, {"effort": math.nan}, {"data": iter(())}):
        with pytest.raises(snrbench.UserError, match=next(iter(wrong))):
            snrbench.evaluate(model, **{"data": x} | wrong)


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Linear(2, perfect=True)

    def q(self, x):
        return self.inner.q(x)

    def log_joint(self, x, z):
        return -((x - z @ self.inner.W.T) ** 2).mean(1) + self.inner.p_z(x).log_prob(z).sum(1)


def test_a_bare_number_is_said_to_be_trusted_and_parts_must_match_it():
    model = Joined()
    x, _ = model.inner.simulated(20)
    found = snrbench.evaluate(model, x, K=30)
    assert "trust it to be normalised" in repr(found) and "kl" not in found
    model = Joined()
    model.p_z = model.inner.p_z
    assert snrbench.evaluate(model, x, K=30).kl.size == 2
    model = Joined()
    model.p_z, model.p_x = model.inner.p_z, model.inner.p_x
    with pytest.raises(snrbench.UserError, match=r"log_joint gives .* where p_z and p_x give"):
        snrbench.evaluate(model, x, K=30)


@pytest.mark.slow
def test_a_pyro_program_is_annealed_too():
    inner = Linear(4, 0.9, shift=1, width=0.7)
    x, exact = inner.simulated(16)

    def model(x):
        pyro.module("inner", inner)
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", dist.Normal(x.new_zeros(4), 1).to_event(1))
            pyro.sample("x", dist.Normal(z @ inner.W.T, 1).to_event(1), obs=x)

    def guide(x):
        pyro.module("inner", inner)
        with pyro.plate("rows", len(x)):
            pyro.sample("z", dist.Normal(x @ inner.A + inner.offset, inner.scale).to_event(1))

    with pyro.get_param_store().scope():
        found = snrbench.evaluate(snrbench.from_pyro(model, guide), x, tolerance=0.3)
    assert_settled_at(found, exact, ANNEALED)
    np.testing.assert_allclose(found.kl, snrbench.evaluate(inner, x, K=1).kl)


@pytest.mark.slow
def test_a_tfp_model_is_annealed_too():
    import tensorflow as tf
    from tensorflow_probability import distributions as tfd

    inner = Linear(4, 0.9, shift=1, width=0.7)
    x, exact = inner.simulated(16)

    class Model(tf.Module):
        def __init__(self):
            self.W, self.A = (tf.Variable(one.detach().numpy()) for one in (inner.W, inner.A))

        def q(self, x):
            return tfd.Normal(x @ self.A + inner.offset.numpy(), inner.scale.numpy())

        def p_z(self, x):
            return tfd.Normal(np.zeros(4), 1)

        def p_x(self, x, z):
            return tfd.Normal(z @ tf.transpose(self.W), 1)

    found = snrbench.evaluate(Model(), x.numpy(), tolerance=0.3)
    assert_settled_at(found, exact, ANNEALED)
    np.testing.assert_allclose(found.kl, snrbench.evaluate(inner, x, K=1).kl)


def test_collapse_is_that_of_probabilistic_pca():
    """At a linear VAE's optimum, a unit whose column of W is zero has a KL of exactly 0."""
    model = Linear(3)
    with torch.no_grad():
        model.W.copy_(torch.eye(6, 3) * torch.tensor([2, 1, 0]))
        model.scale = (1 + model.W.square().sum(0)) ** -0.5
        model.A.copy_(model.W * model.scale**2)
    x, _ = model.simulated(4000)
    found = snrbench.evaluate(model, x, K=1)
    np.testing.assert_allclose(found.kl, np.log([5, 2, 1]) / 2, atol=0.03)
    assert found.active_units == 2 and "1 has collapsed" in repr(found)

    monitor = snrbench.Monitor(model, "vae", K=1, replicates=20, every=1)
    assert monitor.step(x[:50])["collapsed_units"] == 1
    model.A.data.zero_(), model.scale.fill_(1)
    with pytest.warns(UserWarning, match="at step 1: The latents have collapsed"):
        assert monitor.step(x[:50])["kl_total"] == 0
    assert monitor.history().kl.shape == (2, 3)
    assert "KL" in monitor.chart().to_json()


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 16))
        self.decoder = nn.Sequential(nn.Linear(8, 64), nn.Tanh(), nn.Linear(64, 64))

    def q(self, x):
        loc, log_scale = self.encoder(x).chunk(2, -1)
        return td.Normal(loc, log_scale.exp())

    def p_z(self, x):
        return td.Normal(0.0, 1.0)

    def p_x(self, x, z):
        return td.Normal(self.decoder(z), 0.1)


@torch.no_grad()
def upper_bound(model, x, z, steps):
    """Annealing back to q from the z that made x (Grosse et al. 2015), by random-walk steps."""
    q, total = model.q(x), 0

    def densities(z):
        log_q, prior = q.log_prob(z).sum(1), model.p_z(x).log_prob(z).sum(1)
        return log_q, prior + model.p_x(x, z).log_prob(x).sum(1) - log_q

    betas, (log_q, log_w) = torch.linspace(1, 0, steps + 1) ** 3, densities(z)
    for before, beta in pairwise(betas):
        total += (before - beta) * log_w
        other = z + 0.7 * q.scale * torch.randn_like(z)
        new_q, new_w = densities(other)
        moves = torch.rand(len(x)).log() < new_q - log_q + beta * (new_w - log_w)
        z[moves], log_q[moves], log_w[moves] = other[moves], new_q[moves], new_w[moves]
    return total


@pytest.mark.slow
def test_a_trained_vae_is_settled_just_below_an_upper_bound():
    from sklearn.datasets import load_digits

    torch.manual_seed(0)
    model, images = Digits(), torch.tensor(load_digits().data / 16, dtype=torch.float32)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(1000):
        optimiser.zero_grad()
        snrbench.loss(model, images[torch.randint(len(images), (100,))], "vae", K=1).backward()
        optimiser.step()
    x = model.p_x(None, z := torch.randn(32, 8)).sample()
    upper = upper_bound(model, x.repeat(4, 1), z.repeat(4, 1), 10_000).mean().item()
    found = snrbench.evaluate(model, x)
    assert found.converged and found.log_p_low < upper < found.log_p + 0.25
