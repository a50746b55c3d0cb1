"""The estimators that draw discrete latents in a way of their own, and the audit of such losses."""

import itertools
import math
from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    DISCRETE,
    DRAWING,
    Sbn,
    assert_close,
    declined,
    gradients,
    parsed,
    problem_for,
    slow,
)
from torch import distributions as td
from torch import nn
from torch.nn.functional import gumbel_softmax

import snrbench
from snrbench import UserError


class Toy(nn.Module):
    """The ELBO is the mean of f, plus q's entropy. Each row is one replicate."""

    def __init__(self, f, logits, kind=td.OneHotCategorical):
        super().__init__()
        self.f, self.kind = f, kind
        self.logits = nn.Parameter(torch.tensor(logits, dtype=torch.float64))

    def q(self, x):
        return self.kind(logits=self.logits + x)

    def log_joint(self, x, z):
        return self.f(z)

    def truth(self):
        units = len(self.logits)
        binary = self.kind is td.Bernoulli
        states = (
            torch.tensor([*itertools.product([0.0, 1], repeat=units)])
            if binary
            else torch.eye(units)
        )
        log_q = self.q(0).log_prob(states := states.double()).reshape(len(states), -1).sum(1)
        return torch.autograd.grad(log_q.exp() @ (self.f(states) - log_q), self.logits)[0].numpy()

    def draws(self, estimator, K=1, rows=100_000):
        torch.manual_seed(0)
        x = torch.zeros(rows, len(self.logits), dtype=torch.float64, requires_grad=True)
        return -rows * torch.autograd.grad(snrbench.loss(self, x, estimator, K=K), x)[0].numpy()

    def error(self, estimator, K=1):
        """In standard errors."""
        found = self.draws(estimator, K)
        return abs((found.mean(0) - self.truth()) / (found.std(0) / len(found) ** 0.5 + 1e-9)).max()


WEIGHTS = torch.tensor([1.0, -2, 3], dtype=torch.float64)
SHAPES = {n: lambda z, n=n: (z @ WEIGHTS) ** n for n in (1, 2, 3)}
KINDS = pytest.mark.parametrize("kind", [td.OneHotCategorical, td.Bernoulli])


@KINDS
@pytest.mark.parametrize(("estimator", "degree"), [("st", 1), ("reinmax", 2)])
def test_a_straight_through_gradient_is_exact_up_to_its_degree(kind, estimator, degree):
    right, wrong = (Toy(SHAPES[n], [0.5, -1, 0.2], kind) for n in (degree, degree + 1))
    assert right.error(estimator) < 4 < 20 < wrong.error(estimator)


@KINDS
@pytest.mark.parametrize("name", ["gumbel", "gumbel_st"])
def test_gumbel_softmax_has_the_moments_of_pytorchs_own(kind, name):
    model, rows = Toy(SHAPES[2], [0.5, -1, 0.2], kind), 100_000
    a = model.logits.detach().expand(rows, 3).clone().requires_grad_()
    torch.manual_seed(1)
    two = kind is td.Bernoulli
    z = gumbel_softmax(torch.stack([a, 0 * a], -1) if two else a, 0.7, name == "gumbel_st")
    total = model.f(z[..., 0] if two else z).sum() + kind(logits=a).entropy().sum()
    theirs, ours = torch.autograd.grad(total, a)[0].numpy(), model.draws(f"{name}:0.7")
    assert (abs(ours.mean(0) - theirs.mean(0)) < 4 * theirs.std(0) * (2 / rows) ** 0.5).all()
    assert ours.std(0) == pytest.approx(theirs.std(0), 0.02)


def test_a_lower_temperature_trades_bias_for_noise():
    model = Toy(SHAPES[2], [0.5, -1, 0.2])
    found = [model.draws(f"gumbel:{tau}") for tau in (2, 0.7, 0.2)]
    assert (np.diff([np.linalg.norm(one.mean(0) - model.truth()) for one in found]) < 0).all()
    assert (np.diff([one.std(0).mean() for one in found]) > 0).all()


@pytest.mark.parametrize(
    ("estimator", "K"), [("disarm", 2), ("disarm", 5), ("arms", 2), ("arms", 5)]
)
def test_opposed_samples_are_unbiased(estimator, K):
    assert Toy(SHAPES[3], [0.5, -2, 0.1], td.Bernoulli).error(estimator, K) < 4


@KINDS
def test_the_sum_is_exact(kind):
    model = Toy(SHAPES[3], [0.5, -1, 0.2], kind)
    assert model.draws("exact", rows=2) == pytest.approx(np.tile(model.truth(), (2, 1)))


@pytest.mark.parametrize("chance", [0.5, 0.2, 0.9])
def test_the_papers_toy_problem_has_its_exact_variances(chance):
    """(b − 0.49)², whose two values differ by 0.02. log_joint cancels the entropy."""
    logit, rare = math.log(chance / (1 - chance)), min(chance, 1 - chance)
    model = Toy(lambda b: ((b - 0.49) ** 2 + logit * b).sum(-1), [logit], td.Bernoulli)
    spread = chance * (1 - chance)
    # A pair differs with the chance 2·rare, and then gives 0.02·(1 − rare)/2.
    of_pair = (0.01 * (1 - rare)) ** 2 * 2 * rare * (1 - 2 * rare)
    exact = {"disarm": of_pair, "arms": of_pair, "st": (2 * spread) ** 2 * spread / 2}
    exact["reinmax"] = _reinmax_variance(chance, logit) / 2
    for estimator, variance in exact.items():
        assert model.draws(estimator, 2).var() == pytest.approx(variance, 0.03, 1e-20), estimator
    assert model.draws("disarm", 2).mean() == pytest.approx(0.02 * spread, 0.02)


def _reinmax_variance(chance, logit):
    def gradient(b):
        s = (b + chance) / 2
        return (2 * s * (1 - s) - chance * (1 - chance) / 2) * (2 * (b - 0.49) + logit)

    return chance * (1 - chance) * (gradient(1) - gradient(0)) ** 2


@pytest.mark.parametrize(
    "model", [slow(one) for one in DISCRETE.values()] + [Sbn(6, (3,))], ids=repr
)
def test_the_backends_agree(torch64, tfp64, model):
    problem = problem_for(model)
    able = [k for k in DRAWING if not declined(torch64, model, {}, *parsed([k]), 3, 5)]
    with tfp64.uncompiled():
        ours, theirs = (
            gradients(one, problem, [*able, "vimco"], 3, 5, 2) for one in (torch64, tfp64)
        )
    for label, values in ours.items():
        assert_close(theirs[label], values)
    assert len(able) >= 5


class Labelled(nn.Module):
    """A semi-supervised VAE's unlabelled part: a class y, and a z that depends on it."""

    def __init__(self):
        super().__init__()
        self.classify, self.encode, self.decode = nn.Linear(6, 3), nn.Linear(9, 2), nn.Linear(5, 6)
        self.prior = nn.Parameter(torch.randn(3))

    def q(self, x):
        def given(y):
            return td.Normal(self.encode(torch.cat([x, y], -1)), 0.5)

        return td.OneHotCategorical(logits=self.classify(x)), given

    def p_z(self, x):
        return td.OneHotCategorical(logits=self.prior), td.Normal(0.0, 1.0)

    def p_x(self, x, z):
        return td.Bernoulli(logits=self.decode(torch.cat(z, -1)))


def flat_gradient(model, value):
    return torch.cat(
        [one.flatten() for one in torch.autograd.grad(value, [*model.parameters()])]
    ).numpy()


def test_a_label_is_summed_out_beside_a_smooth_latent():
    torch.manual_seed(0)
    model, x, by_hand = Labelled(), torch.rand(4, 6).round(), 0
    (q_y, given), (p_y, p_z) = model.q(x), model.p_z(x)
    for y in torch.eye(3)[:, None].expand(3, 4, 3):
        z = (q := given(y)).rsample((20_000,))
        likelihood = model.p_x(x, (y.expand(20_000, 4, 3), z)).log_prob(x).sum(-1).mean(0)
        rest = p_y.log_prob(y) - q_y.log_prob(y) - td.kl_divergence(q, p_z).sum(-1)
        by_hand = by_hand - (q_y.log_prob(y).exp() * (likelihood + rest)).mean()
    expected = flat_gradient(model, by_hand)
    found = snrbench.loss(model, x, "exact", K=20_000)
    assert found.item() == pytest.approx(by_hand.item(), abs=0.02)
    assert_close(flat_gradient(model, found), expected, 0.03)
    assert_close(flat_gradient(model, snrbench.loss(model, x, "reinmax", K=20_000)), expected, 0.1)


class Choices(nn.Module):
    """Three choices of four classes: 64 states."""

    def __init__(self, read=lambda z: z, choices=3):
        super().__init__()
        self.encoder, self.read = nn.Linear(6, 4 * choices), read
        self.decoder = nn.Sequential(nn.Linear(4 * choices, 8), nn.Tanh(), nn.Linear(8, 6))

    def q(self, x):
        return td.OneHotCategorical(logits=self.encoder(x).unflatten(-1, (-1, 4)))

    def likelihood(self, x, z):
        logits = 4 * self.decoder(4 * self.read(z).flatten(-2))
        return td.Bernoulli(logits=logits).log_prob(x).sum(-1)

    def log_joint(self, x, z):
        return self.likelihood(x, z) - z.shape[-2] * math.log(4)


def choices(**options):
    torch.manual_seed(0)
    return Choices(**options), torch.rand(12, 6).round()


def test_a_model_that_cannot_serve_is_declined_with_the_reason():
    class Indexed(Choices):
        def q(self, x):
            return td.Categorical(logits=super().q(x).logits)

        def log_joint(self, x, z):
            return super().log_joint(x, torch.eye(4)[z])

    rounding, x = choices(read=lambda z: torch.eye(4)[z.argmax(-1)])
    for model, estimator, reason in [
        (rounding, "gumbel", "takes its argmax"),
        (Indexed(), "st", "Use OneHotCategorical"),
        (Choices(choices=7), "exact", "at most 4,096 states"),
        (Choices(), "disarm", "one layer of Bernoulli"),
        (Choices(), "reinmax:0.5", "from 1 to"),
    ]:
        with pytest.raises(UserError, match=reason):
            snrbench.loss(model, x, estimator)
    assert all(snrbench.loss(one, x, "exact").isfinite() for one in (rounding, Indexed()))


def test_the_temperature_may_change_and_the_value_is_at_hard_samples():
    model, x = choices()
    exact = snrbench.loss(model, x, "exact").item()
    for tau in (5, 0.5, 0.05):
        assert snrbench.loss(model, x, f"gumbel:{tau}", K=2000).item() == pytest.approx(exact, 0.01)


def test_pyro_sites_are_drawn_as_a_modules_latents_are():
    import pyro

    module, x = choices()

    def program(x):
        pyro.module("decoder", module.decoder)
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", pyro.distributions.OneHotCategorical(torch.ones(3, 4)).to_event(1))
            logits = 4 * module.decoder(4 * z.flatten(-2))
            pyro.sample("x", pyro.distributions.Bernoulli(logits=logits).to_event(1), obs=x)

    def guide(x):
        pyro.module("encoder", module.encoder)
        with pyro.plate("rows", len(x)):
            logits = module.q(x).logits
            pyro.sample("z", pyro.distributions.OneHotCategorical(logits=logits).to_event(1))

    def slopes(model, estimator):
        snrbench.loss(model, x, estimator)  # the first call checks it
        torch.manual_seed(0)
        return flat_gradient(module, snrbench.loss(model, x, estimator, kl_weight=0.5))

    pyro.clear_param_store()
    module.p_z = lambda x: td.OneHotCategorical(torch.ones(4))
    for estimator in ("exact", "gumbel", "reinmax"):
        assert_close(
            slopes(snrbench.from_pyro(program, guide), estimator), slopes(module, estimator), 1e-4
        )


def summed(model, x):
    states = torch.eye(4)[torch.tensor([*itertools.product(range(4), repeat=3)])][:, None]
    log_q = model.q(x).log_prob(states).sum(-1)
    return -(log_q.exp() * (model.log_joint(x, states) - log_q)).sum(0).mean()


def relaxed(model, x, draw, sign=1):
    q = model.q(x)
    return (
        sign * (q.probs * (4 * q.probs).log()).sum((1, 2)) - model.likelihood(x, draw(q))
    ).mean()


straight = partial(relaxed, draw=lambda q: q.sample() + q.probs - q.probs.detach())


@pytest.mark.parametrize("size", [3, slow(7)])
def test_a_bias_is_measured_against_a_sharp_gradient_of_the_elbo(size):
    model, x = choices(choices=size)
    torch.manual_seed(1)
    mean, truth = (
        flat_gradient(model, snrbench.loss(model, x, name, K=20_000))[: 28 * size]
        for name in ("st", "vargrad")
    )
    snr = snrbench.measure(
        model, x, ["st", "reinforce"], K=[1, 4], replicates=2000, reference_K=None
    )
    own = snr.sel(estimator="st", part="phi").squeeze()
    share = own.bias / own.target_norm
    expected = np.linalg.norm(mean - truth) / np.linalg.norm(truth)
    assert share.sel(target="own").values == pytest.approx(expected, 0.1)
    assert share.sel(target="L_K", K=1) == share.sel(target="own", K=1)


@pytest.mark.slow
def test_the_audit_names_a_sum_and_sizes_a_straight_through_bias():
    model, x = choices()
    found = snrbench.audit(model, x, summed)
    assert set(found.verdict.values) == {"unbiased"} and "the ELBO, by exact" in str(found)
    mean = flat_gradient(model, snrbench.loss(model, x, "st", K=50_000))[:84]
    truth = flat_gradient(model, summed(model, x))[:84]
    found = snrbench.audit(model, x, straight)
    assert found.verdict.values[:2].tolist() == ["unbiased", "biased"] and "by st" in str(found)
    expected = np.linalg.norm(mean - truth) / np.linalg.norm(truth)
    assert found.bias.sel(part="phi").item() == pytest.approx(expected, 0.1)


def by_hand(q):
    return ((q.logits - torch.rand_like(q.logits).log().neg().log()) / 2).softmax(-1)


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda q: gumbel_softmax(q.logits, 0.3), "gumbel:tau=0.3"),
        slow(lambda q: gumbel_softmax(q.logits, 0.7, hard=True), "gumbel_st:tau=0.7"),
        slow(lambda q: td.RelaxedOneHotCategorical(1.0, logits=q.logits).rsample(), "gumbel:tau=1"),
        slow(by_hand, "gumbel:tau=2"),
    ],
)
def test_the_audit_tells_gumbel_softmax_from_one_with_the_kls_sign_wrong(draw, name):
    right, wrong = (
        snrbench.audit(*choices(), partial(relaxed, draw=draw, sign=sign), replicates=400)
        for sign in (1, -1)
    )
    assert f"φ (the encoder) is that of {name}, which is biased by" in str(right)
    assert (right.slip.values[1], wrong.slip.values[1]) == ("", "kl_sign")
