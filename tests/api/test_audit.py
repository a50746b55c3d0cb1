"""`snrbench.audit`, on right losses and on the usual mistakes."""

import copy

import losses
import numpy as np
import pytest
import torch
import xarray as xr
from helpers import slow
from hypothesis import given
from hypothesis import strategies as st
from losses import small, with_other_noise
from torch import nn

import snrbench
from snrbench import UserError
from snrbench.stats.equality import gaps

ROLES = {"part": ["theta", "phi"]}


def audited(loss, seed=0, **options):
    return snrbench.audit(*small(seed), loss, K=8, seed=seed, **options)


def by_role(found, name="verdict"):
    return found[name].sel(ROLES).values.tolist()


@pytest.mark.parametrize(
    ("loss", "like", "scale", "M"),
    [
        slow(losses.iwae, "iwae", 1, 1),
        slow(losses.summed, "iwae", 5, 1),
        slow(losses.per_pixel, "iwae", 1 / 6, 1),
        slow(losses.miwae, "iwae", 1, 2),
        slow(losses.one_sample_at_a_time, "iwae", 1, 1),
        slow(losses.dreg, "dreg", 1, 1),
        (snrbench.loss, "dreg", 1, 1),
    ],
)
def test_a_right_loss_is_unbiased_in_every_tensor(loss, like, scale, M):
    found = audited(loss, replicates=200)
    assert set(found.verdict.values) == {"unbiased"}
    assert found.matches.sel(part="phi") == like
    assert (found.scale.item(), found.attrs["M"]) == (pytest.approx(scale, 1e-3), M)
    own, built_in = found.snr.sel(part="phi"), found.built_in_snr.sel(part="phi")
    assert own == pytest.approx(built_in.sel(estimator=like).item(), 0.01)
    assert built_in.sel(estimator="dreg") > 1.5 * built_in.sel(estimator="iwae")


@pytest.mark.parametrize(
    ("loss", "verdicts", "matches"),
    [
        (losses.stl, ["unbiased", "biased"], ["iwae", "stl"]),
        slow(losses.elbo, ["biased", "biased"], ["vae", "vae"]),
        slow(losses.squared_weights_for_theta, ["biased", "unbiased"], ["", "dreg"]),
        slow(losses.encoder_given_both_gradients, ["biased", "biased"], ["piwae", ""]),
        slow(losses.weights_attached, ["biased", "biased"], ["", ""]),
        slow(losses.batch_inside_the_log, ["biased", "biased"], None),
        slow(losses.M_and_K_swapped, ["biased", "biased"], None),
        slow(losses.variance_as_deviation, ["biased", "biased"], None),
        slow(losses.analytic_kl, ["biased", "biased"], None),
        slow(losses.last_batch_only, ["biased", "biased"], None),
        slow(losses.uphill, ["biased", "biased"], ["", ""]),
    ],
)
def test_a_mistake_is_found_with_the_default_settings(loss, verdicts, matches):
    found = audited(loss)
    assert by_role(found) == verdicts
    assert matches is None or by_role(found, "matches") == matches


@pytest.mark.slow
def test_the_size_of_a_bias_is_that_which_measure_gives():
    found = audited(with_other_noise(losses.stl), replicates=2000).sel(part="phi")
    snr = snrbench.measure(*small(), ["stl", "dreg"], K=8, replicates=8000, reference_K=None)
    stl, target = snr.grad_mean.squeeze().values[:, snr.role == "phi"]
    assert found.bias_low < np.linalg.norm(stl - target) / np.linalg.norm(target) < found.bias_high
    assert found.bias_high < 1.3 * found.bias_low
    assert (found.matches, found.attrs["same_noise"]) == ("stl", 0)


def test_too_few_gradients_leave_it_unresolved():
    found = audited(with_other_noise(losses.iwae), replicates=200)
    assert (by_role(found)[1], by_role(found, "matches")[1]) == ("unresolved", "")
    assert "could still be" in str(found)


def test_false_alarms_are_rare_and_intervals_cover():
    """Folds with skewed, correlated noise of very unequal size."""
    random, parts = np.random.default_rng(0), {"all": np.arange(30), "some": np.arange(3)}
    mixing, target = random.normal(size=(30, 30)) * 0.5 ** np.arange(30)[:, None], np.ones((40, 30))
    noises = (random.exponential(size=(2, 150, 40, 10, 30)) - 1).mean(3) @ mixing
    alarms = [any(one.found for one in gaps(d, target, 1, parts).values()) for d in noises[0]]
    assert np.mean(alarms) <= 0.05
    found = [gaps(d + 0.1, target, 1, parts)["all"] for d in noises[1]]
    assert np.mean([one.low <= 0.1 <= one.high for one in found]) >= 0.93
    assert np.mean([one.found for one in found]) > 0.9


@given(st.integers(0, 1000), st.floats(1e-6, 1e6))
def test_a_gap_is_ordered_and_has_no_units(seed, factor):
    folds, parts = np.random.default_rng(seed).normal(size=(2, 40, 4)), {"all": np.arange(4)}
    folds += np.array([seed % 3 / 4, 2])[:, None, None]
    gap = gaps(*folds, 1, parts)["all"]
    assert 0 <= gap.low <= gap.value <= gap.high
    assert gaps(*(factor * folds), factor, parts)["all"] == pytest.approx(gap)


@pytest.mark.slow
def test_it_prints_and_stays_a_dataset(tmp_path):
    found = audited(losses.stl, replicates=200)
    assert "φ (the encoder) is that of stl, which is biased at K = 8" in str(found)
    assert "<table>" in found._repr_html_() and "encoder.0.weight" in found._repr_html_()
    assert "xarray" in repr(found.sel(part="phi")) and "xarray" in repr(found[["bias"]])
    found.to_netcdf(tmp_path / "audit.nc")
    assert xr.load_dataset(tmp_path / "audit.nc").verdict.equals(found.verdict)
    assert "log 8 above" not in str(found)
    assert "log 8 above" in str(audited(losses.without_log_K, replicates=200))


def test_the_model_and_the_generator_are_left_alone():
    model, x = small()
    model.encoder.insert(1, nn.BatchNorm1d(8))
    losses.iwae(model, x).backward()
    state, slopes = copy.deepcopy(model.state_dict()), [p.grad.clone() for p in model.parameters()]
    random = torch.get_rng_state()
    found = snrbench.audit(model, x, losses.iwae, replicates=200)
    assert set(found.verdict.values) == {"unbiased"}
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(map(torch.equal, slopes, (p.grad for p in model.parameters())))
    assert torch.equal(random, torch.get_rng_state())


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (lambda model, x: losses.log_weights(model, x)[0], {}, "must return one number"),
        (losses.iwae, {"kl_weight": -1}, "from 0 up"),
        (lambda model, x: losses.iwae(model, x) * np.nan, {}, "is NaN or infinite"),
        (lambda model: 0, {}, r"called as loss\(model, x\)"),
        (losses.iwae, {"tolerance": 10}, "tolerance is a share"),
        (losses.iwae, {"replicates": 10}, "from 200 up"),
    ],
)
def test_bad_input_is_named(loss, options, message):
    with pytest.raises(UserError, match=message):
        audited(loss, **options)


def test_a_loss_whose_samples_cannot_be_counted_needs_its_K():
    with pytest.raises(UserError, match="Give K"):
        snrbench.audit(*small(), with_other_noise(losses.iwae))


def test_grey_pixels_under_a_bernoulli_are_refused():
    with pytest.raises(UserError, match="outside its domain"):
        snrbench.audit(small()[0], torch.rand(5, 6), losses.iwae)
