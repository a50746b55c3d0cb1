"""The GPU's code on the pretend device, against the same work on the CPU."""

from dataclasses import replace
from functools import partial

import losses
import numpy as np
import own_models
import pytest
import torch
from helpers import (
    ALL,
    DISCRETE,
    EVERY_MODEL,
    MODELS,
    SCORED,
    Checkpoint,
    Data,
    Evaluator,
    Noise,
    Recipe,
    assert_close,
    batch_data,
    borrowed,
    cell_of,
    checkpoint_dataset,
    data_for,
    gradients,
    lone_trainer,
    own_estimator,
    own_problem,
    parsed,
    problem_for,
    slow,
    slow_but,
    to_checkpoint,
    train,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from pretend import DEVICE, pretend_gpu
from torch import nn
from torch.distributions import Gamma, Normal

import snrbench
from snrbench import UserError
from snrbench.backends import load_backend
from snrbench.backends.torch.gradients import fast_vae
from snrbench.backends.torch.pcg import uniforms
from snrbench.core.batches import Field, Layout
from snrbench.training.queue import device_batches

BUILT_IN = EVERY_MODEL | DISCRETE


def gpu(dtype="float64"):
    return load_backend("torch", "cuda", dtype)


def problem_of(backend, name):
    return problem_for(BUILT_IN[name]) if name in BUILT_IN else own_problem(backend, name)


def job(backend, name):
    """Measures, trains, resumes and scores."""
    problem = problem_of(backend, name)
    model, data = problem.model, data_for(BUILT_IN.get(name, MODELS["gaussian"]))
    labels = SCORED[1:3] if model.discrete else ["iwae", "piwae", "rws"]
    cell = cell_of(backend, problem, ALL if name == "gaussian" else labels, 2, 3, 4)
    recipe, start = (
        Recipe(labels[1], 2, 3, 0.01, "burda", 3, 0),
        Checkpoint.start(problem.parameters),
    )
    stored = checkpoint_dataset(train(backend, model, data, recipe, start, 1))
    end = train(backend, model, data, recipe, to_checkpoint(stored), 2).state.parameters
    evaluator = Evaluator(backend, model, 0)
    scores = evaluator.score(end, data.test, 64).log_likelihood
    return cell.grad_mean.values, *end.values(), scores, evaluator.posterior_means(end, data.test)


@pytest.mark.parametrize(
    "name", slow_but([*BUILT_IN, "Layered", "Walled", "Switched"], "vae", "Walled")
)
def test_a_job_gives_the_cpus_results(torch64, short_fit, name):
    with pretend_gpu() as waits:
        found = job(gpu(), name)
    assert waits
    for values, expected in zip(found, job(torch64, name), strict=True):
        assert_close(values, expected, 1e-9)


def waits_in_a_step(waits, backend, model, parameters, x, estimator):
    trainer = lone_trainer(backend, model, Checkpoint.start(parameters).state, estimator, 2, 3)
    x = backend.tensor(x)
    # One that regroups sends its table of partitions to the device once, in its first step.
    for step in range(2 + (first := parsed([estimator])[0].record.regroups)):
        if step == first:
            waits.clear()
        eps = Noise(backend, step).read(0, (1, len(x), 6, model.noise_units))
        trainer.step([x], [eps], [0.01], step)
    return list(waits)


def squared(log_w):
    return log_w.softmax(-1), log_w.softmax(-1) ** 2, 0


@snrbench.estimator(surrogate=True)
def mirrored(draw):
    return draw.log_weights(-draw.noise).total.logsumexp(-1)


@pytest.mark.parametrize(
    "name", [*BUILT_IN, *slow_but(["Layered", "Walled", "Switched", "Rates"], "Rates")]
)
def test_a_training_step_never_waits(name):
    every = [*ALL, own_estimator(squared), own_estimator(mirrored)]
    with pretend_gpu() as waits:
        model, parameters, x, *_ = vars(problem_of(backend := gpu(), name)).values()
        for one in parsed(every if name == "gaussian" else SCORED[3:4]):
            assert not waits_in_a_step(waits, backend, model, parameters, x, one), one.label


class Careless(losses.Vae):
    """Is written for a CPU, and has dropout, batch statistics and a recurrent layer."""

    def __init__(self):
        super().__init__()
        self.encoder.insert(1, nn.BatchNorm1d(8))
        self.decoder.insert(1, nn.Dropout(0.2))
        self.reader, self.prior = nn.LSTM(6, 6), Normal(torch.zeros(2), torch.ones(2))

    def q(self, x):
        return super().q(self.reader(x[None])[0][0] + torch.zeros(6))

    def log_joint(self, x, z):
        return self.prior.log_prob(z).sum(-1) + self.log_likelihood(x, z)


@pytest.mark.slow
def test_a_model_that_was_written_for_a_cpu_runs_and_repeats():
    model, x = losses.small(kind=Careless)
    data, (dreg,) = batch_data(x), parsed(["dreg"])
    recipe = Recipe("dreg", 1, 2, 0.01, "constant", 5, 0)
    with pretend_gpu() as waits, borrowed(backend := gpu("float32"), model, data) as (_, own):
        assert not waits_in_a_step(waits, backend, own, own.start(0), data.train, dreg)
        run = partial(train, backend, own, data, recipe)
        start = Checkpoint.start(own.start(0))
        np.testing.assert_equal(vars(run(run(start, 1), 2).state), vars(run(start, 2).state))


def test_the_loop_waits_as_often_however_long_an_epoch_is():
    model, counts = MODELS["vae"], []
    with pretend_gpu() as waits:
        for points in (4, 20):
            data, backend = replace(data_for(model, points), test=np.zeros((0, 6))), gpu()
            start = Checkpoint.start(model.initial(data.train, 0))
            waits.clear()
            train(backend, model, data, Recipe("iwae", 1, 2, 0.01, "burda", 2, 0), start, 1)
            counts.append(len(waits))
    assert counts[0] == counts[1]


class Placed(losses.Vae):
    """Copies no number to the device, so any wait is ours."""

    def log_joint(self, x, z):
        return self.log_likelihood(x, z) - z.square().sum(-1) / 2


class Drawing(Placed):
    def q(self, x):
        return Gamma(*nn.functional.dropout(self.encoder(x), 0.1).exp().chunk(2, -1))


@pytest.mark.parametrize("kind", [Placed, slow(Drawing)])
def test_loss_waits_only_in_its_first_call(kind):
    with pretend_gpu() as waits:
        model, x = (one.to(DEVICE) for one in losses.small(kind=kind))
        for estimator in ("iwae", "dreg", "piwae", squared):
            snrbench.loss(model, x, estimator, 2, 3)
            waits.clear()
            snrbench.loss(model, x, estimator, 2, 3).backward()
            assert not waits
        assert all(one.grad.cpu().abs().sum() > 0 for one in model.parameters())


@pytest.mark.slow
def test_the_audit_and_the_monitor_run_where_the_model_is():
    def stl(model, x):
        q = model.q(x)
        z, held = q.rsample((8,)), Normal(q.loc.detach(), q.scale.detach())
        return -losses.bound(model.log_joint(x, z) - held.log_prob(z).sum(-1)).mean()

    expected = snrbench.Monitor(*losses.small(kind=Placed)[:1], replicates=20)
    expected = expected.step(losses.small()[1])
    with pretend_gpu():
        model, x = (one.to(DEVICE) for one in losses.small(kind=Placed))
        found = snrbench.audit(model, x, stl, replicates=200)
        assert snrbench.Monitor(model, replicates=20).step(x) == pytest.approx(expected, 1e-3)
    assert found.verdict.sel(part=["theta", "phi"]).values.tolist() == ["unbiased", "biased"]
    assert "pretend" in found.attrs["device"]


@pytest.mark.parametrize(
    ("planted", "message"),
    [
        (lambda z: z + torch.tensor(z.detach().numpy()), "numpy"),
        (lambda z: z + torch.zeros(z.shape, device="cpu"), "on one device"),
    ],
)
def test_it_fails_on_a_planted_fault(monkeypatch, planted, message):
    class Faulty(own_models.Linear):
        def log_joint(self, x, z):
            return super().log_joint(x, planted(z))

    prior = fast_vae._Prior
    monkeypatch.setattr(fast_vae, "_Prior", lambda z: prior(planted(z)))
    with pretend_gpu():
        for name in ("vae", Faulty):
            with pytest.raises((RuntimeError, UserError), match=message):
                gradients(backend := gpu(), problem_of(backend, name), ["iwae"], 1, 2)


@pytest.mark.parametrize(
    "planted",
    [lambda z: z * z.amax().item(), lambda z: z * z[z > 0].sum(), lambda z: z[..., [1, 0]]],
)
def test_it_counts_a_planted_wait(monkeypatch, planted):
    prior, problem = fast_vae._Prior, problem_for(MODELS["vae"])
    monkeypatch.setattr(fast_vae, "_Prior", lambda z: prior(planted(z)))
    with pretend_gpu() as waits:
        given = problem.model, problem.parameters, problem.x, *parsed(["iwae"])
        assert len(waits_in_a_step(waits, gpu(), *given)) == 2


@given(st.integers(0, 2**64), st.integers(1, 70))
def test_the_devices_uniform_numbers_are_numpys(seed, count):
    generator = np.random.default_rng(seed)
    numbers = uniforms(generator, count, torch.device("cpu"))
    np.testing.assert_array_equal([next(numbers) for _ in range(3)], generator.random((3, count)))


@settings(max_examples=8)
@given(st.integers(1, 5), st.integers(0, 70), st.booleans(), st.sampled_from(["f4", "f8"]))
def test_the_devices_batches_are_numpys(size, skip, binarize, dtype):
    points = np.random.default_rng(0).random((140, 4)).astype(dtype)
    points[::7, 1] = np.nan
    layout = Layout((0, 1), (Field("x", (3,), pixels=binarize), Field("y", ())))
    data = Data(points, points[:0], binarize, fields=layout)
    with pretend_gpu():
        resident = (backend := gpu("float32")).resident(data)
        found = [x.cpu() for x in device_batches(backend, data, resident, size, 3, 2, skip)]
    assert resident is not None
    for x, expected in zip(found, data.batches(size, 3, 2, skip), strict=True):
        np.testing.assert_array_equal(x, expected.astype("f4"))
