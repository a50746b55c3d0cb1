"""Pyro models and guides, unchanged, against Pyro's own traces."""

from functools import partial

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from helpers import slow
from plain_loop import assert_agrees, bound, distance, looped, measured
from pretend import pretend_gpu
from pyro import poutine
from pyro.infer import autoguide
from pyro.poutine.util import prune_subsample_sites
from torch import nn

import snrbench
from snrbench import UserError

X = torch.tensor(np.random.default_rng(0).normal(size=(6, 3)), dtype=torch.float32)
K = 3


@pytest.fixture(autouse=True)
def fresh():
    pyro.clear_param_store()
    torch.manual_seed(0)


def traced(model, guide, *args, rows=True):
    """log w and log q [K, rows], a sample at a time, from Pyro's own sampling and `log_prob`."""
    found = []
    for _ in range(K):
        q = poutine.trace(guide).get_trace(*args)
        p = poutine.trace(poutine.replay(model, q)).get_trace(*args)
        sums = []
        for trace in map(prune_subsample_sites, (p, q)):
            trace.compute_log_prob()
            sites = [site for site in trace.nodes.values() if site["type"] == "sample"]
            terms = [site["log_prob"] for site in sites if not site["infer"].get("_deterministic")]
            sums.append(sum(t.reshape(-1, t.shape[-1]).sum(0) if rows else t.sum() for t in terms))
        found.append(torch.stack([sums[0] - sums[1], sums[1]]))
    return torch.stack(found, 1)


def loop(model, guide, *args, rows=True, count=200):
    def objective():
        return bound(traced(model, guide, *args, rows=rows)[0])

    return looped(objective, [*pyro.get_param_store().named_parameters()], count)


def ours(model, guide, x, estimators="iwae", **options):
    return measured(snrbench.from_pyro(model, guide), x, estimators, **options)


class Vae(nn.Module):
    def __init__(self, plate=lambda x: pyro.plate("data", len(x)), before=(), after=()):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(3, 4), *before, nn.Tanh(), nn.Linear(4, 4))
        self.decoder = nn.Sequential(nn.Linear(2, 4), *after, nn.Tanh(), nn.Linear(4, 3))
        self.plate, self.pick = plate, lambda x, index: x

    def model(self, x):
        pyro.module("decoder", self.decoder)
        scale = pyro.param("scale", torch.ones(3), constraint=dist.constraints.positive)
        with self.plate(x) as index:
            z = pyro.sample("z", dist.Normal(x.new_zeros(2), 1).to_event(1))
            mean = pyro.deterministic("mean", self.decoder(z), event_dim=1)
            pyro.sample("x", dist.Normal(mean, scale).to_event(1), obs=self.pick(x, index))

    def guide(self, x):
        pyro.module("encoder", self.encoder)
        with self.plate(x) as index:
            loc, log_scale = self.encoder(self.pick(x, index)).chunk(2, -1)
            pyro.sample("z", dist.Normal(loc, log_scale.exp()).to_event(1))


@pytest.mark.slow
def test_a_vae_and_its_forms_with_subsampling():
    vae = Vae()
    vae.model(X), vae.guide(X)
    before = {name: value.clone() for name, value in pyro.get_param_store().items()}
    snr, plain = ours(vae.model, vae.guide, X, ["iwae", "dreg"]), loop(vae.model, vae.guide, X)
    assert_agrees(snr, "iwae", plain)
    assert distance(snr, "dreg", plain)[0] < 4.5
    roles = dict(zip(snr.parameter.values, snr.role.values, strict=True))
    assert (roles["scale"], roles["encoder$$$0.weight"]) == ("theta", "phi")
    torch.testing.assert_close(dict(pyro.get_param_store().items()), before)
    assert torch.distributions.Distribution._validate_args

    def assert_same(x=X, model=vae.model, guide=vae.guide):
        other = ours(model, guide, x, ["iwae", "dreg"])
        for name in ("bound", "grad_mean", "grad_std"):
            np.testing.assert_allclose(other[name], snr[name], rtol=1e-3, atol=1e-6)

    vae.plate = lambda x: pyro.plate("data", 600, subsample_size=len(x))
    assert_same()
    assert_same({"x": X})
    vae.plate = lambda x: pyro.plate("data", len(x), subsample_size=4)
    vae.pick = lambda x, index: x[index]
    assert_same()
    vae.plate = lambda x: pyro.plate("data", 6, subsample_size=4)
    assert_same(None, lambda: vae.model(X), lambda: vae.guide(X))


def levels(x, seen):
    w = pyro.param("w", torch.tensor(0.7))
    with pyro.plate("rows", len(x)):
        top = pyro.sample("top", dist.Gamma(3.0, 3.0))
        low = pyro.sample("low", dist.Normal(w * top, 1))
        pyro.factor("tilt", -0.1 * low**2)
        with pyro.plate("items", 3), poutine.mask(mask=seen.T), poutine.scale(scale=0.5):
            pyro.sample("x", dist.Normal(low * w, 1), obs=x.T)


def levels_guide(x, seen):
    a = pyro.param("a", torch.tensor([0.3, 0.2, 0.6, -0.1]))
    with pyro.plate("rows", len(x)):
        top = pyro.sample("top", dist.Gamma(3 * a[0].exp(), 3 + (a[1] * x[:, 0]).exp()))
        pyro.sample("low", dist.Normal(a[2] * top, a[3].exp()))


@pytest.mark.slow
def test_two_levels_with_masks_scales_and_an_inner_plate():
    snr = ours(levels, levels_guide, (X, X > -0.5), ["iwae", "dreg"])
    plain = loop(levels, levels_guide, X, X > -0.5)
    assert_agrees(snr, "iwae", plain)
    assert distance(snr, "dreg", plain)[0] < 4.5


def test_dreg_on_two_levels_is_that_of_the_same_plain_model():
    def model(x):
        with pyro.plate("rows", len(x)):
            first = pyro.sample("first", dist.Normal(pyro.param("m", torch.tensor(0.4)), 1))
            second = pyro.sample("second", dist.Normal(first, 1))
            pyro.sample("x", dist.Normal(second.reshape(len(x)), 1), obs=x)  # doesn't broadcast

    def guide(x):
        a = pyro.param("a", torch.tensor([0.3, 1.4]))
        with pyro.plate("rows", len(x)):
            first = pyro.sample("first", dist.Normal(a[0] * x, 1))
            pyro.sample("second", dist.Normal(a[1] * first.reshape(len(x)), 1))

    class Same(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.m = nn.Parameter(torch.tensor([0.3, 1.4])), nn.Parameter(torch.tensor(0.4))

        def q(self, x):
            return dist.Normal(self.a[0] * x, 1), lambda first: dist.Normal(self.a[1] * first, 1)

        def log_joint(self, x, z):
            pairs = zip((self.m, *z), (*z, x), strict=True)
            return sum(dist.Normal(mean, 1).log_prob(value) for mean, value in pairs)

    labels = ["dreg", "rws", "vimco"]
    snr, same = ours(model, guide, X[:, 0], labels), measured(Same(), X[:, 0], labels)
    for name in ("grad_mean", "grad_std"):
        np.testing.assert_allclose(snr[name], same[name], rtol=1e-4)


@pytest.mark.slow
def test_discrete_sites():
    def model(x):
        means = pyro.param("means", torch.tensor([-1.0, 0.0, 1.0]))
        with pyro.plate("rows", len(x)):
            kind = pyro.sample("kind", dist.Categorical(torch.ones(3)))
            wide = pyro.sample("wide", dist.Bernoulli(0.3))
            pyro.sample("x", dist.Normal(means[kind], 1 + wide), obs=x[:, 0])

    def guide(x):
        with pyro.plate("rows", len(x)):
            kind = pyro.sample("kind", dist.Categorical(logits=x * pyro.param("a", torch.ones(3))))
            pyro.sample("wide", dist.Bernoulli(logits=pyro.param("b", torch.tensor(0.3)) * kind))

    def reinforce():
        log_w, log_q = traced(model, guide, X)
        return bound(log_w) + ((log_w.detach().logsumexp(0) - np.log(K)) * log_q).sum(0).mean()

    snr = ours(model, guide, X, ["reinforce", "vimco", "iwae"])
    plain = looped(reinforce, [*pyro.get_param_store().named_parameters()], 200)
    assert_agrees(snr, "reinforce", plain)
    assert distance(snr, "vimco", plain)[0] < 4.5
    assert "discrete" in snr.declined.sel(estimator="iwae").item()


def regression(x, y, batch=None):
    weights = pyro.sample("weights", dist.Normal(torch.zeros(2), 1).to_event(1))
    noise = pyro.sample("noise", dist.LogNormal(0.0, 0.5))
    with pyro.plate("data", len(x), subsample_size=batch) as index:
        pyro.sample("y", dist.Normal(x[index] @ weights, noise), obs=y[index])


@pytest.mark.parametrize("kind", [autoguide.AutoNormal, slow(autoguide.AutoMultivariateNormal)])
def test_an_autoguide_over_global_latents_is_one_row(kind):
    guide, batch = kind(regression), (X[:, :2], X[:, 2])
    snr = ours(regression, guide, batch, ["iwae", "dreg"])
    plain = loop(regression, guide, *batch, rows=False)
    assert snr.batch_size == 1
    assert_agrees(snr, "iwae", plain)
    assert distance(snr, "dreg", plain)[0] < 4.5


def local(x):
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Normal(pyro.param("m", torch.tensor(0.2)), 1))
        pyro.sample("x", dist.Normal(z, 1), obs=x)


def by_index(x):
    with pyro.plate("rows", len(x)) as index:
        pyro.sample("z", dist.Normal(pyro.param("loc", torch.zeros(9))[index], 1))


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: autoguide.AutoNormal(local), lambda: by_index])
def test_a_parameter_for_each_row_stays_with_its_row(make):
    guide, x = make(), X.flatten()[:9]
    snr = ours(local, guide, x, batch_size=9)  # which shuffles the rows
    assert snr.batch_size == 9
    assert_agrees(snr, "iwae", loop(local, guide, x))


@pytest.mark.slow
def test_global_latents_with_subsampling_have_only_an_elbo():
    def model():
        regression(X[:, :2], X[:, 2], batch=2)

    guide = autoguide.AutoNormal(model)
    with pytest.raises(UserError, match="site 'y' is in the subsampled plate 'data'"):
        ours(model, guide, None)
    snr = ours(model, guide, None, K=[1, 3], reference_K=10)
    assert "'data'" in snr.declined.sel(K=3).item()
    assert np.isnan([snr.bound.sel(K=3).item(), snr.log_p.max()]).all()
    loss = pyro.infer.Trace_ELBO().differentiable_loss
    plain = looped(lambda: -loss(model, guide), [*pyro.get_param_store().named_parameters()])
    assert_agrees(snr.sel(K=[1]), "iwae", plain)


@pytest.mark.slow
def test_dropout_and_batch_norm():
    def objective():
        loc, log_scale = vae.encoder(X).chunk(2, -1)
        q, log_w = dist.Normal(loc, log_scale.exp()).to_event(1), []
        for z in q.rsample((K,)):
            trace = poutine.trace(poutine.condition(vae.model, {"z": z})).get_trace(X)
            trace.compute_log_prob()
            log_w.append(
                trace.nodes["z"]["log_prob"] + trace.nodes["x"]["log_prob"] - q.log_prob(z)
            )
        return bound(torch.stack(log_w))

    vae = Vae(before=[nn.Dropout(0.4)], after=[nn.BatchNorm1d(4)])
    snr = measured(vae, X, ["iwae", "dreg"], replicates=200)
    assert not vae.decoder[1].running_mean.any()
    assert "the other points' samples" in snr.declined.sel(estimator="dreg").item()
    assert_agrees(snr, "iwae", looped(objective, [*pyro.get_param_store().named_parameters()], 200))


def guided(infer=None, name="z", then=lambda: None):
    def guide(x):
        with pyro.plate("rows", len(x)):
            pyro.sample(name, dist.Normal(x * pyro.param("a", torch.ones(())), 1), infer=infer)
            then()

    return guide


REFUSED = {
    "'z' .* the guide doesn't sample it": lambda: guided(name="other"),
    "'z' .* enumerated": lambda: guided({"enumerate": "parallel"}),
    "'z' .* poutine.scale": lambda: poutine.scale(guided(), scale=0.1),
    "'extra' .* but the model doesn't": lambda: guided(
        then=lambda: pyro.sample("extra", dist.Normal(0.0, 1.0))
    ),
    "'penalty' .* a factor": lambda: guided(
        then=lambda: pyro.factor("penalty", torch.ones(()), has_rsample=True)
    ),
    "'z' .* one value": lambda: autoguide.AutoDelta(local),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_has_no_importance_weight_is_refused_by_its_site(message):
    with pytest.raises(UserError, match=message):
        ours(local, REFUSED[message](), X[:, 0])


@pytest.mark.slow
def test_a_delta_that_parameters_move_declines_dreg():
    def guide(x):
        scale = pyro.param("scale", torch.tensor(0.8))
        with pyro.plate("rows", len(x)):
            u = pyro.sample("u", dist.Normal(0.0, 1.0), infer={"is_auxiliary": True})
            pyro.sample("z", dist.Delta(x / 2 + scale * u, -scale.log().expand(u.shape)))

    snr = ours(local, guide, X[:, 0], ["iwae", "dreg"])
    assert "site 'z' from parameters" in snr.declined.sel(estimator="dreg").item()
    assert_agrees(snr, "iwae", loop(local, guide, X[:, 0]))


@pytest.mark.slow
@pytest.mark.parametrize("own", [torch.float32, torch.float64])
def test_modules_on_the_cpu_are_measured_on_any_device_and_in_any_dtype(own):
    vae, mixing = Vae().to(own), torch.eye(3, dtype=own)
    vae.pick = lambda x, _: x @ mixing
    measure = partial(ours, lambda x: vae.model(x), lambda x: vae.guide(x), X, replicates=20)
    expected = measure(dtype="float64").grad_mean
    pyro.clear_param_store()
    with pretend_gpu():
        found = measure(dtype="float64", device="cuda")
    assert "pretend" in found.attrs["device"]
    np.testing.assert_allclose(found.grad_mean, expected, rtol=1e-9)
    assert all(one.is_cpu for _, one in pyro.get_param_store().named_parameters())
