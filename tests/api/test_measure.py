"""The Python interface."""

import random
from functools import partial

import altair as alt
import numpy as np
import own_models
import pytest
import torch
import vl_convert
import xarray as xr
from torch import nn
from torch.distributions import Categorical, Normal

import snrbench
from snrbench import UserError

X = np.random.default_rng(0).normal(size=(6, 3))
measure = partial(snrbench.measure, K=[1, 4], replicates=40, reference_K=50, device="cpu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def blend(log_w, share=0.5):
    v = log_w.softmax(-1)
    return v, (1 - share) * v + share * v**2, -(1 - share) * v


def test_it_leaves_the_model_and_the_random_state_as_they_were(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = own_models.Rates()
    model.mu.grad = torch.ones(3)
    model.register_buffer("count", torch.zeros(()))

    def state():
        tensors = [(p.data_ptr(), p.detach().clone(), p.grad) for p in model.parameters()]
        generators = torch.get_rng_state(), np.random.get_state(), random.getstate()  # noqa: NPY002
        return repr((tensors, model.count, model.training, generators[0].tolist(), generators[1:]))

    before = state()
    with torch.no_grad():  # as in an evaluation loop
        first = measure(model, torch.tensor(X), ["iwae", blend], dtype="float64", cost=True)
    assert state() == before
    assert torch.distributions.Distribution._validate_args
    assert not list(tmp_path.iterdir())
    assert first.estimator.values.tolist() == ["iwae", "blend"]
    assert (first.seconds > 0).all()
    again = measure(model, X, ["iwae", blend], dtype="float64")
    xr.testing.assert_identical(again, first[list(again)])


def test_a_failed_check_leaves_them_too():
    model = own_models.Linear()
    model.norm = nn.BatchNorm1d(3, affine=False)
    model.q = lambda x: Normal(nn.functional.dropout(model.norm(x)) @ model.A.T + model.b, -1)
    before = torch.get_rng_state()
    with pytest.raises(UserError, match="NaN or infinite"):
        measure(model, X)
    assert torch.equal(before, torch.get_rng_state())
    assert not model.norm.running_mean.any()


def test_a_tfp_model_is_measured_and_kept():
    from own_models_tfp import Linear

    model = Linear()
    before = [variable.numpy() for variable in model.variables]
    snr = measure(model, X, K=4, reference_K=None, cost=True)
    assert snr.backend.item() == "tfp"
    assert np.isfinite(snr.snr).all()
    np.testing.assert_equal([variable.numpy() for variable in model.variables], before)


def test_points_keep_their_shape_and_their_integers():
    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.phi, self.theta = nn.Embedding(5, 2), nn.Linear(2, 5)

        def q(self, x):
            return Normal(self.phi(x).mean((1, 2)), 1)

        def log_joint(self, x, z):
            words = Categorical(logits=self.theta(z)[:, None, None]).log_prob(x)
            return words.sum((1, 2)) - z.square().sum(1) / 2

    snr = measure(Words(), torch.arange(24).view(4, 2, 3) % 5, "dreg", batch_size=2)
    assert np.isfinite(snr.snr_total_mean).all()
    assert snr.attrs["batch_size"] == 2


def test_the_charts_are_altairs():
    snr = measure(own_models.Linear(), X, ["vimco", partial(blend, share=0.9)], M=range(1, 3))
    assert snr.estimator.values.tolist() == ["vimco", "blend:share=0.9"]
    assert snr.K_exponent_theory.sel(estimator="blend:share=0.9").isnull().all()
    charts = snrbench.charts(snr)
    assert {"snr_K", "snr_M", "bound", "weights", "histograms_K"} <= set(charts)
    assert "blend:share=0.9" in vl_convert.vegalite_to_svg(charts["snr_K"].to_dict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"K": 0}, "K: must be at least 1"),
        ({"estimators": "iwea"}, "Did you mean 'iwae'"),
        ({"estimators": []}, "is empty"),
        ({"estimators": [lambda log_w: (1, 1, 1), lambda log_w: (1, 0, 0)]}, "two estimators"),
        ({"x": X * np.inf}, "only finite numbers"),
        ({"x": X * np.nan}, "The data have missing values"),
        ({"x": X[:, :2]}, r"Its batch is x \[rows, 2\] of reals"),
        ({"x": {"a": X, "b": X[:2]}}, "a has 6, b has 2"),
        ({"batch_size": 7}, "x has 6 points"),
        ({"model": own_models.Linear}, "must be a torch.nn.Module"),
    ],
)
def test_bad_input_is_explained(arguments, message):
    with pytest.raises(UserError, match=message):
        measure(**{"model": own_models.Linear(), "x": X} | arguments)


@pytest.mark.slow
def test_charts_of_more_rows_than_altair_takes_keep_them_all():
    snr = measure(own_models.Linear(), X, ["iwae", "dreg"], K=[2, 4])
    labels = [f"ciwae:beta=0.{i}" for i in range(11, 25)]
    wide = snr.isel(estimator=[0, 1] * 7, K=[0, 1] * 5)
    before = alt.data_transformers.active, dict(alt.data_transformers.options)
    charts = snrbench.charts(wide.assign_coords(estimator=labels, K=2 ** np.arange(10)))
    drawn = {name: chart.to_dict(validate=False) for name, chart in charts.items()}
    tables = [text for text in drawn["histograms_K"]["datasets"].values() if isinstance(text, str)]
    assert {len(text.splitlines()) - 1 for text in tables} == {14 * 10 * snr.sizes["bin"]}
    assert "mark-line" in vl_convert.vegalite_to_svg(charts["histograms_K"].to_dict())
    assert (alt.data_transformers.active, alt.data_transformers.options) == before
