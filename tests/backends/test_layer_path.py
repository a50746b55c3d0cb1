"""The layer path, against the general one."""

import numpy as np
import pytest
import torch
from helpers import (
    ALL,
    DISCRETE,
    SCORED,
    Data,
    Noise,
    Replicates,
    as_model,
    assert_close,
    batch_data,
    inspect_model,
    own_problem,
    parsed,
    problem_for,
)
from torch import nn
from torch.distributions import Normal
from torch.nn import functional

from snrbench.backends.torch.gradients import layer_path, layers
from snrbench.measurement import problem as problems


class Net(nn.Module):
    def __init__(self, encoder=(), decoder=()):
        super().__init__()
        self.encoder = nn.Sequential(*encoder, nn.Flatten(), nn.LazyLinear(4))
        self.decoder = nn.Sequential(nn.Linear(2, 16), *decoder, nn.Flatten(), nn.LazyLinear(16))
        self.encoder(torch.zeros(1, 16)), self.decoder(torch.zeros(1, 2))

    def q(self, x):
        loc, log_scale = self.encoder(x).chunk(2, -1)
        return Normal(loc, log_scale.tanh().exp())

    def log_joint(self, x, z):
        return -(z.square().sum(1) + (x - self.decoder(z)).square().sum(1)) / 2


def convolutional():
    encoder = nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 4, 3, padding="same"), nn.ReLU(True)
    encoder += (
        nn.Conv2d(4, 2, 2, 2, 1, groups=2, bias=False),
        nn.Flatten(2),
        nn.Conv1d(2, 3, 2, dilation=2),
    )
    return Net(encoder, [nn.Unflatten(1, (4, 2, 2)), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)])


def sequential():
    each_step = (nn.Unflatten(1, (4, 4)), nn.Linear(4, 5), nn.ReLU(True))
    return Net(each_step, [nn.Unflatten(1, (2, 8)), twice := nn.Linear(8, 8), nn.Tanh(), twice])


class Embedded(Net):
    """One table serves both densities."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 3, padding_idx=0)

    def shifted(self, x):
        return x + self.table((x > 0).long() + 2 * (x > 1)).sum(-1)

    def q(self, x):
        return super().q(self.shifted(x))

    def log_joint(self, x, z):
        return super().log_joint(self.shifted(x), z)


class TwoLevels(Net):
    def __init__(self):
        super().__init__()
        self.top = nn.Linear(2, 2)

    def q(self, x):
        return super().q(x), lambda z: Normal(self.top(z), 1.0)

    def log_joint(self, x, z):
        return super().log_joint(x, z[0]) - (z[1] - z[0]).square().sum(1)


class Outside(Net):
    """Has a layer that isn't known, and a weight that is also used outside its layer."""

    def __init__(self):
        super().__init__(decoder=[nn.LayerNorm(16)])

    def log_joint(self, x, z):
        return super().log_joint(x, z) + (z @ self.decoder[0].weight.T).sin().sum(1)


class Reordered(Net):
    """One layer sees the rows in another order, which only the check can tell."""

    def log_joint(self, x, z):
        mean = self.decoder[1:](functional.linear(z.flip(0), *self.decoder[0].parameters()).flip(0))
        return -(z.square().sum(1) + (x - mean).square().sum(1)) / 2


def problem_of(backend, make):
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(9, 16))
    model = as_model(inspect_model(backend, make(), batch_data(x)))
    return problems.Problem.on(model, model.initial(x, 0), Data(x, x, False), 4, 0)


def draw(backend, problem, labels):
    """The gradients on the fixed batch and on fresh ones, and the parameters that were caught."""
    fixed = Replicates(problem, Noise(backend, 0), parsed(labels), 2, 3)
    each = [fixed, *([fixed.fresh(Noise(backend, 1))] if problem.fresh else [])]
    found = np.concatenate([block.gradients for one in each for block in one.blocks(0, 3)])
    return found, fixed._samplers[0]._layers.names


def caught(backend, problem, labels, monkeypatch):
    found, names = draw(backend, problem, labels)
    monkeypatch.setattr(layer_path.LayerPath, "_agreeing", lambda *_: set())
    expected, _ = draw(backend, problem, labels)
    for e in range(len(labels)):
        assert_close(found[:, e], expected[:, e], 1e-10)
    return names


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(problems, "KEPT_PER_TENSOR", 12)
    monkeypatch.setattr(layer_path, "_WORTH_A_PASS", 0)


@pytest.mark.parametrize("make", [Net, convolutional, sequential, Embedded, TwoLevels])
def test_known_layers_give_the_general_paths_gradients(torch64, monkeypatch, make):
    problem, labels = problem_of(torch64, make), ALL if make is Net else ["dreg", "piwae", "rws"]
    assert caught(torch64, problem, labels, monkeypatch) == set(problem.model.shapes)


@pytest.mark.parametrize(
    ("make", "left"),
    [
        (Outside, {"decoder.0.weight", "decoder.1.weight", "decoder.1.bias"}),
        (Reordered, {"decoder.0.weight", "decoder.0.bias"}),
    ],
)
def test_any_other_tensor_takes_the_general_path_alone(torch64, monkeypatch, make, left):
    problem = problem_of(torch64, make)
    assert (
        set(problem.model.shapes) - caught(torch64, problem, ["iwae", "vae"], monkeypatch) == left
    )


def test_the_check_finds_a_planted_fault(torch64, monkeypatch):
    rule = layers._linear_weight
    monkeypatch.setattr(layers, "_linear_weight", lambda *given: rule(*given).flip(0))
    assert not [
        one
        for one in caught(torch64, problem_of(torch64, Net), ["iwae"], monkeypatch)
        if "weight" in one
    ]


def test_a_use_outside_the_layer_that_the_check_did_not_meet_is_found(torch64, monkeypatch):
    class Sometimes(Net):
        def log_joint(self, x, z):
            return super().log_joint(x, z) + (self.decoder[0].bias.sum() if later else 0)

    later, agreeing = [], layer_path.LayerPath._agreeing
    problem = problem_of(torch64, Sometimes)
    monkeypatch.setattr(
        layer_path.LayerPath, "_agreeing", lambda *given: (agreeing(*given), later.append(1))[0]
    )
    assert "decoder.0.bias" in caught(torch64, problem, ["iwae"], monkeypatch)


def test_a_model_that_draws_its_own_samples_keeps_its_numbers(torch64, monkeypatch):
    assert not caught(torch64, own_problem(torch64, "Rates"), ["iwae"], monkeypatch)


def test_a_padding_row_has_no_gradient_on_the_general_path(torch64, monkeypatch):
    monkeypatch.setattr(layer_path.LayerPath, "_agreeing", lambda *_: set())
    problem = problem_of(torch64, Embedded)
    table = draw(torch64, problem, ["iwae"])[0][..., problem.parts["table.weight"]]
    assert table.any() and not table[..., problem.kept["table.weight"] < 3].any()


def test_a_belief_network(torch64, monkeypatch):
    assert "decoder.0.weight" in caught(torch64, problem_for(DISCRETE["sbn"]), SCORED, monkeypatch)
