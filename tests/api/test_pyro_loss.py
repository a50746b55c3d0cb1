"""`snrbench.PyroLoss`, against Pyro's own losses and against enumeration."""

from functools import partial
from itertools import product

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import SVI, RenyiELBO, Trace_ELBO

import snrbench
from snrbench.backends.torch.nvil import Nvil
from snrbench.core.errors import UserError

X = torch.linspace(-2, 3, 12)


@pytest.fixture(autouse=True)
def fresh():
    pyro.clear_param_store()
    pyro.set_rng_seed(0)


def model(x, size=None):
    mean = pyro.param("mean", torch.tensor(0.3))
    with pyro.plate("rows", len(x)) as rows:
        z = pyro.sample("z", dist.Normal(mean, 1))
        pyro.sample("x", dist.Normal(z, 1), obs=x[rows])


def guide(x, size=None):
    loc = pyro.param("loc", torch.zeros(12))
    scale = pyro.param("scale", torch.tensor(1.0), dist.constraints.positive)
    with pyro.plate("rows", len(x), subsample_size=size) as rows:
        pyro.sample("z", dist.Normal(loc[rows], scale))


def draws(loss, count):
    """The value and then the gradient, [count, 1 + entries]."""
    rows = []
    for _ in range(count):
        value = loss()
        own = [one for _, one in sorted(pyro.get_param_store().named_parameters())]
        rows.append(torch.cat([v.flatten() for v in (value, *torch.autograd.grad(value, own))]))
    return torch.stack(rows).detach().numpy()


def distance(first, second):
    variances = (np.var(one, 0) / len(one) for one in (first, second))
    return (abs(first.mean(0) - second.mean(0)) / np.sqrt(sum(variances))).max()


def test_an_estimator_that_learns_is_shown_the_rows_that_were_drawn():
    seen = []

    class Watching(Nvil):
        def loss(self, log_w, x):
            seen.append((log_w.logsumexp(-1).flatten(), x.flatten()))
            return super().loss(log_w, x)

    svi = SVI(model, guide, pyro.optim.SGD({"lr": 0}), snrbench.PyroLoss(Watching, K=2000))
    for _ in range(2):
        svi.step(X, 5)
    bounds, rows = map(torch.cat, zip(*seen, strict=True))
    exact = dist.Normal(0.3, 2**0.5).log_prob(rows) + np.log(2000)
    assert len(rows) == 10 and (bounds - exact).abs().max() < 0.3


@pytest.mark.slow
def test_it_is_the_bound_of_each_row_with_and_without_subsampling():
    renyi = RenyiELBO(0, 4, max_plate_nesting=1, vectorize_particles=True)

    def pyros(size):
        value = torch.tensor([renyi.loss_and_grads(model, guide, X, size)])
        own = [one for _, one in sorted(pyro.get_param_store().named_parameters())]
        found = torch.cat([value, *(one.grad.flatten() for one in own)]).numpy()
        pyro.infer.util.zero_grads(own)
        return found

    whole, subsampled = (np.stack([pyros(size) for _ in range(200)]) for size in (None, 3))
    assert distance(whole, subsampled) > 6  # it puts N/B inside the log
    for size in (None, 3):
        ours = partial(snrbench.PyroLoss("dreg", 2, 4).differentiable_loss, model, guide, X, size)
        assert distance(draws(ours, 300), whole) < 4


def coin(x):
    with pyro.plate("rows", 10 * len(x), subsample=x):
        z = pyro.sample("z", dist.Bernoulli(0.4))
        pyro.sample("x", dist.Normal(z * pyro.param("gap", torch.tensor(1.5)), 1), obs=x)


def coin_guide(x):
    with pyro.plate("rows", 10 * len(x), subsample=x):
        pyro.sample("z", dist.Bernoulli(logits=x * pyro.param("slope", torch.tensor(-0.3))))


def test_a_discrete_guide_gets_the_gradient_that_enumeration_gives():
    def exact(x):
        z = torch.tensor([*product([0.0, 1.0], repeat=3)])[..., None]
        log_q = dist.Bernoulli(logits=x * pyro.param("slope")).log_prob(z)
        log_p = dist.Bernoulli(0.4).log_prob(z) + dist.Normal(z * pyro.param("gap"), 1).log_prob(x)
        return -10 * (log_q.sum(1).exp() * ((log_p - log_q).logsumexp(1) - np.log(3))).sum()

    for x in (X, X[-1:]):  # an epoch's last batch is short
        ours = partial(snrbench.PyroLoss("vimco", 20, 3).differentiable_loss, coin, coin_guide, x)
        found, expected = draws(ours, 100), draws(partial(exact, x), 1)
        assert distance(found, expected) < 4 and distance(found * 1.1, expected) > 4
    with pytest.raises(UserError, match="discrete latents don't allow"):
        snrbench.PyroLoss("dreg").loss(coin, coin_guide, X)


@pytest.mark.slow
def test_svi_reaches_the_posterior():
    svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.05}), snrbench.PyroLoss("dreg", M=2, K=2))
    for _ in range(400):
        svi.step(X, size=6)
    assert (pyro.param("loc") - (X + X.mean()) / 2).abs().max() < 0.25
    best = -dist.Normal(X.mean(), 2**0.5).log_prob(X).sum()
    assert svi.evaluate_loss(X) == pytest.approx(best.item(), abs=0.5)


def test_a_global_latent_with_an_autoguide_is_the_elbo_and_no_more_if_subsampled():
    def pooled(x, size):
        mean = pyro.sample("mean", dist.Normal(0.0, 2))
        with pyro.plate("rows", len(x), subsample_size=size) as rows:
            pyro.sample("x", dist.Normal(mean, 1), obs=x[rows])

    auto = pyro.infer.autoguide.AutoNormal(pooled)
    ours, theirs = (
        draws(partial(loss.differentiable_loss, pooled, auto, X, 4), 200)
        for loss in (snrbench.PyroLoss("iwae", 2, 1), Trace_ELBO())
    )
    assert distance(ours, theirs) < 4
    with pytest.raises(UserError, match="no bound at K > 1"):
        snrbench.PyroLoss().loss(pooled, auto, X, 4)


def test_rows_that_each_function_draws_for_itself_are_refused():
    def drawing(x):
        with pyro.plate("rows", len(x), subsample=torch.randperm(len(x))[:5]):
            pyro.sample("z", dist.Normal(pyro.param("loc", torch.zeros(())), 1))

    with pytest.raises(UserError, match="choose other rows"):
        snrbench.PyroLoss().loss(drawing, partial(drawing), X)


@pytest.mark.slow
def test_loss_and_audit_take_a_pyro_model():
    pair = snrbench.from_pyro(model, guide)
    torch.manual_seed(0)
    mean = snrbench.loss(pair, X).item()
    torch.manual_seed(0)
    assert snrbench.PyroLoss().loss(model, guide, X) == pytest.approx(12 * mean)
    elbo = partial(Trace_ELBO().differentiable_loss, model, guide)
    found = snrbench.audit(pair, X, lambda _, x: elbo(x), K=4, replicates=400)
    assert (found.verdict.sel(part="phi"), found.scale) == ("biased", 12)
