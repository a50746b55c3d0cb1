"""Whole trials, with their jobs run in this process."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import ROOT
from stored import config_of, make

from snrbench.compare.trial.state import Stage
from snrbench.core.errors import UserError
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.kinds.advance_trial import final_stages
from snrbench.pipeline.kinds.render_page import PageJob

VAE = {"name": "vae", "latent": 2, "hidden": 4}
QUICK = {"epochs": 4, "batch_size": 20, "learning_rate": [0.003, 0.03], "seeds": [0, 1]}
QUICK |= {"score_samples": 64, "estimators": ["dreg"]}
POINTS = np.sin(np.arange(60 * 5).reshape(60, 5)) ** 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)
    np.save("train.npy", POINTS[:40])
    np.save("test.npy", POINTS[40:])


def config(model=VAE, budget=None, backend="torch", data=None, more=None, **trial):
    advice = (budget or {"samples": 4}) | {"trial": QUICK | trial}
    experiment = {"model": model, "advice": advice} | (more or {})
    if model["name"] not in ("gaussian", "gmm"):
        experiment["data"] = {"path": "train.npy", "test_path": "test.npy"} | (data or {})
    return config_of(experiment, backends=backend)


def advice(config):
    return xr.load_dataset(make(dataset_jobs(config, "toy")["advice"]))


def first_stage(config):
    (final,) = final_stages(Grid(config))
    make(first := final.model_copy(update={"stage": Stage.FORM}))
    return first.stored_state()


@pytest.mark.slow
def test_following_the_advice_gives_the_scores_that_it_reports():
    given = config()
    found = advice(given)
    assert found.recommended.dims == ("budget", "choice")
    assert (found.attrs["held_out_points"], found.attrs["training_points"]) == (6, 34)
    assert all(one.attrs.keys() >= {"long_name", "units"} for one in found.variables.values())
    rows = found.sel(budget=4).to_dataframe()
    assert (rows.M * rows.K <= 4).all() and (rows.outcome != "").all()
    (_, winner), (_, baseline) = (
        *rows[rows.recommended].iterrows(),
        *rows[rows.is_baseline].iterrows(),
    )
    assert (baseline.estimator, baseline.M, baseline.K, baseline.seeds) == ("iwae", 1, 4, 2)

    page = make(PageJob(config=given)).read_text()
    assert f"at a rate of {winner.learning_rate:g}." in page
    assert "The trial trained for 4 epochs" in page and "held out 6 of the training" in page

    finalists = rows[rows.seeds == 2]
    runs = finalists[["estimator", "M", "K", "learning_rate"]].to_dict("records")
    train = {"runs": runs, "epochs": 4, "seeds": [0, 1]}
    data = {"path": "train.npy", "test_path": "test.npy", "validation": 6}
    experiment = {"model": VAE, "data": data, "train": train, "evaluate": {"samples": 64}}
    shutil.rmtree("results")
    trained = xr.load_dataset(
        make(dataset_jobs(config_of(experiment, backends="torch"), "toy")["training"])
    )
    scores = trained.log_likelihood.mean("seed").values.ravel()
    assert len(runs) > 1
    np.testing.assert_allclose(sorted(finalists.log_likelihood), sorted(scores), rtol=1e-6)
    np.testing.assert_allclose(
        finalists.gain, finalists.log_likelihood - baseline.log_likelihood, atol=1e-9
    )


@pytest.mark.slow
def test_other_test_points_change_the_gain_and_nothing_else():
    first = advice(config(budget={"samples": 2}))
    np.save("test.npy", 1 - POINTS[40:] ** 4)
    shutil.rmtree("results")
    second = advice(config(budget={"samples": 2}))
    differing = {name for name in first.data_vars if not first[name].equals(second[name])}
    differing.remove("checkpoint")  # its folder's name has the data's fingerprint
    assert differing == {"log_likelihood", "gain", "gain_low", "gain_high", "seconds"}


def test_a_full_run_goes_on_from_its_short_one(capsys):
    advice(config(budget={"samples": 1}, learning_rate=0.01))
    assert "iwae-M1-K1-lr0.01-seed0 goes on from step 2" in "".join(capsys.readouterr())


@pytest.mark.slow
def test_each_budget_has_one_recommendation_on_a_discrete_model():
    model = {"name": "gmm", "points": 20, "components": 3}
    found = advice(
        config(model, {"samples": [1, 2]}, estimators=["dreg", "rws"], learning_rate=0.01)
    )
    assert found.recommended.sum("choice").values.tolist() == [1, 1]
    rows = found.sel(budget=2).to_dataframe()
    assert rows[rows.is_baseline].estimator.tolist() == ["vimco"]
    assert rows[(rows.estimator == "dreg") & (rows.K == 2)].outcome.item().startswith("declined: ")


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "tfp"])
def test_a_users_model(backend):
    name = "own_models.py" if backend == "torch" else "own_models_tfp.py"
    model = {"name": f"{ROOT / 'tests' / name}:Linear"}
    found = advice(config(model, {"samples": 2}, backend, learning_rate=0.01))
    assert found.attrs["backend"] == backend
    assert np.isfinite(found.log_likelihood.values[found.recommended.values]).item()


def test_a_gradient_that_repeats_another_is_not_tried_twice():
    names = [one.name for one in first_stage(config(estimators=["vae", "dreg", "stl"]))]
    assert [name for name in names if name.endswith("K1")] == ["iwae-M4-K1", "dreg-M4-K1"]
    assert {"dreg-M1-K4", "stl-M1-K4"} < set(names)


def test_a_budget_of_seconds_buys_what_fits(monkeypatch):
    class Timed:
        def __init__(self, backend, problem, estimators, M, K):
            self.value = [M * K * (2 if one.label == "dreg" else 1) / 1000 for one in estimators]

    monkeypatch.setattr("snrbench.compare.trial.choices.step_seconds", Timed)
    choices = first_stage(config(budget={"seconds": 0.0085}))
    assert [one.name for one in choices[:2]] == ["iwae-M1-K8", "dreg-M1-K4"]
    assert all(one.values["seconds"] <= 0.0085 for one in choices)


def test_a_budget_that_fits_nothing():
    with pytest.raises(UserError, match="no choice fits a budget of 1e-07 seconds a step"):
        advice(config(budget={"seconds": 1e-7}))


@pytest.mark.slow
def test_a_trial_in_which_every_run_diverges():
    with pytest.raises(UserError, match="every choice of the trial diverged"):
        advice(config(VAE | {"likelihood": "gaussian"}, {"samples": 2}, learning_rate=1e30))
    assert not Path("results/toy/advice.nc").exists()


BOUNDED = """
import torch
from torch import nn
from torch.distributions import Normal


class Bounded(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(5, 2), nn.Linear(2, 5)

    def q(self, x):
        return Normal(self.encoder(x), 1.0)

    def log_joint(self, x, z):
        log_p = Normal(self.decoder(z), 1.0).log_prob(x).sum(1) - z.square().sum(1) / 2
        return torch.where(x[:, 0] < 2, log_p, -torch.inf)
"""


def bounded(train_rows, test_rows, **more):
    """A config whose model gives those rows no density."""
    Path("bounded.py").write_text(BOUNDED)
    points = POINTS.copy()
    points[train_rows, 0] = points[40:][test_rows, 0] = 3
    np.save("train.npy", points[:40])
    np.save("test.npy", points[40:])
    model = {"name": "bounded.py:Bounded"}
    return config(model, {"samples": 1}, more=more, epochs=1, learning_rate=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["advice", "training"])
def test_a_page_says_that_the_model_gives_some_rows_no_density(kind):
    only_training = {"advice": None, "train": {"epochs": 1}, "evaluate": {"samples": 64}}
    given = bounded([1], [0], **(only_training if kind == "training" else {}))
    page = make(PageJob(config=given)).read_text(encoding="utf-8")
    assert "<b>Take care.</b>" in page and "nan nats" not in page
    assert "the model gave some training rows no density" in page
    assert "the model gave some held-out rows no density" in page


@pytest.mark.slow
def test_validation_rows_with_no_density_are_not_taken_for_divergence():
    with pytest.raises(UserError, match="gives some validation rows no density"):
        advice(bounded(slice(4, 40), []))


def test_a_trial_reruns_none_of_the_experiments_other_jobs():
    others = {"train": {"epochs": 2}, "snr": {"K": 2}}
    with_trial = config(more=others)
    without = config(more=others | {"advice": None})
    for kind in ("snr", "training"):
        assert dataset_jobs(with_trial, "toy")[kind] == dataset_jobs(without, "toy")[kind]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": {"samples": None}}, "a trial needs a budget"),
        ({"seeds": 0}, "seeds must list two or more"),
        ({"validation": 40}, "would hold out 40 of 40"),
        ({"validation": 4, "data": {"validation": 5}}, "validation points already"),
        ({"budget": {"samples": 10**5}}, "batch_size × samples"),
        ({"estimators": ["dregg"]}, "dreg"),
    ],
)
def test_a_bad_trial_is_refused_when_it_is_planned(settings, message):
    with pytest.raises(UserError, match=message):
        config(**settings)
