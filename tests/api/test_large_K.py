"""A step at a large K: in pieces, and with `sparse`."""

import copy
import subprocess
import sys
from functools import partial

import losses
import numpy as np
import own_models_tfp
import pytest
import torch
from helpers import (
    EVERY_MODEL,
    ROOT,
    Checkpoint,
    Loop,
    Recipe,
    Run,
    assert_close,
    data_for,
    parsed,
    slow,
)
from hypothesis import given
from hypothesis import strategies as st
from pretend import DEVICE, pretend_gpu
from torch import nn
from torch.distributions import Normal

import snrbench
from snrbench import UserError
from snrbench.backends.torch.gradients import pieces
from snrbench.backends.torch.gradients.sparse import Sparsity


def gradient(model, x, *choice, **options):
    torch.manual_seed(1)
    value = snrbench.loss(model, x, *choice, **options)
    slopes = torch.autograd.grad(value, [*model.parameters()])
    return torch.cat([value[None], *(one.flatten() for one in slopes)]).detach().numpy()


@pytest.fixture
def tight(monkeypatch):
    """Makes every step go past the budget, in pieces of a few samples."""
    return lambda: [monkeypatch.setattr(pieces, name, 600) for name in ("PIECE", "BUDGET")]


@pytest.mark.parametrize("estimator", ["iwae", "dreg", "piwae", "vimco"])
def test_pieces_give_the_same_gradient_and_move_the_buffers_once(tight, estimator):
    model, x = losses.small()
    model.encoder.insert(1, nn.BatchNorm1d(8))
    model.encoder.insert(2, nn.Dropout(0.3))
    other = copy.deepcopy(model)
    expected = gradient(model, x, estimator, 2, 12)
    tight()
    assert_close(gradient(other, x, estimator, 2, 12), expected, 1e-5)
    torch.testing.assert_close(other.state_dict(), model.state_dict())


def test_past_the_budget_no_activation_is_kept_and_dropouts_masks_repeat(tight, monkeypatch):
    def kept():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda v: sizes.append(v.numel()) or v, lambda v: v
        ):
            return gradient(model, x, "dreg", 1, 200), sum(sizes)

    model, x = losses.small()
    model.decoder.insert(2, nn.Dropout(0.5))
    snrbench.loss(model, x)
    tight()
    found, few = kept()
    monkeypatch.setattr(pieces, "checkpoint", lambda run, piece, **_: run(piece))
    expected, many = kept()
    assert_close(found, expected, 1e-6)
    assert few < many / 5


def test_a_step_that_cannot_be_cut_is_refused_at_once():
    @snrbench.estimator(surrogate=True)
    def whole(draw):
        return draw.log_weights().total.logsumexp(-1)

    with pytest.raises(UserError, match="can't be cut into pieces"):
        snrbench.loss(losses.Vae(hidden=2000, latent=1), torch.ones(100, 6), whole, K=20_000)


class Far(nn.Module):
    """q is far from the posterior, so a few samples carry the weight. Each row has a shift."""

    def __init__(self):
        super().__init__()
        self.mu, self.b = nn.Parameter(torch.zeros(4)), nn.Parameter(torch.zeros(4))

    def q(self, x):
        return Normal(self.b + x[:, :4], 1.0)

    def log_joint(self, x, z):
        return (
            Normal(self.mu + x[:, 4:8], 1.0).log_prob(z) + Normal(z, 0.3).log_prob(x[:, 8:])
        ).sum(-1)


@pytest.mark.parametrize("estimator", ["iwae", slow("dreg")])
def test_sparse_has_the_plain_mean_and_nearly_its_variance(estimator):
    """Each row's gradient is one replicate. The plain step has the same noise."""
    model, rows, decoded = Far(), 20_000, []
    x = torch.cat([torch.zeros(rows, 8), torch.ones(rows, 4)], 1).requires_grad_()

    def each_row(sparse):
        torch.manual_seed(0)
        value = snrbench.loss(model, x, estimator, K=64, sparse=sparse)
        return rows * torch.autograd.grad(value, x)[0][:, :8].double().numpy()

    each_row(True)  # it learns that the weights are uneven
    plain, own = each_row(False), model.log_joint
    model.log_joint = lambda x, z: decoded.append(len(z) * z.requires_grad) or own(x, z)
    error = each_row(True) - plain
    assert 0 < sum(decoded) < rows * 64 / 4
    assert (abs(error.mean(0)) < 4 * error.std(0) / rows**0.5).all()
    assert 0 < error.var(0).sum() < 0.02 * (plain**2).mean(0).sum()


@given(st.integers(0, 10**6), st.floats(0, 30), st.integers(4, 200))
def test_thinning_keeps_the_mean_and_adds_the_variance_that_it_promises(seed, spread, S):
    torch.manual_seed(seed)
    v = (spread * torch.randn(S, dtype=torch.float64)).softmax(0).expand(1, 4000, S)
    (a, _, _), kept = Sparsity(S).thinned(torch.stack([v, v, -v]), torch.randn(1, 4000, S, 1))
    assert a.take_along_dim(kept, -1).sum() == pytest.approx(a.sum().item())
    assert a.sum(-1).mean().item() == pytest.approx(1, abs=0.01)
    assert ((a - v) ** 2).sum() <= 0.015 * (v**2).sum()


def test_even_weights_take_one_pass():
    model, x = losses.small()
    plain = gradient(model, x, "iwae", 1, 16)
    calls = []
    model.decoder.register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        assert_close(gradient(model, x, "iwae", 1, 16, sparse=True), plain, 1e-6)
    assert len(calls) == 2


def test_on_a_gpu_sparse_never_waits():
    class Placed(Far):
        def q(self, x):
            return Normal(self.b + x[:, :4], x.new_ones(()))

        def log_joint(self, x, z):
            sizes.append(len(z))
            return -20 * (z - self.mu - x[:, 8:]).square().sum(-1)

    sizes = []
    with pretend_gpu() as waits:
        model, x = Placed().to(DEVICE), torch.ones(3, 12).to(DEVICE)
        snrbench.loss(model, x, K=64, sparse=True)
        waits.clear()
        for _ in range(102):
            snrbench.loss(model, x, K=64, sparse=True)
        assert not waits
    assert sizes[-1] < 3 * 32


@pytest.mark.slow
def test_tfp_gives_the_same_gradient_in_pieces_and_an_unbiased_sparse_one(monkeypatch):
    import tensorflow as tf

    from snrbench.backends.tfp.gradients import step

    model, x = own_models_tfp.Linear(variance=20), tf.ones([3000, 3])

    def slopes(graph=False, **options):
        def take():
            with tf.GradientTape() as tape:
                value = snrbench.loss(model, x, "dreg", K=64, **options)
            return tf.concat([[value], *tape.gradient(value, [model.mu, model.b])], 0)

        return (tf.function(take, autograph=False) if graph else take)().numpy()

    noise = tf.random.stateless_normal([1, 3000, 64, 3], [0, 1])
    monkeypatch.setattr(tf.random, "normal", lambda *_, **__: noise)
    plain, first, second = slopes(), slopes(sparse=True), slopes(sparse=True, graph=True)
    assert_close(second, first, 1e-5)
    assert_close(first[1:], plain[1:], 0.01)
    assert not np.allclose(first, plain, 1e-5)
    monkeypatch.setattr(step, "BUDGET", 1000)
    monkeypatch.setattr(step, "PIECE", 3000 * 20)
    assert_close(slopes(), plain, 1e-5)
    assert_close(slopes(sparse=True), first, 1e-5)


@pytest.mark.parametrize(("name", "gain"), [("vae", 6), slow("deep", 1.5)])
def test_a_sparse_run_is_the_same_alone_in_a_stack_and_resumed(torch64, name, gain):
    model = EVERY_MODEL[name]
    data, recipe = data_for(model, 6), partial(Recipe, "dreg", 1, 64, 0.01, "constant", 3)
    start = Checkpoint.start(
        {k: gain * v if "decoder" in k else v for k, v in model.initial(data.train, 0).items()}
    )

    def ends(*recipes, start=start, epochs=2):
        return Loop(
            torch64, model, data, [Run(one, start, *parsed(["dreg"])) for one in recipes]
        ).train(epochs)

    def flat(end):
        return np.concatenate([one.ravel() for one in end.state.parameters.values()])

    sparse = recipe(0, sparse=True)
    alone = flat(*ends(sparse))
    assert_close(flat(ends(recipe(1, sparse=True), sparse)[1]), alone, 1e-9)
    assert_close(flat(*ends(sparse, start=ends(sparse, epochs=1)[0])), alone, 1e-9)
    assert 0 < abs(flat(*ends(recipe(0))) - alone).max() < 0.05


LARGE = """
import re, torch, snrbench
from benchmarks.loss import Vae
snrbench.loss(Vae(), (torch.rand(50, 784) < 0.13).float(), K=5000).backward()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_step_at_K_5000_stays_under_a_gigabyte():
    kilobytes = subprocess.check_output([sys.executable, "-c", LARGE], cwd=ROOT)
    assert 1024 * int(kilobytes) < 1e9


def test_a_sparse_pyro_loss_decodes_few_samples_with_a_graph_and_keeps_its_gradient():
    import pyro
    from pyro.distributions import Normal

    pyro.clear_param_store()
    x, decoded = torch.linspace(-2, 2, 40)[:, None].expand(-1, 6), []

    def model(x):
        with pyro.plate("rows", len(x)):
            z = pyro.sample("z", Normal(torch.zeros(6), 1).to_event(1))
            mean = z + pyro.param("shift", torch.ones(6))
            decoded.append(z.numel() * torch.is_grad_enabled())
            pyro.sample("x", Normal(mean, 0.3).to_event(1), obs=x)

    def guide(x):
        with pyro.plate("rows", len(x)):
            pyro.sample("z", Normal(x * pyro.param("slope", torch.zeros(6)), 1).to_event(1))

    def gradient(loss):
        torch.manual_seed(0)
        value = loss.differentiable_loss(model, guide, x)
        return torch.cat(torch.autograd.grad(value, [pyro.param("shift"), pyro.param("slope")]))

    plain = gradient(snrbench.PyroLoss("iwae", K=128))
    gradient(loss := snrbench.PyroLoss("iwae", K=128, sparse=True))
    decoded.clear()
    assert 0 < (gradient(loss) - plain).norm() < 0.02 * plain.norm()
    assert 0 < sum(decoded) < x.numel() * 128 / 4
    pyro.clear_param_store()
