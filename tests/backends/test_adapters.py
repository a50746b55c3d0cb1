"""The seam: every kind of model gives its log weights, and their parts where it has them."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import (
    DISCRETE,
    EVERY_MODEL,
    as_users,
    assert_close,
    batch_data,
    borrowed,
    gradients,
    problem_for,
)
from scipy.stats import norm

import snrbench
from snrbench.backends.torch.models import built_in
from snrbench.backends.torch.models.adapter import Asked

BUILT_IN = EVERY_MODEL | DISCRETE
X, EPS = (np.random.default_rng(0).normal(size=shape) for shape in [(5, 3), (5, 2, 3)])
Z = X[:, None] / 2 + EPS  # q is N(x / 2, 1)


def pyro_model(x):
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Normal(pyro.param("mu", x.new_zeros(3)), 1).to_event(1))
        pyro.sample("x", dist.Normal(z, 1).to_event(1), obs=x)


def pyro_guide(x):
    with pyro.plate("rows", len(x)):
        pyro.sample("z", dist.Normal(x / 2 + pyro.param("b", x.new_zeros(3)), 1).to_event(1))


def assert_parts(log_q, log_p, likelihood, prior):
    expected = norm.logpdf(EPS), norm.logpdf(X[:, None] - Z), norm.logpdf(Z)
    for found, each_unit in zip((log_q, likelihood, prior), expected, strict=True):
        assert_close(found, each_unit.sum(-1))
    assert_close(log_p, likelihood + prior)


@pytest.mark.parametrize("kind", ["module", "pyro"])
def test_pytorchs_adapters_give_the_prior_and_the_likelihood_apart(torch64, kind):
    model = (
        built_in.Gaussian(3, 1) if kind == "module" else snrbench.from_pyro(pyro_model, pyro_guide)
    )
    x, eps = torch.tensor(X), torch.tensor(EPS)
    with (
        pyro.get_param_store().scope(),
        borrowed(torch64, model, batch_data(x)) as (_, own),
        own.adapter.holding({}),
    ):
        q, p = own.adapter.weigh(x, eps, Asked(eps))
    assert_parts(*(rows.view(2, 5).T.numpy() for rows in (q.log_q, *p)))


def test_tensorflows_adapter_gives_them_apart(tfp64):
    from snrbench.backends.tfp.models.built_in import Gaussian

    x, eps = tfp64.tensor(X), tfp64.tensor(EPS)
    with borrowed(tfp64, Gaussian(3, 1, x.dtype), batch_data(X)) as (_, own):
        terms = own.adapter.weigh(x[None], eps[None])
    parts = terms.log_q, terms.log_joint, terms.likelihood, terms.prior
    assert_parts(*(one[0].numpy() for one in parts))


@pytest.mark.parametrize("model", BUILT_IN.values(), ids=BUILT_IN)
def test_a_built_in_model_is_a_users_model_too(torch64, model):
    problem, labels = problem_for(model), ["vimco"] if model.discrete else ["dreg", "rws"]
    expected = gradients(torch64, problem, labels, 2, 3)
    for label, found in gradients(torch64, as_users(torch64, problem), labels, 2, 3).items():
        assert_close(found, expected[label])


class Joined(built_in.Gaussian):
    """It has log_joint, and uses the parts' names for something else."""

    p_z, p_x = torch.distributions.Normal(0, 1), "unused"

    def log_joint(self, x, z):
        return (self.p_z.log_prob(z - self.mu) + self.p_z.log_prob(x - z)).sum(1)


class AsANumber(built_in.Gaussian):
    def p_x(self, x, z):
        return super().p_x(x, z).log_prob(x).sum(1)


@pytest.mark.parametrize("kind", [Joined, AsANumber])
def test_each_way_to_write_log_p_gives_one_loss(kind):
    found = []
    for model in (kind(3).double(), built_in.Gaussian(3).double()):
        torch.manual_seed(0)
        (value := snrbench.loss(model, X, "dreg", 2, 3)).backward()
        found.append(torch.cat([value.view(1), model.mu.grad, model.b.grad]).detach().numpy())
    assert_close(*found)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"p_x": None}, "no method p_x"),
        ({"p_x": lambda _, x, z: (x - z).sum()}, "p_x is summed or averaged over the batch"),
        ({"p_z": lambda m, x: (m.q(x), m.q(x))}, "q gives 1 latents, but p_z gives 2"),
        ({"p_z": lambda _, x: x}, "p_z failed"),
    ],
)
def test_a_mistake_in_a_part_is_named(members, message):
    with pytest.raises(snrbench.UserError, match=message):
        snrbench.loss(type("Mistaken", (built_in.Gaussian,), members)(3), X)
