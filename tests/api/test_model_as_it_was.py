"""Every Python call leaves a model as it was, and `loss` changes what one forward pass would."""

import copy
import threading
from functools import partial

import losses
import numpy as np
import own_models
import pyro
import pytest
import torch
from helpers import slow_but
from losses import Vae
from torch import distributions as td
from torch import nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

import snrbench

X = torch.tensor(np.random.default_rng(0).random((20, 6)).round(), dtype=torch.float32)


class TwoNames(Vae):
    def __init__(self):
        super().__init__()
        self.output = self.decoder[2]
        self.encoder.insert(2, nn.Linear(8, 8))
        self.decoder.insert(2, nn.Linear(8, 8))
        self.decoder[2].weight = self.encoder[2].weight


class Normalised(Vae):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)
        self.encoder.insert(1, self.norm)
        self.encoder.insert(2, nn.Dropout(0.1))
        self.decoder.insert(1, nn.BatchNorm1d(8))
        self.decoder[0].eval().requires_grad_(False)
        parametrizations.spectral_norm(self.encoder[0])


class Hooked(Vae):
    def __init__(self):
        super().__init__()
        self.encoder[0].weight.register_hook(lambda gradient: gradient.clamp(-1e-4, 1e-4))
        self.decoder.register_forward_hook(lambda _, __, output: output / 2)


class Logging(Vae):
    """Keeps notes in every way but a buffer's."""

    def __init__(self):
        super().__init__()
        self.calls, self.rows, self.seen = 0, torch.zeros(()), []
        self.register_buffer("last", None, persistent=False)

    def q(self, x):
        self.calls += 1
        self.rows += len(x)
        self.seen.append(len(x))
        self.last = torch.ones(2)
        return super().q(x)


class Recomputed(Vae):
    reentrant = False

    def log_likelihood(self, x, z):
        return checkpoint(super().log_likelihood, x, z, use_reentrant=self.reentrant)


class Reentrant(Recomputed):
    reentrant = True


class Standardising(nn.Module):
    """Takes its starting values from its first batch, as Glow's ActNorm does."""

    def __init__(self, in_buffer):
        super().__init__()
        self.shift, self.gain = nn.Parameter(torch.zeros(8)), nn.Parameter(torch.ones(8))
        if in_buffer:
            self.register_buffer("started", torch.tensor(False))
        else:
            self.started = False

    def forward(self, h):
        if not self.started:
            self.shift.data.copy_(-h.mean(0))
            self.gain.data = 1 / h.detach().std(0)
            self.started = self.started | True
        return (h + self.shift) * self.gain


def standardised(in_buffer):
    (model := Vae()).encoder.insert(1, Standardising(in_buffer))
    return model


class Recurrent(Vae):
    def __init__(self):
        super().__init__()
        self.reader = nn.GRU(1, 6, batch_first=True)

    def q(self, x):
        return super().q(self.reader(x[..., None])[1][0])


class InPyro(nn.Module):
    def __init__(self):
        super().__init__()
        self.networks = TwoNames()
        self.networks.encoder.insert(1, nn.BatchNorm1d(8))

    def model(self, x):
        pyro.module("networks", self.networks)
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", pyro.distributions.Normal(x.new_zeros(2), 1).to_event(1))
            pyro.factor("x", self.networks.log_likelihood(x, z))

    def guide(self, x):
        with pyro.plate("rows", len(x)):
            q = self.networks.q(x)
            pyro.sample("z", pyro.distributions.Normal(q.loc, q.scale).to_event(1))


MODELS = {
    one.__name__: one
    for one in (TwoNames, Normalised, Hooked, Logging, Recomputed, Reentrant, Recurrent, InPyro)
} | {
    "flag in a buffer": partial(standardised, True),
    "flag in an attribute": partial(standardised, False),
    "bfloat16": lambda: Vae().bfloat16(),
    **{
        name: partial(getattr(own_models, name), features=6)
        for name in ("Layered", "Switched", "Rates", "Walled")
    },
}


def identities(model):
    """Every parameter object, hook and mode, by each of its names."""
    found = {}
    for path, module in model.named_modules(remove_duplicate=False):
        found[path] = type(module), module.training, *module._forward_hooks.items()
        for name, one in module.named_parameters(path, recurse=False, remove_duplicate=False):
            found[name] = (
                id(one),
                type(one),
                one.requires_grad,
                one.grad,
                {**(one._backward_hooks or {})},
            )
    return found


def values(model):
    found = dict(model.named_parameters()) | dict(model.named_buffers())
    for path, module in model.named_modules():
        plain = {k: v for k, v in vars(module).items() if isinstance(v, int | list | torch.Tensor)}
        found |= {f"{path}:{k}": v for k, v in plain.items() if not k.startswith("_")}
    return copy.deepcopy(found)


def made(name):
    pyro.clear_param_store()
    torch.manual_seed(0)
    model = MODELS[name]()
    return model, X.to(next(model.parameters()).dtype), "vimco" if name == "Switched" else "iwae"


@pytest.mark.filterwarnings("ignore:at step 0 the bound is")
@pytest.mark.parametrize("name", slow_but(MODELS, "Normalised", "Logging", "Walled"))
def test_measuring_changes_nothing(name):
    model, x, estimator = made(name)
    theirs = partial(snrbench.loss, estimator=estimator, K=2)
    calls = [
        lambda: snrbench.measure(model, x, estimator, K=2, replicates=20, reference_K=None),
        lambda: snrbench.Monitor(model, estimator, K=2, replicates=20).step(x),
        lambda: snrbench.evaluate(model, x, K=30),
        lambda: name == "Walled" or snrbench.audit(model, x[:7], theirs, K=2, replicates=200),
    ]
    before, state, random = identities(model), values(model), torch.get_rng_state()
    for call in calls:
        call()
        assert identities(model) == before
        torch.testing.assert_close(values(model), state, rtol=0, atol=0)
        assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize("name", MODELS)
def test_loss_changes_what_one_forward_pass_would(name):
    (model, x, estimator), (plain, *_) = made(name), made(name)
    before = identities(model)
    torch.manual_seed(1)
    loss = snrbench.loss(model, x, estimator, K=2)
    assert identities(model) == before
    if isinstance(plain, Vae):
        plain.log_joint(x, plain.q(x).sample())
    elif name == "InPyro":
        plain.guide(x)
    sampled = {"decoder.1.running_mean", "decoder.1.running_var"}  # these depend on z
    found, expected = (
        {k: v for k, v in values(m).items() if k not in sampled} for m in (model, plain)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    loss.backward()
    assert all(one.grad.abs().sum() > 0 for one in model.parameters() if one.requires_grad)


@pytest.mark.parametrize("name", ["Hooked", "Recomputed", "Reentrant", "flag in a buffer"])
def test_the_gradient_is_the_hand_written_one(name):
    def by_hand(model, x):
        q = model.q(x)
        z = q.loc + q.scale * torch.randn(len(x), 8, 2).transpose(0, 1)
        return -losses.bound(model.log_joint(x, z) - q.log_prob(z).sum(-1)).mean()

    found = []
    for loss in (partial(snrbench.loss, estimator="iwae"), by_hand):
        model, x, _ = made(name)
        loss(model, x).backward()
        found.append({name: one.grad for name, one in model.named_parameters()})
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    "name", slow_but(["Hooked", "Reentrant", "flag in a buffer", "flag in an attribute"], "Hooked")
)
def test_the_audit_passes_a_right_loss(name):
    model, x, _ = made(name)
    assert (snrbench.audit(model, x, losses.iwae, replicates=200).verdict == "unbiased").all()


@pytest.mark.parametrize("estimator", ["dreg", "piwae", "vimco"])
def test_recomputing_a_layer_changes_no_gradient(estimator):
    found = []
    for kind in (Vae, Recomputed, Reentrant):
        torch.manual_seed(0)
        snrbench.loss(model := kind(), X, estimator, 2, 3).backward()
        found.append([one.grad for one in model.parameters()])
    torch.testing.assert_close(found[1:], found[:1] * 2)


def test_bfloat16_has_the_gradient_of_float32():
    found = []
    for dtype in (torch.bfloat16, torch.float32):
        model = made("bfloat16")[0].to(dtype)
        (loss := snrbench.loss(model, X, M=200)).backward()
        assert loss.dtype == torch.float32
        found.append(torch.cat([one.grad.flatten() for one in model.parameters()]))
    assert found[0].dtype == torch.bfloat16
    assert (found[0] - found[1]).norm() < 0.03 * found[1].norm()


@pytest.mark.parametrize(
    "call", [snrbench.loss, lambda m, x: snrbench.Monitor(m, replicates=20).step(x)]
)
def test_a_lazy_layer_takes_shape_and_trains(call):
    model = Vae()
    model.encoder[0], model.encoder[1] = nn.LazyLinear(8), nn.LazyBatchNorm1d()
    weight = model.encoder[0].weight
    call(model, X)
    assert model.encoder[0].weight is weight and model.encoder[0].in_features == 6
    assert model.encoder[1].num_batches_tracked == (call is snrbench.loss)
    snrbench.loss(model, X).backward()
    assert weight.grad.abs().sum() > 0


def test_an_estimator_with_a_layer_under_two_names_goes_on_learning():
    class Baseline(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = self.second = nn.Linear(6, 1)

        def forward(self, log_w, x):
            return log_w.softmax(-1), 0, log_w.logsumexp(-1, True) - self.first(x)[..., None]

        def loss(self, log_w, x):
            return (log_w.logsumexp(-1) - self.second(x)).square().mean()

    model, baseline = Vae(), Baseline()
    bias, start = baseline.first.bias, baseline.first.bias.item()
    snrbench.loss(model, X, baseline)
    assert baseline.first.bias is bias and bias.item() != start


def test_calls_that_overlap_in_two_threads_leave_validation_on():
    """The second call starts within the first and ends after it, unless they take turns."""
    inside, ended = [threading.Event() for _ in range(2)], threading.Event()
    models = [Vae(), Vae()]
    for model in models:
        snrbench.loss(model, X)

    def meet(own, other, *_):
        own.set()
        other.wait(0.3)

    models[0].encoder.register_forward_hook(partial(meet, inside[0], inside[1]))
    models[1].encoder.register_forward_hook(partial(meet, inside[1], ended))
    second = threading.Thread(target=lambda: inside[0].wait() and snrbench.loss(models[1], X))
    second.start()
    snrbench.loss(models[0], X)
    ended.set()
    second.join()
    with pytest.raises(ValueError, match="scale"):
        td.Normal(0.0, -1.0)
