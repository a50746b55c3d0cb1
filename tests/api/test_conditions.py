"""No estimator runs where its conditions fail, and no model passes with a wrong density."""

import math

import losses
import numpy as np
import own_models
import pytest
import torch
from helpers import ALL
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import distributions as td
from torch import nn

import snrbench
from snrbench import UserError

X = torch.tensor(np.random.default_rng(0).normal(size=(12, 2)), dtype=torch.float32)
PLAIN = {"vae", "iwae", "ciwae", "piwae", "vr_iwae", "jvi", "u_iwae"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Model(nn.Module):
    def __init__(self, q, tilt=lambda z: 0):
        super().__init__()
        self.encoder, self.mean = nn.Linear(2, 4), nn.Parameter(torch.zeros(2))
        self.gain, self.make, self.tilt = nn.Parameter(torch.zeros(2)), q, tilt

    def q(self, x):
        loc, log_scale = self.encoder(x).chunk(2, -1)
        return self.make(loc, log_scale.exp())

    def log_joint(self, x, z):
        z = z[-1] if isinstance(z, tuple) else z
        return (self.tilt(z) - (z - self.mean) ** 2 / 2 - (z - x) ** 2 / 2).sum(-1)


def through(base, *transforms):
    return td.TransformedDistribution(base, list(transforms))


def unit(like):
    return td.Uniform(torch.zeros_like(like), 1)


Affine = td.AffineTransform
MOVING = {
    "uniform": lambda a, b: td.Uniform(-b, b),
    "sliding": lambda a, b: td.Independent(td.Uniform(a, a + 1), 1),
    "shifted exponential": lambda a, b: through(td.Exponential(b), Affine(a, 1)),
    "stretched": lambda a, b: through(unit(a), Affine(0, b)),
    "copula": lambda a, b: through(
        td.Normal(a, 1), td.CumulativeDistributionTransform(td.Normal(0, 1)), Affine(0, b)
    ),
    "pareto": lambda a, b: td.Pareto(b, 5),
    "second layer": lambda a, b: (td.Normal(a, 1), lambda z: td.Uniform(z - b, z + b)),
}
FIXED = {
    "scaled exponential": lambda a, b: through(td.Exponential(torch.ones_like(b)), Affine(0, b)),
    "gumbel": td.Gumbel,
    "kumaraswamy": lambda a, b: td.Kumaraswamy(a.exp() + 1, b + 1),
    "logistic": lambda a, b: through(unit(a), td.SigmoidTransform().inv, Affine(a, b)),
    "squashed": lambda a, b: through(td.Normal(a, b), td.TanhTransform(), Affine(1, 2)),
    "relaxed bernoulli": lambda a, b: td.RelaxedBernoulli(torch.tensor(0.7), logits=a),
    "second layer": lambda a, b: (td.Normal(a, b), lambda z: td.Uniform(z - 1, z + 1)),
}


@pytest.mark.parametrize("name", MOVING)
def test_a_support_that_moves_declines_dreg(name):
    with pytest.raises(UserError, match=r"φ moves the edge of q's support.*Use iwae"):
        snrbench.loss(Model(MOVING[name]), X)


@pytest.mark.parametrize("name", FIXED)
def test_a_support_that_stays_declines_nothing(name):
    model = Model(FIXED[name])
    snrbench.loss(model, X).backward()
    assert model.encoder.bias.grad[:2].abs().min() > 0 or name == "scaled exponential"


def test_relaxed_bernoullis_dreg_has_the_mean_of_iwae():
    model = Model(FIXED["relaxed bernoulli"])

    def by_hand(model, x):
        z = (q := model.q(x)).rsample((8,))
        return -losses.bound(model.log_joint(x, z) - q.log_prob(z).sum(-1)).mean()

    x = X.repeat(2000, 1)
    ours, theirs = (
        torch.autograd.grad(loss(model, x), model.encoder.bias)[0]
        for loss in (snrbench.loss, by_hand)
    )
    assert (ours - theirs).norm() < 0.2 * theirs.norm()


class Box(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_width = nn.Parameter(torch.zeros(1))

    def q(self, x):
        return td.Uniform(-self.log_width.exp().expand_as(x), self.log_width.exp())

    def log_joint(self, x, z):
        return (td.Normal(0.0, 1.0).log_prob(z) + td.Normal(z, 1.0).log_prob(x)).sum(-1)


def test_on_a_box_only_plain_derivatives_run_and_none_has_a_twin():
    def squared(log_w):
        return log_w.softmax(-1), log_w.softmax(-1) ** 2, 0

    x = torch.ones(50, 1)
    snr = snrbench.measure(Box(), x, [*ALL, squared], K=8, replicates=400, reference_K=None)
    snr = snr.squeeze(["backend", "M", "K", "coordinate"])
    running = snr.isel(estimator=snr.declined == "")
    assert {label.partition(":")[0] for label in running.estimator.values} == PLAIN
    assert all("support" in reason for reason in running.twin_reason.values)
    assert snr.grad_mean.sel(estimator="iwae") == pytest.approx(0.65, abs=0.02)


@pytest.mark.slow
def test_the_audit_of_a_box_finds_dreg_biased_and_iwae_right():
    def loss(model, x, doubly):
        z = (q := model.q(x)).rsample((8,))
        log_q = q.log_prob(z).sum(-1)
        log_w = model.log_joint(x, z) - (log_q.detach() if doubly else log_q)
        return -(log_w.detach().softmax(0) ** (1 + doubly) * log_w).sum(0).mean()

    for doubly, verdict in {True: "biased", False: "unbiased"}.items():
        found = snrbench.audit(Box(), torch.ones(50, 1), lambda m, x, d=doubly: loss(m, x, d))
        assert found.verdict.sel(part="phi") == verdict


@settings(max_examples=6)
@given(st.floats(-0.3, 0.3), st.floats(0.3, 30), st.sampled_from([-1, 1]))
def test_a_jump_declines_a_gradient_through_z_and_a_steep_slope_doesnt(place, height, sign):
    torch.manual_seed(0)
    with pytest.raises(UserError, match=r"misses a jump.*Use vimco"):
        snrbench.loss(Model(td.Normal, lambda z: sign * height * (z > place)), X)
    for tilt in (lambda z: (200 * z).tanh(), lambda z: z.abs().log(), lambda z: z.relu() - 1e6):
        assert snrbench.loss(
            Model(td.Normal, lambda z, f=tilt: height * f(z - place)), X
        ).isfinite()


def test_rounding_is_no_jump():
    assert snrbench.loss(Model(td.Normal, lambda z: (z.bfloat16() - 300).float()), X).isfinite()

    def saturated(z):
        p = (z + model.gain).sigmoid()
        return -nn.functional.binary_cross_entropy(p, torch.zeros_like(p), reduction="none")

    nn.init.constant_((model := Model(td.Normal, saturated)).gain, 16.5)
    assert snrbench.loss(model, X).isfinite()


@pytest.mark.slow
def test_the_audit_of_a_jump_finds_that_a_gradient_through_z_is_biased():
    found = snrbench.audit(Model(td.Normal, lambda z: 3 * (z > 0)), X, losses.iwae, replicates=2000)
    assert found.verdict.sel(part="phi") == "biased"
    assert "iwae" not in found.estimator


def test_a_mixture_is_not_called_discrete():
    def mixture(a, b):
        return td.MixtureSameFamily(
            td.Categorical(logits=a), td.Independent(td.Normal(torch.stack([a, -a], 1), 1), 1)
        )

    with pytest.raises(
        UserError, match=r"q's MixtureSameFamily have no gradient. Use vimco"
    ) as why:
        snrbench.loss(Model(mixture), X)
    assert "discrete" not in str(why.value)
    assert snrbench.loss(Model(mixture), X, "vimco").isfinite()


class Coupling(td.Transform):
    """It starts as the identity, where any multiple of its log-determinant is right."""

    domain = codomain = td.constraints.real_vector
    bijective = True

    def __init__(self, gain, factor):
        super().__init__()
        self.gain, self.factor = gain, factor

    def log_scale(self, u):
        return self.gain[0] * u[..., 0].tanh() + self.gain[1]

    def _call(self, u):
        return torch.stack([u[..., 0], u[..., 1] * self.log_scale(u).exp() + u[..., 0]], -1)

    def log_abs_det_jacobian(self, u, z):
        return self.factor * self.log_scale(u)


class Stretch(td.AffineTransform):
    def log_abs_det_jacobian(self, u, z):
        return -super().log_abs_det_jacobian(u, z)


def flow(transform):
    def q(a, b):
        return through(td.Independent(td.Normal(a, b), 1), Affine(0, 3), transform(model.gain))

    return (model := Model(q))


@pytest.mark.parametrize(
    ("transform", "name"),
    [
        (lambda _: Stretch(0, 2), "Stretch"),
        (lambda _: Stretch(0, 2).inv, "Stretch"),
        (lambda gain: Coupling(gain, -1), "Coupling"),
        (lambda gain: Coupling(gain, 0), "Coupling"),
    ],
)
def test_a_wrong_log_determinant_is_named(transform, name):
    with pytest.raises(UserError, match=rf"^q's transform {name} gives [^\n]*$"):
        snrbench.loss(flow(transform), X)


def test_a_right_log_determinant_passes():
    assert snrbench.loss(flow(lambda gain: Coupling(gain, 1)), X).isfinite()


class Excluding(own_models.Linear):
    """Gives no density to a row whose first value is negative."""

    def log_joint(self, x, z):
        return super().log_joint(x, z) + (x[:, 0] * (1 + z[:, 0] ** 2)).relu().log()


def test_a_row_with_no_density_makes_the_loss_infinite_and_adds_no_gradient():
    model, some = Excluding(2), X[:, 0] > 0
    for estimator in ALL:
        for x in (X, X[~some]):
            loss = snrbench.loss(model, x, estimator, 2, 3)
            slopes = torch.cat([g.flatten() for g in torch.autograd.grad(loss, [model.A, model.b])])
            assert loss == math.inf and slopes.isfinite().all(), estimator
            assert slopes.any() == (x is X)
        assert snrbench.loss(model, X[some], estimator, 2, 3).isfinite()


def test_a_group_that_is_too_short_for_the_gradient_counts_in_the_value():
    model, found = own_models.Walled(2), []
    for estimator in ("iwae", "vimco"):
        torch.manual_seed(5)
        found.append([snrbench.loss(model, X[:1], estimator, K=2).item() for _ in range(20)])
    assert found[0] == pytest.approx(found[1]) and 0 < np.isinf(found[0]).sum() < 20


def test_the_monitor_and_the_audit_say_that_a_row_has_no_density():
    model = Excluding(2)
    with pytest.warns(UserWarning, match="the bound is −∞"):
        found = snrbench.Monitor(model, replicates=20).step(X)
    assert found["bound"] == -math.inf
    assert found["zero_weights"] == pytest.approx((X[:, 0] < 0).double().mean().item())
    with pytest.raises(UserError, match="L_K is −∞"):
        snrbench.audit(model, X, snrbench.loss)
