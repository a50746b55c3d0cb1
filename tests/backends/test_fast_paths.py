"""Each short cut against the long way round, and the work that must not be done twice."""

from dataclasses import replace
from functools import partial

import numpy as np
import own_models
import pytest
import torch
from helpers import (
    ALL,
    DISCRETE,
    EVERY_MODEL,
    MODELS,
    ROOT,
    Checkpoint,
    Noise,
    Recipe,
    Replicates,
    Vae,
    as_users,
    assert_close,
    data_for,
    gradients,
    lone_trainer,
    own_estimator,
    own_problem,
    parsed,
    problem_for,
    shared_noise,
    slow_but,
    train,
)
from hypothesis import given
from hypothesis import strategies as st

import snrbench
from snrbench.backends import load_backend
from snrbench.backends.protocol import CHUNK
from snrbench.backends.torch.gradients import linear
from snrbench.backends.torch.gradients.paths import FAST_PATHS
from snrbench.measurement import twins
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.check_estimator import estimator_checks
from snrbench.pipeline.kinds.measure_snr import snr_jobs
from snrbench.pipeline.running.run import run_job
from snrbench.store.files import read_dataset


@pytest.mark.parametrize(
    "model", [m for m in EVERY_MODEL.values() if m.family in FAST_PATHS], ids=repr
)
def test_pytorchs_fast_paths_give_the_general_paths_gradients(torch64, monkeypatch, model):
    problem = problem_for(model)
    estimators = list(dict.fromkeys([*parsed(ALL), *(one.twin for one in parsed(ALL))]))
    fast = gradients(torch64, problem, estimators, 2, 3)
    monkeypatch.delitem(FAST_PATHS, model.family)
    for estimator, general in gradients(torch64, problem, estimators, 2, 3).items():
        assert_close(fast[estimator], general)


@pytest.mark.parametrize("name", slow_but(EVERY_MODEL | DISCRETE, "vae"))
def test_tensorflows_fast_path_gives_the_general_paths_gradients(tfp64, eager, name):
    model = (EVERY_MODEL | DISCRETE)[name]
    # Between them, these use each of the three kinds of log weight, and two rows of a.
    problem, labels = (
        problem_for(model),
        ["vimco", "rws"] if model.discrete else ["piwae", "dreg", "rws"],
    )
    general = gradients(tfp64, as_users(tfp64, problem), labels, 2, 3, 2)
    for label, fast in gradients(tfp64, problem, labels, 2, 3, 2).items():
        assert_close(fast, general[label])


@given(st.lists(st.integers(1, 4), min_size=5, max_size=5), st.booleans(), st.booleans())
def test_the_kept_entries_are_those_of_the_whole_product(sizes, fresh, whole):
    (r, E, n, outputs, width), random = sizes, np.random.default_rng(sizes)
    a, delta, inputs = (
        torch.tensor(random.normal(size=shape))
        for shape in [(r, E, n), (r, n, outputs), (r, n, width)]
    )
    inputs = inputs if fresh else inputs[:1].expand(r, -1, -1)
    index = torch.tensor(np.unique(random.integers(outputs * width, size=3)))
    expected = torch.einsum("ren,rno,rni->reoi", a, delta, inputs).flatten(2)[..., index]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(linear, "PRODUCT_ADVANTAGE", 10**6 * whole)
        points = linear.per_estimator(inputs if fresh else inputs[0])
        assert_close(linear.over_points(a[..., None] * delta[:, None], points, index), expected)
        assert_close(linear.over_samples(a, delta, inputs, index), expected)


@pytest.mark.parametrize("logit", [-80, -88, -200])
def test_a_pixel_that_the_model_rules_out_keeps_its_log_weight(torch32, torch64, logit):
    problem = problem_for(Vae(6, 2, (5,)))
    problem.parameters["decoder.logits.bias"][0], found = logit, []
    for backend in (torch32, torch64):
        scorer = backend.scorer(problem.model)
        scorer.load(problem.parameters)
        eps = Noise(backend, 0, shared=True).read(0, (1, 1, 4, 2))
        found.append(scorer.log_weights(backend.tensor(np.ones((1, 6))), eps))
    assert found[1].max() < logit
    assert_close(*found, 1e-6)


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 2 * CHUNK)), min_size=2, max_size=4))
def test_noise_doesnt_depend_on_what_was_read_before(reads):
    backend = load_backend("torch", "cpu", "float32")
    noise, start = Noise(backend, 5), CHUNK
    for jump, size in reads:
        start += jump
        assert torch.equal(noise.read(start, (size,)), Noise(backend, 5).read(start, (size,)))
        start += size


@pytest.mark.slow
def test_tensorflow_does_not_retrace(tfp64, monkeypatch):
    from snrbench.backends.tfp.models.built_in import Gaussian

    infer, traces = Gaussian.q, []
    monkeypatch.setattr(Gaussian, "q", lambda *given: traces.append(1) or infer(*given))
    problem, data = problem_for(MODELS["gaussian"]), data_for(MODELS["gaussian"])
    replicates = Replicates(problem, Noise(tfp64, 0), parsed(["iwae"]), 1, 2)
    assert [len(next(replicates.blocks(0, R)).gradients) for R in (3, 1, 2)] == [3, 1, 2]
    assert len(traces) == 1
    # The rate changes with the epoch, and the last batch is short.
    recipe, start = Recipe("iwae", 1, 2, 0.1, "burda", 2, 0), Checkpoint.start(problem.parameters)
    run = partial(train, tfp64, problem.model, replace(data, test=data.test[:0]), recipe)
    monkeypatch.setattr("snrbench.backends.tfp.gradients.trainer.FIXED_FROM_STEP", 6)
    early = run(start, 2)
    assert len(traces) == 2
    # A long run also traces a graph for each size of batch, resumed or not.
    ends = run(start, 4), run(early, 4)
    assert len(traces) == 2 + 3 + 2
    np.testing.assert_equal(*(end.state.parameters for end in ends))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "label"), [("vae", "jvi"), ("deep", "piwae"), ("gmm", "ovis"), ("sbn", "vimco")]
)
def test_a_long_runs_xla_step_is_that_of_pytorch(torch64, tfp64, name, label):
    from snrbench.backends.tfp.gradients.trainer import FIXED_FROM_STEP

    problem, found = problem_for((EVERY_MODEL | DISCRETE)[name]), []
    state = replace(Checkpoint.start(problem.parameters).state, step=FIXED_FROM_STEP)
    shape = (1, len(problem.x), 6, problem.model.noise_units)
    for backend in (tfp64, torch64):
        trainer = lone_trainer(backend, problem.model, state, label, 2, 3)
        x, eps = backend.tensor(problem.x), shared_noise(backend).read(0, shape)
        bounds = [float(trainer.step([x], [eps], [0.01])[0][0]) for _ in range(2)]
        (end,) = trainer.states()
        found.append((np.array(bounds), *map(problem.flatten, (end.first_moment, end.parameters))))
    for actual, expected in zip(*found, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(("antithetic", "passes"), [(False, 1), (True, 2)])
def test_a_surrogates_step_reuses_its_log_weights(torch64, antithetic, passes):
    class Counting(own_models.Linear):
        def log_joint(self, x, z):
            calls.append(1)
            return super().log_joint(x, z)

    @snrbench.estimator(surrogate=True)
    def objective(draw):
        return draw.log_weights(-draw.noise if antithetic else None).total.logsumexp(-1)

    calls = []
    problem = own_problem(torch64, Counting)
    calls.clear()
    state, x = Checkpoint.start(problem.parameters).state, torch64.tensor(problem.x)
    eps = Noise(torch64, 0).read(0, (1, len(x), 6, 3))
    own, built_in = (
        lone_trainer(torch64, problem.model, state, one, 2, 3).step([x], [eps], [0.1])[0]
        for one in (own_estimator(objective), *parsed(["iwae"]))
    )
    assert len(calls) == passes + 1
    assert_close(own, built_in)


def test_a_cell_takes_its_twins_verdict_from_the_check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text("import torch\n\ndef even(log_w):\n    return 1, 1, -1\n")
    snr = {"estimators": ["mine.py:even"], "K": [1], "replicates": 20}
    experiment = {"model": {"name": "gaussian", "dim": 2, "points": 1}, "snr": snr}
    study = load_study({"backends": "torch", "device": "cpu", "experiments": {"e": experiment}})
    (job,) = snr_jobs(Grid(study.config))
    tests = []
    monkeypatch.setattr(twins, "_test_twin", lambda *_: tests.append(1) or "planted")
    run_job("prepare_data", job.setup.data.to_json())
    run_job("check_estimator", estimator_checks(job.setup, job.estimators, job.code)[0].to_json())
    run_job("measure_reference", job.reference.to_json())
    run_job("measure_snr", job.to_json())
    assert read_dataset(job.output).twin_reason.item() == "planted"
    assert len(tests) == 1


@pytest.mark.parametrize("name", ["Gaussian, 1 point, K = 10", "Burda's VAE, K = 8"])
def test_the_benchmarks_contenders_agree(monkeypatch, name):
    """So the fast paths are also held to plain autograd, on a network of the paper's size."""
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import race, snr

    results = {title: way("cpu", snr.CASES[name]).result for title, way in snr.WAYS.items()}
    race.check_equal(results)
    results["loop"][0, -1] *= 1.01
    with pytest.raises(AssertionError, match="differ"):
        race.check_equal(results)
