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
from snrbench import UserError
from snrbench.backends.torch.estimators.nvil import Nvil

X = torch.linspace(-2, 3, 12)
PRIOR = dist.Normal(0.0, 1.0)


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


@pytest.mark.slow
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


@pytest.mark.slow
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


def rows_model(x):
    with pyro.plate("rows", len(x)):
        pyro.sample("x", dist.Normal(pyro.sample("z", dist.Normal(0.0, 1.0)), 1.0), obs=x)


def rows_guide(x, path=True):
    with pyro.plate("rows", len(x)):
        q = dist.Normal(pyro.param("a", torch.tensor(0.1)) * x, 0.7)
        pyro.sample("z", q.has_rsample_(path))


def step(loss, *program):
    """The value and the gradient, on one noise. Both losses draw it as one array."""
    pyro.set_rng_seed(1)
    return draws(partial(loss.differentiable_loss, *program), 1)[0]


ELBO = snrbench.PyroLoss("vae", K=1)


@pytest.mark.parametrize(
    "handler",
    [
        pyro.poutine.scale(scale=0.01),
        pyro.poutine.scale(scale=X.exp()),
        pyro.poutine.mask(mask=X > 0),
    ],
)
def test_a_scale_or_a_mask_around_the_step_counts(handler):
    plain = step(ELBO, rows_model, rows_guide, X)
    with handler:
        found, expected = (step(one, rows_model, rows_guide, X) for one in (ELBO, Trace_ELBO()))
    assert found == pytest.approx(expected, 1e-4) and found != pytest.approx(plain, 0.01)


def test_a_scale_around_the_step_stays_outside_the_log():
    plain = step(snrbench.PyroLoss(), rows_model, rows_guide, X)
    with pyro.poutine.scale(scale=0.01):
        assert step(snrbench.PyroLoss(), rows_model, rows_guide, X) == pytest.approx(
            plain / 100, 1e-4
        )


def test_another_handler_around_the_step_is_refused():
    with pyro.condition(data={"x": -X}), pytest.raises(UserError, match="inside a Condition"):
        ELBO.loss(rows_model, rows_guide, X)


@pytest.mark.parametrize("size", [None, 3])
def test_data_that_grow_or_shrink_are_all_drawn(size):
    def closed(function):
        def call():
            with pyro.plate("rows", len(data), subsample_size=size) as rows:
                seen.update(rows.tolist())
                function(data[rows])

        return call

    pair = (
        closed(lambda x: pyro.sample("x", dist.Normal(pyro.sample("z", PRIOR), 1e3), obs=x)),
        closed(lambda x: pyro.sample("z", dist.Normal(pyro.param("a", torch.zeros(())), 1))),
    )
    for count in (6, 12, 4):
        data, seen = X[:count], set()
        ELBO.loss(*pair)
        seen.clear()
        found = [ELBO.loss(*pair) for _ in range(30)]
        assert seen == set(range(count))
        assert found == pytest.approx([count * np.log(1e3 * (2 * np.pi) ** 0.5)] * 30, 1e-4)


def test_a_kl_weight_that_leaves_one_is_noticed():
    def weighted(x):
        with pyro.poutine.scale(scale=weight):
            rows_guide(x)

    weight = 1.0
    snrbench.PyroLoss().loss(rows_model, weighted, X)
    weight = 0.5
    with pytest.raises(UserError, match=r"'z' .* poutine\.scale"):
        snrbench.PyroLoss().loss(rows_model, weighted, X)


def test_a_guide_that_turns_its_path_off_gets_the_score_functions_gradient():
    def stepped(x):
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", PRIOR)
            pyro.sample("x", dist.Normal(torch.where(z > 0, 2.0, -2.0), 1.0), obs=x)

    def switched(x):
        rows_guide(x, path)

    path = True
    ELBO.loss(rows_model, switched, X)
    path = False
    with pytest.raises(UserError, match="q's Normal have no gradient"):
        ELBO.loss(rows_model, switched, X)
    ours = partial(snrbench.PyroLoss("vargrad", K=2000).differentiable_loss, stepped, switched)
    # A row's ELBO is 8·Φ(loc / 0.7) − loc² / 2 and a constant, where loc = 2a = 0.2.
    exact = 2 * (8 * dist.Normal(0.0, 0.7).log_prob(torch.tensor(0.2)).exp().item() - 0.2)
    assert -draws(partial(ours, torch.full((6,), 2.0)), 1)[0, 1] / 6 == pytest.approx(exact, 0.05)


@pytest.mark.parametrize(
    ("how", "passed"), [*product(["handler", "distribution"], [True, False]), ("by hand", True)]
)
def test_a_nan_that_is_masked_too_late_is_named_whenever_it_comes(how, passed):
    def masked(x=None):
        x = data if x is None else x
        with pyro.plate("rows", len(x)):
            p, seen = dist.Normal(pyro.sample("z", PRIOR), 1), ~x.isnan()
            if how == "by hand":
                return pyro.factor("x", torch.where(seen, -((p.loc - x) ** 2), 0))
            with pyro.poutine.mask(mask=seen if how == "handler" else True):
                pyro.sample("x", p.mask(seen) if how == "distribution" else p, obs=x)

    svi = SVI(masked, lambda *_: rows_guide(X), pyro.optim.SGD({"lr": 0.01}), snrbench.PyroLoss())
    data = X
    with pyro.validation_enabled(False):
        svi.step(*[data] * passed)
        data = torch.where(X > 2.9, np.nan, X)
        with pytest.raises(UserError, match="masking afterwards is too late"):
            svi.step(*[data] * passed)
    assert pyro.param("a").isfinite()


def test_a_cleared_store_starts_a_new_fit():
    made = []

    class Counted(Nvil):
        def __init__(self, features):
            super().__init__(features)
            self.steps = 0

        def loss(self, log_w, x):
            made.append(self.steps)
            self.steps += 1
            return super().loss(log_w, x)

    for K in (2, 3):
        snrbench.PyroLoss(Counted, K=K).loss_and_grads(rows_model, rows_guide, X)
    pyro.clear_param_store()
    snrbench.PyroLoss(Counted).loss_and_grads(rows_model, rows_guide, X)
    assert made == [0, 1, 0]


def test_the_first_step_makes_no_large_tensor():
    class Largest(torch.overrides.TorchFunctionMode):
        size = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            found = func(*args, **(kwargs or {}))
            if isinstance(found, torch.Tensor) and found.dtype == torch.float32:
                self.size = max(self.size, found.numel())
            return found

    with Largest() as largest:
        snrbench.PyroLoss(K=8).loss(rows_model, partial(rows_guide), torch.zeros(128))
    assert largest.size == 3 * 128 * 8  # a sample's three coefficients
