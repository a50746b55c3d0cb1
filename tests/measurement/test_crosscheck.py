"""The backends agree, and the cross-check would notice if they didn't."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from helpers import (
    EVERY_MODEL,
    MODELS,
    PAPER,
    Gaussian,
    Moments,
    cell_of,
    data_for,
    parsed,
    problem_for,
    slow_but,
)

from snrbench.backends import load_backend
from snrbench.measurement.crosscheck.compare import compare, disagreements
from snrbench.measurement.crosscheck.moments import compare_moments
from snrbench.measurement.crosscheck.probe import probe

# The tests share the probes and cells that are cached below, so they share a process.
pytestmark = pytest.mark.xdist_group("crosscheck")

# Each run is compiled anew. The Gaussian model has them all, and on a network, these use each kind
# of log weight.
TRAINED = {"gaussian": PAPER, "vae": ["iwae", "piwae", "dreg"], "deep": ["piwae", "dreg"]}


def run_probe(backend, model):
    return probe(
        load_backend(backend, "cpu", "float64"),
        EVERY_MODEL[model],
        data_for(EVERY_MODEL[model]),
        parsed(PAPER),
        0,
        TRAINED[model],
    )


sound_probe = cache(run_probe)


@cache
def sound_cell(backend, model):
    return run_cell(backend, model)


def run_cell(backend, model):
    loaded = load_backend(backend, "cpu", "float32")
    return cell_of(loaded, problem_for(EVERY_MODEL[model]), PAPER, 2, 8, 4000, seed=0)


def both(first, second):
    return xr.concat([first, second], "backend", data_vars="minimal")


def agreed(result, model):
    """Where the verdict is `agree`, or empty for a run that wasn't trained."""
    left_out = (result.check == "training") & ~result.estimator.isin(TRAINED[model])
    return result.verdict == xr.where(left_out, "", "agree")


@pytest.mark.parametrize("model", slow_but(MODELS, "gaussian"))
def test_the_backends_agree(model):
    snr = both(sound_cell("torch", model), sound_cell("tfp", model))
    result = compare(sound_probe("torch", model), sound_probe("tfp", model), snr, "float32")
    assert result.estimator.values.tolist() == PAPER
    assert 0 < result.gradient_error.max(skipna=False) < 1e-9
    assert 0 < result.twin_error.max(skipna=False) < 1e-9
    assert 0 < result.training_error.sel(estimator=TRAINED[model]).max(skipna=False) < 1e-6
    assert disagreements(result) == []
    # dreg's squared weights give the VAE's first layer heavy tails, which is inconclusive.
    assert agreed(result, model).drop_sel(estimator="dreg").all()


@pytest.mark.slow
def test_the_backends_agree_on_two_layers_and_a_gaussian_likelihood():
    result = compare(sound_probe("torch", "deep"), sound_probe("tfp", "deep"), None, "float32")
    assert agreed(result, "deep").drop_sel(check="moments").all()


def test_a_fitted_estimators_noise_may_differ_but_not_its_mean():
    def verdicts(fit_steps, **factors):
        first, second = (sound_cell(name, "gaussian") for name in ("torch", "tfp"))
        second = second.assign({name: second[name] * by for name, by in factors.items()})
        snr = both(first, second.assign(fit_steps=second.fit_steps + fit_steps))
        return set(compare_moments(snr, "float32").moments_verdict.values.ravel())

    assert "disagree" in verdicts(0, grad_std=2) & verdicts(500, grad_mean=2)
    assert "disagree" not in verdicts(500, grad_std=2)


def test_an_overflow_on_both_backends_is_inconclusive():
    probes = [sound_probe(name, "gaussian").copy(deep=True) for name in ("torch", "tfp")]
    for one in probes:
        one.trained[0] = np.nan
    verdicts = compare(*probes, None, "float32").verdict.sel(check="training")
    assert (verdicts.sel(estimator="vae") == "inconclusive").all()
    assert (verdicts.drop_sel(estimator="vae") == "agree").all()


def swap_m_and_k(rule):
    def bugged(log_w, **options):
        swapped = log_w.reshape(*log_w.shape[:-2], *log_w.shape[:-3:-1])
        scale = log_w.shape[-2] / log_w.shape[-1]
        return [scale * c.reshape(log_w.shape) for c in rule(swapped, **options)]

    return bugged


def sum_the_batch_inside_the_log(rule):
    return lambda log_w, **options: rule(log_w.sum(1, keepdim=True).expand_as(log_w), **options)


@pytest.mark.parametrize("model", slow_but(MODELS, "gaussian"))
@pytest.mark.parametrize("bug", [swap_m_and_k, sum_the_batch_inside_the_log])
def test_a_bug_planted_in_pytorch_fails_all_three_checks(bug, model, monkeypatch):
    from snrbench.backends.torch.estimators.built_in import COEFFICIENTS

    monkeypatch.setitem(COEFFICIENTS, "iwae", bug(COEFFICIENTS["iwae"]))
    snr = both(run_cell("torch", model), sound_cell("tfp", model))
    found = disagreements(
        compare(run_probe("torch", model), sound_probe("tfp", model), snr, "float32")
    )
    assert [one.estimator for one in found] == ["iwae"] * 3
    assert set(found[0].parameters) == set(EVERY_MODEL[model].shapes)


@pytest.mark.slow
def test_a_missing_stop_gradient_planted_in_tfp_fails_all_three_checks(monkeypatch):
    from snrbench.backends.tfp.models import adapter as models

    # q's parameters are then no longer held fixed inside log q.
    class Leaky:
        stop_gradient = staticmethod(lambda value: value)

        def __getattr__(self, name, tf=models.tf):
            return getattr(tf, name)

    monkeypatch.setattr(models, "tf", Leaky())
    snr = both(sound_cell("torch", "gaussian"), run_cell("tfp", "gaussian"))
    result = compare(sound_probe("torch", "gaussian"), run_probe("tfp", "gaussian"), snr, "float32")
    found = disagreements(result)
    assert all((result.verdict.sel(check="twin") == "disagree").any("parameter"))
    found = [one for one in found if "twins" not in one.check]
    assert [one.estimator for one in found] == ["dreg", "stl"] * 3
    assert found[0].parameters == found[-1].parameters == ["A", "b"]


def test_a_nan_on_one_backend_is_a_disagreement():
    first, second = sound_probe("torch", "gaussian"), sound_probe("tfp", "gaussian").copy(deep=True)
    second.gradient[0, 0, 0] = np.nan
    snr = both(sound_cell("torch", "gaussian"), sound_cell("tfp", "gaussian"))
    snr.grad_std[1, 0, 0, 0, 0] = np.nan
    found = disagreements(compare(first, second, snr, "float32"))
    assert [(one.estimator, one.parameters) for one in found] == [("vae", ["mu"])] * 2


@pytest.mark.slow
def test_gradients_that_are_only_rounding_agree():
    problem = problem_for(Gaussian(3, variance=0.5, offset=0))
    problem.parameters.update(problem.model.initial(problem.x, 0))
    cells = [
        cell_of(load_backend(name, "cpu", "float32"), problem, ["stl"], 1, 4, 2000, 0)
        for name in ("torch", "tfp")
    ]
    assert (compare_moments(both(*cells), "float32").moments_verdict == "agree").all()


def synthetic(first, second):
    """A two-backend dataset of one tensor, from two samples [R, C]."""
    summaries = []
    for values in (first, second):
        moments = Moments(values.shape[1:])
        moments.add(values)
        summaries.append(moments.summary()._asdict())
    variables = {
        f"grad_{name}": (("backend", "coordinate"), [one[name] for one in summaries])
        for name in summaries[0]
    }
    snr = xr.Dataset(variables, {"parameter": ("coordinate", ["w"] * first.shape[1])})
    cell = {"bound": 0.0, "bound_se": 1.0, "replicates": len(first)}
    cell |= {"declined": "", "short_groups": 0}
    snr = snr.expand_dims(estimator=["iwae"]).assign(
        {name: ("backend", [value] * 2) for name, value in cell.items()}
    )
    return snr.expand_dims(M=[1], K=[1])


def verdict(first, second, **options):
    result = compare_moments(synthetic(first, second), "float64", **options)
    return result.moments_verdict.sel(parameter="w").item()


def test_the_statistic_is_the_one_that_the_bound_is_proved_for():
    random = np.random.default_rng(0)
    for scale, shift in [(1.0, 0.8), (1.7, -0.7)]:
        first, second = random.gamma(9, size=(2, 300, 1)) / 9
        second = scale * second + shift
        pooled, sign = np.concatenate([first, second])[:, 0], np.repeat([1, -1], 300)
        expected = max(
            abs(sign @ y) / np.linalg.norm(y - y.mean())
            for y in (pooled, (pooled - pooled.mean()) ** 2)
        )
        result = compare_moments(synthetic(first, second), "float64")
        assert result.moments_statistic.sel(parameter="w").item() == pytest.approx(expected)


@pytest.mark.slow
def test_false_alarms_stay_under_the_stated_rate_for_skewed_gradients():
    random = np.random.default_rng(0)
    samples = (random.exponential(size=(2, 100, 200)) for _ in range(60))
    assert sum(verdict(*pair, rate=0.1) == "disagree" for pair in samples) <= 6


def test_a_shifted_mean_or_a_wider_spread_is_found():
    first, second = np.random.default_rng(0).normal(size=(2, 4000, 10))
    assert verdict(first, second) == "agree"
    assert verdict(first, second + 0.25 * np.eye(10)[3]) == "disagree"
    assert verdict(first, second * (1 + 0.25 * np.eye(10)[3])) == "disagree"


def test_heavy_tails_and_too_few_replicates_are_inconclusive():
    random = np.random.default_rng(0)
    assert verdict(*random.standard_cauchy((2, 4000, 10))) == "inconclusive"
    assert verdict(*random.normal(size=(2, 2, 10))) == "inconclusive"
