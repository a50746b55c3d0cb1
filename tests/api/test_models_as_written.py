"""PyTorch models as people have them, each against a plain autograd loop."""

import copy
import math
from collections import namedtuple

import numpy as np
import pytest
import torch
from helpers import (
    Checkpoint,
    Data,
    Evaluator,
    Problem,
    Recipe,
    as_model,
    assert_close,
    assert_same_in_blocks,
    batch_data,
    checkpoint_dataset,
    gradients,
    inspect_model,
    own_estimator,
    shared_noise,
    slow,
    to_checkpoint,
    train,
)
from plain_loop import assert_agrees, bound, distance, doubly, looped, measured
from torch import distributions as td
from torch import nn

import snrbench
from snrbench import UserError

X = torch.tensor(np.random.default_rng(0).normal(size=(5, 4)), dtype=torch.float32)
K = 3


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Base(nn.Module):
    """It has no theta or phi."""

    def __init__(self, before=(), after=()):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 4), *before, nn.Tanh(), nn.Linear(4, 4))
        self.decoder = nn.Sequential(nn.Linear(2, 4), *after, nn.Tanh(), nn.Linear(4, 4))

    def q(self, x):
        loc, log_scale = self.encoder(x).chunk(2, -1)
        return td.Independent(td.Normal(loc, log_scale.exp()), 1)

    def log_prior(self, z):
        return td.Normal(0.0, 1.0).log_prob(z).sum(-1)

    def log_joint(self, x, z):
        return self.log_prior(z) + td.Normal(self.decoder(z), 1.0).log_prob(x).sum(-1)


def log_p(model, x, z):
    return torch.stack([model.log_joint(x, one) for one in z])


def iwae(model, x):
    q = model.q(x)
    z = q.rsample((K,))
    return bound(log_p(model, x, z) - q.log_prob(z))


def dreg(model, x):
    normal = model.q(x).base_dist
    z = normal.rsample((K,))
    held = td.Normal(normal.loc.detach(), normal.scale.detach())
    return doubly(log_p(model, x, z), held.log_prob(z).sum(-1), z)


def loop(objective, model, x):
    model = copy.deepcopy(model)
    return looped(lambda: objective(model, x), [*model.named_parameters()])


def problem_of(backend, model, x=X):
    data = batch_data(x)
    own = as_model(inspect_model(backend, model, data))
    return Problem.on(own, own.initial(data.train, 0), data, None, 0)


def roles(snr):
    pairs = zip(snr.parameter.values, snr.role.values, strict=True)
    return {name.partition(".")[0]: role for name, role in pairs}


class Labelled(Base):
    def __init__(self, split):
        super().__init__()
        self.labels, self.split = nn.Embedding(3, 4), split

    def q(self, batch):
        image, label, seen, serial = self.split(batch)
        assert (image.shape[1:], label.dtype, seen.dtype) == ((2, 2), torch.int64, torch.bool)
        return super().q(image.nan_to_num().flatten(1) + self.labels(label) * (serial % 2)[:, None])

    def log_joint(self, batch, z):
        image, _, seen, _ = self.split(batch)
        each = td.Normal(self.decoder(z), 1.0).log_prob(image.nan_to_num().flatten(1))
        return self.log_prior(z) + (each * (seen & ~image.isnan().flatten(1))).sum(1)


IMAGES = torch.where(X > 1, math.nan, X).view(5, 2, 2)
FIELDS = IMAGES, torch.arange(5) % 3, X > -1, 2**40 + torch.arange(5)


@pytest.mark.slow
def test_a_dict_with_images_labels_masks_and_missing_values():
    model, batch = Labelled(dict.values), dict(zip("abcd", FIELDS, strict=True))
    snr = measured(model, batch, "iwae")
    assert roles(snr) == {"encoder": "phi", "decoder": "theta", "labels": "phi"}
    assert_agrees(snr, "iwae", loop(iwae, model, batch))
    named = namedtuple("Batch", "a b c d")
    forms = {tuple: FIELDS, list: list(FIELDS), lambda x: (x.a, x.b, x.c, x.d): named(*FIELDS)}
    for model.split, other in forms.items():
        np.testing.assert_array_equal(measured(model, other, "iwae").grad_mean, snr.grad_mean)


def test_a_missing_value_that_is_masked_too_late_is_named():
    class Late(Base):
        def q(self, x):
            return super().q(x.nan_to_num())

        def log_joint(self, x, z):
            return self.log_prior(z) - (self.decoder(z) - x).square().nansum(1)

    x = torch.cat([X.repeat(20, 1), IMAGES.flatten(1)])
    with pytest.raises(UserError, match=r"the gradient of decoder.* is NaN"):
        measured(Late(), x, "iwae")


class Vamp(Base):
    def log_prior(self, z):
        return self.q(torch.eye(4)).log_prob(z[:, None]).logsumexp(1) - math.log(4)

    def theta(self):
        return self.decoder

    def phi(self):
        return self.encoder


@pytest.mark.slow
def test_a_prior_that_runs_the_encoder_shares_it():
    model = Vamp()
    snr = measured(model, X, ["iwae", "dreg"], reference_K=50)
    assert roles(snr) == {"encoder": "shared", "decoder": "theta"}
    assert_agrees(snr, "iwae", loop(iwae, model, X))
    assert_agrees(snr, "dreg", loop(dreg, model, X))
    assert (snr.snr_mean.sel(part="shared") > 0).all()
    assert snr[["snr_mean", "bias", "histogram"]].sel(part="phi").to_array().isnull().all()
    assert "shared by both" in str(snrbench.charts(snr)["snr_K"].to_dict(validate=False))


def test_a_surrogate_gives_a_shared_parameter_its_whole_gradient_once(torch32):
    @snrbench.estimator(surrogate=True)
    def plain(draw):
        return draw.log_weights().total.logsumexp(-1)

    own = own_estimator(plain)
    found = gradients(torch32, problem_of(torch32, Vamp()), ["iwae", own], 2, K)
    assert_close(found[own], found["iwae"], 1e-5)


class Bend(td.Transform):
    domain = codomain = td.constraints.real
    bijective = True

    def __init__(self, gain):
        super().__init__(cache_size=1)
        self.gain = gain

    def _call(self, u):
        return u + self.gain * u.tanh()

    def log_abs_det_jacobian(self, u, z):
        return (1 + self.gain * (1 - u.tanh() ** 2)).log()


class Planar(td.Transform):
    domain = codomain = td.constraints.real_vector
    bijective = True

    def __init__(self, gain):
        super().__init__(cache_size=1)
        self.along, self.across = gain, gain.flip(0).square()

    def _call(self, u):
        return u + self.along * (u @ self.across).tanh()[..., None]

    def log_abs_det_jacobian(self, u, z):
        return (1 + self.along @ self.across * (1 - (u @ self.across).tanh() ** 2)).log()


def inverted(flow):
    """The flow with an inverse by iteration, which autograd follows."""

    def inverse(self, z):
        u = z
        for _ in range(150):
            u = u + (z - self._call(u)) / 2
        return u

    return type("Inverted", (flow,), {"_inverse": inverse})


class Flowing(Base):
    def __init__(self, flow):
        super().__init__()
        self.flow, self.gain = flow, nn.Parameter(torch.tensor([0.9, 0.6]))

    def q(self, x):
        return td.TransformedDistribution(super().q(x), [self.flow(self.gain)])


@pytest.mark.parametrize("flow", [slow(Bend), Planar])
def test_a_flow_needs_no_inverse(torch64, flow):
    model = Flowing(flow)
    assert_agrees(measured(model, X, "iwae"), "iwae", loop(iwae, model, X))

    (ours,) = gradients(torch64, problem_of(torch64, model), ["dreg"], 1, K, 1)["dreg"]
    model, x = model.double(), X.double()
    held = copy.deepcopy(model).requires_grad_(False)
    held.flow, q = inverted(flow), model.q(x)
    eps = shared_noise(torch64).read(0, (5, K, 2)).transpose(0, 1)
    z = q.transforms[0](q.base_dist.mean + q.base_dist.stddev * eps)
    objective = doubly(log_p(model, x, z), held.q(x).log_prob(z), z)
    slopes = torch.autograd.grad(objective, model.parameters())
    assert_close(ours, torch.cat([slope.flatten() for slope in slopes]).numpy(), 1e-9)


class Squashed(Base):
    def normal(self, x):
        return td.Normal(self.encoder(x)[:, :2] + torch.tensor([9.0, 0.0]), 1.0)

    def q(self, x):
        return td.TransformedDistribution(self.normal(x), td.TanhTransform())


@pytest.mark.slow
def test_a_tanh_that_rounds_to_one():
    def path(model, x):
        normal = model.normal(x)
        u = normal.rsample((K,))
        held = td.Normal(normal.loc.detach(), 1.0).log_prob(u)
        log_q = held - td.TanhTransform().log_abs_det_jacobian(u, None)
        return doubly(log_p(model, x, u.tanh()), log_q.sum(-1), u)

    model = Squashed()
    assert (model.q(X).sample((9,)) == 1).any()
    assert_agrees(measured(model, X, "dreg"), "dreg", loop(path, model, X))


@pytest.mark.slow
def test_a_q_that_knows_only_its_own_sample_declines_what_needs_more():
    class Forgetful(td.Normal):
        def rsample(self, shape=()):
            z = super().rsample(shape)
            self.density = super().log_prob(z).sum(-1)
            return z

        def log_prob(self, z):
            return self.density

    class Model(Base):
        def q(self, x):
            return Forgetful(self.encoder(x)[:, :2], 1.0)

    model = Model()
    snr = measured(model, X, ["iwae", "dreg"])
    assert "its own last sample only" in snr.declined.sel(estimator="dreg").item()
    assert_agrees(snr, "iwae", loop(iwae, model, X))


@pytest.mark.slow
def test_dropout_and_batch_norm_in_the_encoder():
    model = Base(before=[nn.BatchNorm1d(4), nn.Dropout(0.4)])
    state = copy.deepcopy(model.state_dict())
    snr, plain = measured(model, X, ["iwae", "dreg"]), loop(dreg, model, X)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert model.training
    assert "q's dropout" in snr.model_notes
    assert_agrees(snr, "iwae", loop(iwae, model, X))
    assert_agrees(snr, "dreg", plain)
    plain = {name: values for name, values in plain.items() if name != "encoder.0.bias"}
    still = measured(model.eval(), X, "dreg")
    assert (
        distance(still.isel(coordinate=still.parameter != "encoder.0.bias"), "dreg", plain)[1] > 9
    )


@pytest.mark.slow
def test_batch_norm_in_the_decoder_declines_dreg_and_the_twins():
    model = Base(before=[nn.Dropout(0.3)], after=[nn.BatchNorm1d(4), nn.Dropout(0.3)])
    snr = measured(model, X, ["iwae", "dreg", "vimco"])
    assert_agrees(snr, "iwae", loop(iwae, model, X))
    for reason in (*snr.declined.values.flat[1:], snr.twin_reason.values.flat[0]):
        assert "the other points' samples" in reason


class Stacked(Base):
    def __init__(self):
        super().__init__(before=[nn.BatchNorm1d(4), nn.Dropout(0.4)])
        self.top = nn.Sequential(nn.Dropout(0.3), nn.Linear(4, 2))

    def q(self, x):
        assert not self.training or len(x) < K * len(X), "each sample would get its own mask"
        loc = self.encoder(x)[:, :2]
        return td.Normal(loc, 1.0), lambda z: td.Normal(self.top(torch.cat([z, loc], 1)), 0.8)

    def log_joint(self, x, z):
        return super().log_joint(x, z[0]) + self.log_prior(z[1] - z[0] / 2)


@pytest.mark.slow
def test_a_layered_q_is_computed_once_for_the_batch():
    def objective(model, x):
        first, above = model.q(x)
        log_w = []
        for z in first.rsample((K,)):
            second = above(z)
            top = second.rsample()
            log_q = first.log_prob(z) + second.log_prob(top)
            log_w.append(model.log_joint(x, (z, top)) - log_q.sum(1))
        return bound(torch.stack(log_w))

    model = Stacked()
    snr, plain = measured(model, X, ["iwae", "dreg"]), loop(objective, model, X)
    assert_agrees(snr, "iwae", plain)
    assert distance(snr, "dreg", plain)[0] < 4.5


def test_the_memory_budget_splits_neither_a_batchs_statistics_nor_its_mask(torch64):
    model = Base(before=[nn.BatchNorm1d(4), nn.Dropout()], after=[nn.BatchNorm1d(4)])
    assert_same_in_blocks(torch64, problem_of(torch64, model), ["piwae", "stl"], 2, K, samples=12)


def test_buffers_are_trained_stored_and_scored_with(torch64):
    model = Base(before=[nn.BatchNorm1d(4), nn.Dropout()], after=[nn.BatchNorm1d(4)])
    problem, data = problem_of(torch64, model), Data(X.numpy(), X.numpy(), False)
    recipe, start = (
        Recipe("iwae", 1, K, 0.01, "constant", 5, 0),
        Checkpoint.start(problem.parameters),
    )

    def trained(start, epochs, recipe=recipe):
        end = train(torch64, problem.model, data, recipe, start, epochs)
        return to_checkpoint(checkpoint_dataset(end))

    first, whole = trained(start, 1), trained(start, 4).state.parameters
    np.testing.assert_equal(trained(first, 4).state.parameters, whole)
    expected = 0.1 * model.encoder[0](X).mean(0).detach().numpy()
    assert_close(first.state.parameters["encoder.1.running_mean"], expected, 1e-6)
    assert whole["decoder.1.num_batches_tracked"] == 4

    model.double().load_state_dict({name: torch.tensor(value) for name, value in whole.items()})
    still = problem_of(torch64, model.eval())
    scores = [
        Evaluator(torch64, one, 0).score(values, data.test, 64).log_likelihood
        for one, values in ((problem.model, whole), (still.model, still.parameters))
    ]
    assert_close(*scores)
    with pytest.raises(UserError, match="a batch would have one point"):
        trained(start, 1, Recipe("iwae", 1, K, 0.01, "constant", 4, 0))


def test_a_buffer_that_is_assigned_anew_advances_too(torch64):
    class Counting(Base):
        def q(self, x):
            self.seen = self.seen + len(x)
            return super().q(x)

    (model := Counting()).register_buffer("seen", torch.zeros(()))
    problem, recipe = problem_of(torch64, model), Recipe("iwae", 1, K, 0.01, "constant", 5, 0)
    data, start = Data(problem.x, problem.x[:0], False), Checkpoint.start(problem.parameters)
    assert train(torch64, problem.model, data, recipe, start, 3).state.parameters["seen"] == 15


class Global(nn.Module):
    def __init__(self):
        super().__init__()
        self.loc, self.log_scale = nn.Parameter(torch.ones(4)), nn.Parameter(torch.zeros(4))

    def q(self):
        return td.Normal(self.loc, self.log_scale.exp())

    def log_joint(self, z):
        return -(z.square().sum(1) + (z[:, None] - X[:2]).square().sum((1, 2)) / 4) / 2


@pytest.mark.slow
def test_no_data_and_no_theta():
    def objective(model, _):
        z = model.q().rsample((K,))
        return bound(model.log_joint(z) - model.q().log_prob(z).sum(1))

    model = Global()
    snr = measured(model, None, ["iwae", "dreg"], reference_K=50)
    assert_agrees(snr, "iwae", loop(objective, model, None))
    assert set(snr.role.values) == {"phi"}
    assert snr.snr_mean.sel(part="theta").isnull().all()
    assert {"snr_K", "histograms_K"} <= set(snrbench.charts(snr))


class BuiltOnce(Base):
    """Its prior holds the parameter itself, or a view of it."""

    def __init__(self, held):
        super().__init__()
        self.mean = nn.Parameter(torch.ones(2, 2))
        self.prior = td.Normal(held(self.mean), 1.0)

    def log_prior(self, z):
        return self.prior.log_prob(z[:, None]).sum((1, 2))


@pytest.mark.parametrize("held", [slow(lambda mean: mean), lambda mean: mean[1:], slow(torch.t)])
def test_a_parameter_that_the_constructor_captured_is_measured_and_trains(torch32, held):
    model = BuiltOnce(held)
    snr = measured(model, X, "iwae")
    assert roles(snr)["mean"] == "theta"
    assert_agrees(snr, "iwae", looped(lambda: iwae(model, X), [*model.named_parameters()]))
    problem, recipe = problem_of(torch32, model), Recipe("iwae", 1, K, 0.1, "constant", 5, 0)
    start = Checkpoint.start(problem.parameters)
    end = train(torch32, problem.model, batch_data(X), recipe, start, 1).state.parameters
    assert abs(end["mean"][1] - 1) == pytest.approx(0.1, 1e-3)  # Adam's first step is its rate
    assert (model.mean == 1).all()


def test_a_value_that_the_constructor_computed_from_a_parameter_is_refused():
    with pytest.raises(UserError, match="our gradient of mean is not the one"):
        measured(BuiltOnce(torch.exp), X, "iwae")


def test_the_check_would_catch_a_captured_parameter_that_we_missed(monkeypatch):
    monkeypatch.setattr("snrbench.backends.torch.models.swap.Captured._stand_in", lambda *_: None)
    with pytest.raises(UserError, match="our gradient of mean is not the one"):
        measured(BuiltOnce(lambda mean: mean), X, "iwae")
