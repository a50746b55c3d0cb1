"""A user's own model: the general path, and the check that names its mistakes."""

from dataclasses import replace

import numpy as np
import own_models
import pytest
import torch
from helpers import (
    ALL,
    IWAE,
    MODELS,
    ROOT,
    SCORED,
    Checkpoint,
    Data,
    Evaluator,
    Problem,
    Recipe,
    Replicates,
    as_model,
    assert_close,
    assert_same_in_blocks,
    cell_of,
    check_mistakes,
    checkpoint_dataset,
    compare,
    construct,
    data_for,
    gradients,
    kept_coordinates,
    own_problem,
    parsed,
    probe,
    shared_noise,
    slow_in_tfp,
    to_checkpoint,
    train,
)
from torch import nn
from torch.distributions import Bernoulli, Normal

from snrbench import UserError
from snrbench.backends import load_backend
from snrbench.backends.protocol import WEIGHT_SUMMARIES
from snrbench.plugins.code import Named, load_code, locate_code

PIXELS = data_for(MODELS["vae"]).test


@slow_in_tfp
def test_the_general_path_gives_the_built_in_models_gradients(backend, eager):
    own = own_problem(backend, "Linear")
    expected = gradients(backend, replace(own, model=MODELS["gaussian"]), ALL, 2, 3, 2)
    for label, values in gradients(backend, own, ALL, 2, 3, 2).items():
        assert_close(values, expected[label])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "labels"), [("Layered", ["iwae", "dreg"]), ("Switched", SCORED[2:4])]
)
def test_tuples_of_latents_pass_the_cross_check(torch64, tfp64, name, labels):
    data, probes, means = data_for(MODELS["gaussian"]), [], []
    for backend in (torch64, tfp64):
        problem = own_problem(backend, name)
        assert problem.model.discrete == (name == "Switched")
        probes.append(probe(backend, problem.model, data, parsed(labels), 0))
        with backend.uncompiled():
            scorer = backend.scorer(problem.model)
            scorer.load(problem.parameters)
            eps = shared_noise(backend).read(0, (1, 4, 2, problem.model.noise_units))
            means.append(scorer.posterior_means(backend.tensor(problem.x), eps)[..., :3])
    assert (compare(*probes, None, "float64").verdict.drop_sel(check="moments") == "agree").all()
    assert_close(*means)


@pytest.mark.parametrize("name", ["Layered", "Rates"])
def test_dreg_is_unbiased_whatever_the_distribution(torch64, name):
    problem, R = own_problem(torch64, name, points=500), 60
    found = gradients(torch64, problem, ["iwae", "dreg", "stl"], 2, 3, R)
    for label, biased in {"dreg": False, "stl": True}.items():
        gap = (found[label] - found["iwae"])[:, problem.roles == "phi"]
        assert (abs(gap.mean(0)) > 4.5 * gap.std(0) / R**0.5).any() == biased


@slow_in_tfp
def test_a_distribution_that_draws_its_own_samples_is_seeded_by_the_noise(backend):
    problem, state = own_problem(backend, "Rates"), torch.get_rng_state()
    whole = gradients(backend, problem, ["iwae"], 1, 3, 4)["iwae"]
    assert len(np.unique(whole[:, 0])) == 4
    with backend.uncompiled():
        assert_close(gradients(backend, problem, ["dreg", "iwae"], 1, 3, 2)["iwae"], whole[:2])
    assert torch.equal(state, torch.get_rng_state())

    rate = 1 + np.exp(problem.parameters["mu"]) * problem.x**2
    scores = Evaluator(backend, problem.model, 0).score(problem.parameters, problem.x, 20_000)
    error = np.sqrt(1 / scores.ess - 1 / 20_000)
    assert (abs(scores.log_likelihood - np.log(2 / rate**3).sum(1)) < 4 * error).all()


@slow_in_tfp
@pytest.mark.parametrize("name", ["Layered", "Walled"])
def test_the_memory_budget_changes_only_rounding(backend, eager, name):
    problem, labels = own_problem(backend, name, points=3), ["piwae", "dreg", "ovis"]
    (block,) = Replicates(problem, shared_noise(backend), [IWAE], 2, 3).blocks(0, 2)
    assert block.weights[:, WEIGHT_SUMMARIES.index("dead")].any() == (name == "Walled")
    assert_same_in_blocks(backend, problem, labels, 2, 3, samples=4)  # which cuts a group


def checked(backend, factory, x=PIXELS, weights=None, seed=0, **args):
    module = construct(backend, factory, args, weights, Data(x, x, False), seed)
    check_mistakes(module)
    model = as_model(module)
    return Problem(model, module.parameters(), x, kept_coordinates(model, 0))


def conv_vae():
    named = Named(str(ROOT / "examples/conv_vae.py"), "ConvVae")
    return load_code(named, locate_code(named))


def test_convolutions_against_a_plain_backward_pass(torch64):
    x, (M, K, R) = np.random.default_rng(0).random((3, 16)).round(), (2, 3, 2)
    problem = checked(torch64, conv_vae(), x, latent=2, channels=3)
    model = conv_vae()(16, 2, 3).double()
    model.load_state_dict({k: torch.tensor(v) for k, v in problem.parameters.items()})
    noise = shared_noise(torch64).read(0, (R, 3 * M * K, 2))
    rows = torch.tensor(x).repeat_interleave(M * K, 0)
    for eps, actual in zip(
        noise, gradients(torch64, problem, ["iwae"], M, K, R)["iwae"], strict=True
    ):
        q = model.q(rows)
        z = q.loc + q.scale * eps
        log_w = model.log_joint(rows, z) - q.log_prob(z).sum(1)
        slopes = torch.autograd.grad(log_w.view(3, M, K).logsumexp(-1).mean(), model.parameters())
        assert_close(actual, torch.cat([slope.flatten() for slope in slopes]).numpy())


@pytest.mark.slow
def test_keras_layers_are_measured_and_trained():
    from own_models_tfp import Convolutional

    backend = load_backend("tfp", "cpu", "float32")
    problem = checked(backend, Convolutional)
    assert problem.model.shapes["encoder.1.kernel"] == (2, 2, 1, 2)
    assert set(problem.names[problem.roles == "theta"]) == {"decoder.kernel", "decoder.bias"}
    batched = gradients(backend, problem, ["dreg"], 2, 3)["dreg"]
    with backend.uncompiled():
        assert_close(batched, gradients(backend, problem, ["dreg"], 2, 3)["dreg"], 1e-5)
    data = replace(data_for(MODELS["vae"]), train=PIXELS, binarize=False)
    recipe = Recipe("iwae", 1, 4, 0.05, "constant", 5, 0)
    end = train(backend, problem.model, data, recipe, Checkpoint.start(problem.parameters), 30)
    assert end.iwae_64_curve[-1] > end.iwae_64_curve[0] + 0.3
    stored = to_checkpoint(checkpoint_dataset(end))
    np.testing.assert_equal(stored.state.parameters, end.state.parameters)
    assert checked(backend, Convolutional, dropout=True).model.traits.random_p


def test_a_jump_beyond_the_checks_samples_takes_the_twin_away(torch32):
    class Stepped(own_models.Linear):
        def log_joint(self, x, z):
            return super().log_joint(x, z) + 3 * (z > 1.5).sum(1)

    for factory, refused in {own_models.Linear: False, Stepped: True}.items():
        cell = cell_of(torch32, checked(torch32, factory, np.zeros((2, 3))), ["vimco"], 1, 4, 2000)
        assert ("another mean" in cell.twin_reason.item()) == refused


class Sound(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        self.encoder = nn.Linear(6, 2)
        self.decoder = nn.Sequential(nn.Linear(2, 4), middle or nn.Tanh(), nn.Linear(4, 6))

    def q(self, x):
        return Normal(self.encoder(x), 1)

    def pixels(self, x, z):
        return Bernoulli(logits=self.decoder(z)).log_prob(x)

    def log_joint(self, x, z):
        return self.pixels(x, z).sum(1) - z.square().sum(1) / 2

    def theta(self):
        return self.decoder.parameters()

    def phi(self):
        return self.encoder


def variant(**methods):
    return type("Variant", (Sound,), methods)


MISTAKES = {
    r"log_joint returns \[7, 6\], not \[7\]": variant(log_joint=Sound.pixels),
    "summed or averaged over the batch": variant(log_joint=lambda s, x, z: s.pixels(x, z).sum()),
    "log_joint couples the samples": variant(
        log_joint=lambda s, x, z: s.pixels(x, z).sum(1) - z.square().sum()
    ),
    r"q has the batch shape \[2\]": variant(q=lambda s, x: Normal(s.encoder(x).mean(0), 1)),
    "q must return a torch.distributions object": variant(q=lambda s, x: (s.encoder(x), 1)),
    "in neither role: decoder.2.bias, decoder.2.weight": variant(theta=lambda s: s.decoder[0]),
    "q depends on encoder.bias, encoder.weight, of theta": variant(
        theta=Sound.phi, phi=Sound.theta
    ),
    "log_joint couples the samples, as a term": variant(
        log_joint=lambda s, x, z: s.pixels(x, torch.dropout(z, 0.1, True)).sum(1) - z.square().sum()
    ),
    "no method log_joint": variant(log_joint=None),
    "NaN or infinite": variant(q=lambda s, x: Normal(s.encoder(x), -1)),
    "outside its domain": variant(log_joint=lambda s, x, z: s.pixels(x / 2, z).sum(1)),
    r"q failed at test_own_model.py, line \d+: RuntimeError": variant(q=lambda s, x: s.decoder(x)),
    "for 1 rows of x": variant(q=lambda s, x: Normal(s.encoder(x).squeeze(), 1)),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_usual_mistake_is_named(torch32, message):
    with pytest.raises(UserError, match=message):
        checked(torch32, MISTAKES[message])


def test_dropout_and_batch_norm_pass_in_evaluation_mode(torch32):
    problem = checked(torch32, lambda: Sound(nn.Sequential(nn.BatchNorm1d(4), nn.Dropout())).eval())
    assert np.isfinite(cell_of(torch32, problem, ["dreg"], 1, 2, 20).grad_std).all()


def test_weights_from_elsewhere_load_and_a_pickled_object_doesnt(torch32, tmp_path):
    from safetensors.torch import save_file

    trained = Sound()
    save_file(trained.state_dict(), tmp_path / "w.safetensors")
    torch.save(trained.state_dict(), tmp_path / "w.pt")
    expected = {name: value.numpy() for name, value in trained.state_dict().items()}
    for name in ("w.safetensors", "w.pt"):
        np.testing.assert_equal(
            checked(torch32, Sound, weights=tmp_path / name).parameters, expected
        )
    torch.save(nn.Linear(2, 2), tmp_path / "whole.pt")
    with pytest.raises(UserError, match="holds more than tensors"):
        checked(torch32, Sound, weights=tmp_path / "whole.pt")
    with pytest.raises(UserError, match=r"(?s)loading w.pt failed.*Missing key"):
        checked(torch32, lambda: Sound(nn.Linear(4, 4)), weights=tmp_path / "w.pt")


def test_the_start_depends_on_the_seed_alone(torch32):
    first, again, other = (checked(torch32, Sound, seed=seed).parameters for seed in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert not np.allclose(first["encoder.weight"], other["encoder.weight"])


def test_a_run_from_an_installed_module_resumes_to_the_same_result(torch32):
    named, data = Named("own_models", "Rates"), data_for(MODELS["gaussian"])

    def trained(start, epochs):
        problem = checked(torch32, load_code(named, locate_code(named)), data.train)
        start = start or Checkpoint.start(problem.parameters)
        recipe = Recipe("dreg", 2, 3, 0.01, "constant", 2, 0)
        return train(torch32, problem.model, data, recipe, start, epochs)

    whole, resumed = (
        trained(None, 4),
        trained(to_checkpoint(checkpoint_dataset(trained(None, 2))), 4),
    )
    np.testing.assert_equal(resumed.state.parameters, whole.state.parameters)
    assert len(set(whole.train_bound)) == 4
