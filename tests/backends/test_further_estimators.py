"""What is particular to vargrad, the U-statistics, vr_vimco and tvo."""

from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import (
    MODELS,
    Gaussian,
    Gmm,
    Noise,
    Replicates,
    assert_close,
    declined,
    drawn_problem,
    gradients,
    own_problem,
    parsed,
    problem_for,
    theory_of,
)
from hypothesis import given
from hypothesis import strategies as st

import snrbench
from snrbench.backends.torch.estimators import built_in as estimators
from snrbench.core.estimators import Estimator, labelled
from snrbench.core.partitions import PARTITIONS, partitions
from snrbench.plugins.estimators import parse_estimator


def test_where_each_is_another(backend, eager):
    problem = problem_for(MODELS["gaussian"])
    pairs = {"u_iwae": "iwae", "u_dreg": "dreg", "vr_vimco:0": "ovis", "tvo:0": "tvo:1"}
    found = gradients(backend, problem, [*pairs, *pairs.values(), "vr_vimco:0.999999"], 1, 5)
    for first, second in pairs.items():
        assert_close(found[first], found[second])
    limit = gradients(backend, problem, ["vargrad"], 1, 5)["vargrad"]
    assert_close(found["vr_vimco:0.999999"], limit, 1e-5)


def test_vargrad_vanishes_when_q_is_the_posterior(backend, eager):
    problem = problem_for(model := Gaussian(3, variance=0.5, offset=0))
    problem.parameters.update(model.initial(problem.x, 0))
    found, phi = gradients(backend, problem, ["vargrad", "tvo"], 2, 5), problem.roles == "phi"
    assert abs(found["vargrad"][:, phi]).max() < 1e-13 < 0.1 < abs(found["tvo"][:, phi]).max()


def enumerated(problem, objective):
    """The gradient on the mixture of an objective of log p and log q [N, C], by autograd."""
    own = {k: torch.tensor(v, requires_grad=True) for k, v in problem.parameters.items()}
    x = torch.tensor(problem.x)
    log_p = own["logits"].log_softmax(0) - (x[:, None] - own["means"]).square().sum(-1) / 2
    objective(log_p, (x @ own["A"].T + own["b"]).log_softmax(-1)).mean().backward()
    return problem.flatten({name: value.grad.numpy() for name, value in own.items()})


def integrand(log_p, log_q, beta):
    return ((beta * log_p + (1 - beta) * log_q).softmax(-1) * (log_p - log_q)).sum(-1)


def test_the_exact_means_are_the_gradients_of_the_objectives():
    # tests/theory holds both backends to these means.
    problem = problem_for(Gmm(3, offset=0.1), 2)
    theory = theory_of(problem)

    def mean(label, K):
        return problem.flatten(theory.exact(Estimator.parse(label), 1, K).mean)

    elbo = enumerated(problem, lambda p, q: integrand(p, q, 0))
    for label in ("vargrad", "tvo:1", "vr_vimco:1"):
        assert_close(mean(label, 3), elbo)

    def renyi(log_p, log_q):  # at α = 0.3 and K = 2
        tempered = 0.7 * (log_p - log_q)
        bound = torch.logaddexp(tempered[:, None], tempered[..., None]) / 0.7
        return ((log_q[:, None] + log_q[..., None]).exp() * bound).sum((1, 2))

    assert_close(mean("vr_vimco:0.3", 2), enumerated(problem, renyi))
    # Self-normalised weights give tvo a bias, which falls as 1/K.
    tvo = enumerated(problem, lambda p, q: 0.3 * integrand(p, q, 0) + 0.7 * integrand(p, q, 0.3))
    few, many = (np.linalg.norm(mean("tvo", K) - tvo) for K in (50, 500))
    assert many / few == pytest.approx(0.1, rel=0.2)
    assert many < 1e-3 * np.linalg.norm(tvo)


@given(st.integers(1, 9), st.integers(1, 9))
def test_each_partition_has_every_sample_once(M, K):
    found = partitions(M, K).reshape(-1, M * K)
    assert (np.sort(found) == np.arange(M * K)).all()
    assert (found[0] == np.arange(M * K)).all()


def test_the_partitions_remove_their_share_of_the_variance(torch64, monkeypatch):
    problem, M, K, R = drawn_problem(3, 1, offset=0.5), 3, 3, 20_000

    def complete(log_w):
        flat, subsets = log_w.flatten(-2), [*map(list, combinations(range(M * K), K))]
        v, squares = torch.zeros((2, *flat.shape), dtype=flat.dtype)
        for subset in subsets:
            v[..., subset] += (own := flat[..., subset].softmax(-1))
            squares[..., subset] += own**2
        a, p = (M / len(subsets) * values.view_as(log_w) for values in (v, squares))
        return estimators.Coefficients(a, p, 0 * a)

    monkeypatch.setitem(estimators.COEFFICIENTS, "stl", complete)
    drawn = Replicates(problem, Noise(torch64, 0), parsed(["dreg", "u_dreg", "stl"]), M, K)
    values = np.concatenate([one.gradients for one in drawn.blocks(0, R)])
    for role in ("theta", "phi"):
        plain, found, least = values[..., problem.roles == role].var(0).sum(-1)
        assert least < 0.95 * plain
        # The formula is a mean over partitions, and these were drawn once.
        assert (found - least) / (plain - least) == pytest.approx(1 / PARTITIONS, abs=0.02)


@pytest.mark.slow
def test_regrouping_leaves_out_the_groups_that_have_no_weight(torch64, tfp64, eager):
    first, second = (
        gradients(one, own_problem(one, "Walled"), ["u_iwae", "u_dreg"], 4, 2)
        for one in (torch64, tfp64)
    )
    for label, values in first.items():
        assert_close(values, second[label], 1e-10)


def test_too_many_samples_to_regroup_are_declined(torch64):
    model = MODELS["gaussian"]
    assert "at most 262,144" in declined(torch64, model, {}, Estimator("u_iwae"), 1000, 1000)


def test_a_users_estimator_never_gets_a_built_in_label():
    from own_models import Linear

    def vargrad(log_w):
        return 1, 0, 0

    def measured(*estimators):
        return snrbench.measure(
            Linear(), np.ones((2, 3)), estimators, K=[2, 4], replicates=4, reference_K=None
        )

    alone = measured(vargrad)
    assert alone.estimator.values.tolist() == ["own_vargrad"]
    assert alone.K_exponent_theory.isnull().all()
    assert measured(vargrad, "vargrad").estimator.values.tolist() == ["own_vargrad", "vargrad"]
    assert parse_estimator("tvo.py:mine").own and not parse_estimator("tvo:beta=0.2").own
    with pytest.raises(snrbench.UserError, match="beta must be a number"):
        parse_estimator("tvo:mine")
    assert labelled("tvo:steps=5").own  # as an older dataset may have it
