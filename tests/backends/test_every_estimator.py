"""Every estimator on both backends: agreement, the extremes, and the cells that it declines."""

import math
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from helpers import (
    ALL,
    DISCRETE,
    EVERY_MODEL,
    PAPER,
    ROOT,
    Checkpoint,
    Estimator,
    Evaluator,
    Gmm,
    Moments,
    Recipe,
    Replicates,
    Vae,
    assert_close,
    cell_of,
    compare,
    data_for,
    drawn_problem,
    gradients,
    own_problem,
    parsed,
    probe,
    problem_for,
    shared_noise,
    slow_but,
    theory_of,
    train,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp, softmax

from snrbench.backends import load_backend
from snrbench.report.estimator_table import estimator_table

# With every twin, and the ends of the options, where the formulas change.
EVERY = parsed([*ALL, "ovis", "vr_iwae:alpha=1", "vr_dreg:alpha=1", "vr_dreg:alpha=0"])
EVERY += parsed(["vr_vimco:alpha=0", "vr_vimco:alpha=1"])
EVERY = list(dict.fromkeys([*EVERY, *(one.twin for one in EVERY)]))
NEWER = [label for label in ALL if label not in PAPER]
MODELS = EVERY_MODEL | DISCRETE


def test_every_estimator_and_twin_agrees_across_the_backends(torch64, tfp64, eager):
    problem = problem_for(MODELS["deep"])
    first, second = (gradients(one, problem, EVERY, 3, 5) for one in (torch64, tfp64))
    for estimator in EVERY:
        assert_close(first[estimator], second[estimator], 1e-10)


@pytest.mark.parametrize("name", slow_but(["gaussian", *DISCRETE], "gmm"))
def test_the_newer_estimators_pass_the_cross_check(torch64, tfp64, name):
    model = MODELS[name]
    data, trained = (
        data_for(model),
        {"gmm": ["ovis:gamma=0.3"], "sbn": ["vimco", "nvil"]}.get(name, NEWER),
    )
    probes = [probe(one, model, data, parsed(NEWER), 0, trained) for one in (torch64, tfp64)]
    result = compare(*probes, None, "float64")
    assert result.sizes["estimator"] == (8 if model.discrete else 14)
    assert (result.verdict.sel(check=["gradient", "twin"]) == "agree").all()
    expected = xr.where(result.estimator.isin(trained), "agree", "")
    assert (result.verdict.sel(check="training") == expected).all()


@given(arrays(np.float64, st.integers(2, 7), elements=st.floats(-8, 8)))
def test_the_leave_one_out_coefficients_follow_their_definitions(log_w):
    import torch

    from snrbench.backends.torch.estimators.built_in import COEFFICIENTS

    K, v = len(log_w), softmax(log_w)
    others = [np.delete(log_w, k) for k in range(K)]
    swapped = [logsumexp([*rest, rest.mean()]) for rest in others]
    left_out = np.mean([np.insert(softmax(rest), k, 0) for k, rest in enumerate(others)], 0)
    found = {name: COEFFICIENTS[name](torch.tensor(log_w)) for name in ("vimco", "jvi")}
    np.testing.assert_allclose(found["vimco"].s, logsumexp(log_w) - swapped - v, atol=1e-12)
    np.testing.assert_allclose(found["jvi"].a, K * v - (K - 1) * left_out, atol=1e-12)


def far_point():
    """log p(x) is near −10⁴, and q is near the posterior."""
    problem = drawn_problem(3, 1, 0.1)
    problem.parameters.update(A=np.eye(3) / 2)
    return replace(problem, x=problem.x + 115)


def wide_decoder():
    """The same depth from a network's own float32 sum, with weights that collapse."""
    problem = problem_for(Vae(600, 2, (5,), likelihood="gaussian"), 1)
    problem.parameters["decoder.log_scale"][:] = -1.8
    problem.parameters["decoder.loc.bias"] += 1
    return problem


# Each has its K, its replicates, and the error allowed. That is a few times the rounding of a
# float32 log weight, which is near −10⁴ in the deep cases and −2300 in the dominant one.
EXTREMES = {
    "deep": (lambda _: far_point(), 8, 6, 1e-2),
    "deep network": (lambda _: wide_decoder(), 8, 6, 1e-2),
    "dominant": (lambda _: drawn_problem(3, 1, offset=6), 4, 6, 1e-3),
    "dead": (lambda backend: own_problem(backend, "Walled", points=12), 5, 2, 1e-4),
    "many": (lambda _: drawn_problem(3, 1, 0.1), 10_000, 6, 1e-3),
}


@pytest.mark.parametrize("case", slow_but(EXTREMES, "deep"))
def test_float32_is_accurate_at_the_extremes(torch64, eager, case):
    make, K, R, tolerance = EXTREMES[case]

    def drawn(backend):
        (block,) = Replicates(make(backend), shared_noise(backend), EVERY, 1, K).blocks(0, R)
        return block

    torch64.block_bytes = 2**28
    exact, roles = drawn(torch64), make(torch64).roles
    bound, _, largest, dead = exact.weights.T
    assert {
        "deep": bound.max() < -9000,
        "dominant": (1 - largest < 1e-8).any(),
        "dead": 0.2 < dead.mean() < 0.8,
        "many": largest.max() < 0.01,
    }[case.split()[0]]
    for name in ("torch", "tfp"):
        backend = load_backend(name, "cpu", "float32")
        backend.block_bytes = 2**28
        single = drawn(backend)
        np.testing.assert_array_equal(single.short, exact.short)
        for e in range(len(EVERY)):
            for role in ("theta", "phi"):
                actual, expected = (one.gradients[:, e, roles == role] for one in (single, exact))
                assert_close(actual, expected, tolerance)


def test_short_groups_are_counted_and_left_out(torch64):
    problem, M, K, R = own_problem(torch64, "Walled", points=1), 2, 2, 400
    labels = ["iwae", "vimco", "vae"]
    eps = shared_noise(torch64).read(0, (R, M, K, 3)).numpy()
    loc = problem.x[0] @ problem.parameters["A"][0] + problem.parameters["b"][0]
    alive = (loc + 0.6**0.5 * eps[..., 0] > 0).sum(-1)

    def drawn(M, R):
        (block,) = Replicates(problem, shared_noise(torch64), parsed(labels), M, K).blocks(0, R)
        return block

    block, alone = drawn(M, R), drawn(1, R * M).gradients.reshape(R, M, 3, -1)
    for e, least in enumerate([1, 2, 2]):
        usable = alive >= least
        np.testing.assert_array_equal(block.short[:, e], (~usable).sum(1))
        assert {0, 1, 2} == set(block.short[:, e])
        some = usable.any(1)
        means = (alone[:, :, e] * usable[..., None]).sum(1)[some] / usable.sum(1)[some, None]
        assert_close(block.gradients[some, e], means)


def test_a_cell_flags_short_groups_and_averages_no_zero_in(torch64):
    problem = own_problem(torch64, "Walled", points=1)
    cell = cell_of(torch64, problem, ["iwae"], 1, 1, 4000).squeeze()
    assert int(cell.short_groups) == round(4000 * float(cell.zero_weights)) > 500
    assert "−∞" in cell.twin_reason.item()
    # The last unit never meets the wall, so its gradient is the plain ELBO's.
    exact = theory_of(replace(problem, model=MODELS["gaussian"])).exact(Estimator("vae"), 1, 1)
    error = exact.std["mu"][2] / math.sqrt(4000 - cell.short_groups)
    assert abs(cell.grad_mean[2] - exact.mean["mu"][2]) < 4 * error
    assert float(cell.grad_std[2]) == pytest.approx(exact.std["mu"][2], rel=0.06)


@given(arrays(bool, (90, 2)))
def test_missing_rows_change_no_moment(missing):
    missing[:4] = False
    values, moments = np.random.default_rng(0).normal(size=(90, 2, 3)), Moments((2, 3))
    moments.add(values[:7], missing[:7])
    moments.add(values[7:], missing[7:])
    for row in range(2):
        kept = values[~missing[:, row], row]
        found = np.array(moments.summary()[:2])[:, row]
        np.testing.assert_allclose(found, [kept.mean(0), kept.std(0, ddof=1)], atol=1e-12)
        np.testing.assert_allclose(np.sum(moments.deviations(row), 1), 0, atol=1e-12)


@pytest.mark.slow
def test_training_counts_its_short_groups_on_both_backends(torch64, tfp64, eager):
    ends = []
    for backend in (torch64, tfp64):
        problem = own_problem(backend, "Walled")
        recipe, data = (
            Recipe("piwae", 3, 2, 0.01, "constant", 4, 0),
            data_for(MODELS["gaussian"], 4),
        )
        start = Checkpoint.start(problem.parameters)
        ends.append(train(backend, problem.model, data, recipe, start, 5, shared_noise=True))
    assert ends[0].short_groups == ends[1].short_groups > 0 == ends[0].diverged_step
    for name, values in ends[0].state.parameters.items():
        assert_close(values, ends[1].state.parameters[name], 1e-9)


def test_a_declined_cell_holds_nan_and_a_reason_and_the_rest_runs(torch32):
    cell = cell_of(torch32, problem_for(Gmm()), ["dreg", "reinforce", "vimco"], 2, 1, 50).squeeze()
    assert [reason[:17] for reason in cell.declined.values] == [
        "it differentiates",
        "",
        "it needs K ≥ 2",
    ]
    assert (cell.snr.isnull().all("coordinate") == (cell.declined != "")).all()
    alone = cell_of(torch32, problem_for(Gmm()), ["dreg"], 2, 1, 50).squeeze()
    assert alone.grad_mean.isnull().all()
    assert alone.bound == cell.bound


def test_a_declined_run_says_why_and_is_no_divergence(torch32):
    model, recipe = MODELS["gaussian"], Recipe("vimco", 4, 1, 0.01, "constant", 4, 0)
    start = Checkpoint.start(problem_for(model).parameters)
    end = train(torch32, model, data_for(model), recipe, start, 3)
    assert (end.declined, end.diverged_step, end.epoch) == ("it needs K ≥ 2", 0, 3)
    assert np.isnan(end.train_bound).all()


def test_the_belief_networks_likelihood_is_the_enumerated_one(backend):
    problem = problem_for(MODELS["sbn"], 3)
    p, states = problem.parameters, np.indices([2] * 5).reshape(5, -1).T

    def bernoulli(values, logits):
        return (values * logits - np.logaddexp(0, logits)).sum(-1)

    lower, top = states[:, :3], states[:, 3:]
    log_joint = bernoulli(top, p["prior.logits"])
    log_joint += bernoulli(lower, top @ p["decoder.1.weight"].T + p["decoder.1.bias"])
    pixels = bernoulli(problem.x[:, None], lower @ p["decoder.0.weight"].T + p["decoder.0.bias"])
    scores = Evaluator(backend, problem.model, 0).score(p, problem.x, 40_000)
    error = np.sqrt(1 / scores.ess - 1 / 40_000)
    assert (abs(scores.log_likelihood - logsumexp(log_joint + pixels, 1)) < 4 * error).all()


def test_the_docs_table_is_the_registrys():
    assert estimator_table() in (ROOT / "docs/estimators.md").read_text(encoding="utf-8")
