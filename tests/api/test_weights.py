"""From a finished study to the user's own instance of the model."""

import json
import runpy
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import own_models
import pytest
import torch
import xarray as xr
from helpers import ROOT
from safetensors.torch import load_file
from stored import config_of, make
from workspace import snakemake

import snrbench
from snrbench import UserError, cli
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.kinds.render_page import PageJob

pytestmark = pytest.mark.xdist_group("weights")

MODEL = """
import torch
from torch import nn
from torch.distributions import Normal


class Mine(nn.Module):
    def __init__(self, latent=2):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(3, latent), nn.BatchNorm1d(latent))
        self.theta_0 = nn.Parameter(torch.zeros(3))
        self.decoder = nn.Linear(latent, 3).requires_grad_(False)
        self.register_buffer("mask", torch.rand(3) < 2)

    def q(self, x):
        return Normal(self.encoder(x), 0.8)

    def log_joint(self, x, z):
        each = Normal(self.decoder(z) + self.theta_0, 1.0).log_prob(x) * self.mask
        return Normal(0.0, 1.0).log_prob(z).sum(1) + each.sum(1)
"""
POINTS = 1 + np.sin(np.arange(60 * 3).reshape(60, 3)) ** 2
DATA = {"path": "train.npy", "test_path": "test.npy", "validation": 10}


def study(folder, kind, **sections):
    with chdir(folder):
        Path("mine.py").write_text(MODEL)
        np.save("train.npy", POINTS[:50])
        np.save("test.npy", POINTS[50:])
        config = config_of({"model": "mine.py:Mine", "data": DATA} | sections, backends="torch")
        return config, xr.load_dataset(make(dataset_jobs(config, "toy")[kind]))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    train = {"runs": {"K": 2}, "epochs": 3, "learning_rate": [1e-4, 0.1], "seeds": [0, 1]}
    _, found = study(folder, "training", train=train, evaluate={"samples": 2000})
    return folder, found.squeeze("backend"), runpy.run_path(str(folder / "mine.py"))["Mine"]


def score(model):
    torch.manual_seed(0)
    return -snrbench.loss(model.eval(), POINTS[50:], "iwae", K=2000).item()


def test_a_new_instance_scores_as_the_best_run_did_wherever_the_study_lies(trained, tmp_path):
    folder, found, Mine = trained
    best = found.isel(found.validation_log_likelihood.argmax(...))
    moved = shutil.copytree(folder, tmp_path / "moved")
    model = snrbench.load_weights(Mine(), moved)
    assert score(model) == pytest.approx(best.log_likelihood.item(), abs=0.03)
    assert model.encoder[1].num_batches_tracked == 6

    other = found.isel(run=0, seed=1)
    assert abs(other.log_likelihood - best.log_likelihood) > 0.3
    chosen = snrbench.load_weights(Mine(), moved, run=other.run.item(), seed=1)
    assert score(chosen) == pytest.approx(other.log_likelihood.item(), abs=0.03)
    direct = snrbench.load_weights(Mine(), moved / other.checkpoint.item())
    torch.testing.assert_close(direct.state_dict(), chosen.state_dict())


def test_an_export_loads_with_no_snrbench(trained, tmp_path):
    (folder, _, Mine), out = trained, tmp_path / "my weights.safetensors"
    cli.app(["export", str(folder), "--out", str(out)], standalone_mode=False)
    (model := Mine()).load_state_dict(load_file(out))
    for path in (folder, out):
        loaded = snrbench.load_weights(Mine(), path)
        torch.testing.assert_close(loaded.state_dict(), model.state_dict())


def test_what_does_not_fit_changes_nothing(trained):
    folder, _, Mine = trained
    model = Mine(latent=3)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    for path, options, message in [
        (folder, {}, r"is \[2, 3\] in it, and \[3, 3\] in the model"),
        (folder, {"seed": 7}, "unknown seed"),
        (folder, {"experiment": "tot"}, "Did you mean 'toy'"),
        (folder / "results/toy/training.nc", {}, "is not a checkpoint"),
        (folder / "results", {}, "no finished training"),
    ]:
        with pytest.raises(UserError, match=message):
            snrbench.load_weights(model, path, **options)
    torch.testing.assert_close(model.state_dict(), before)


def test_with_no_validation_points_it_asks_for_the_run_and_the_seed(tmp_path):
    train = {"runs": {"K": 2}, "epochs": 1, "learning_rate": [1e-4, 0.1], "seeds": [0, 1]}
    sections = {"data": DATA | {"validation": 0}, "train": train, "evaluate": {"samples": 64}}
    _, found = study(tmp_path, "training", **sections)
    Mine, (first, last) = runpy.run_path(str(tmp_path / "mine.py"))["Mine"], found.run.values
    with pytest.raises(UserError, match=f"Name the run, as one of: {first}, {last}; and the seed"):
        cli.app(["export", str(tmp_path), str(tmp_path / "w.safetensors")], standalone_mode=False)
    with pytest.raises(UserError, match="Name the seed, as one of: 0, 1"):
        snrbench.load_weights(Mine(), tmp_path, run=last)
    stored = xr.load_dataset(tmp_path / found.checkpoint.sel(run=last, seed=1).item())
    model = snrbench.load_weights(Mine(), tmp_path, run=last, seed=1)
    np.testing.assert_array_equal(model.theta_0.detach(), stored["theta_0"])


@pytest.mark.slow
def test_a_study_that_has_moved_on_serves_no_earlier_model(trained, tmp_path):
    (folder, found, Mine), moved = trained, tmp_path / "moved"
    shutil.copytree(folder, moved)
    config = json.loads(found.attrs["config"])

    def start():
        """Snakemake starts the study, and stops before any training."""
        (moved / "my.json").write_text(json.dumps(config))
        words = "--configfile", moved / "my.json", "--directory", moved
        snakemake("--cores", "1", "--forcerun", "prepare_data", "--until", "prepare_data", *words)

    start()
    snrbench.load_weights(Mine(), moved)
    (moved / "mine.py").write_text(MODEL.replace("0.8", "0.5"))
    start()
    for path in (moved, moved / "results/toy"):
        with pytest.raises(UserError, match="no finished training of the study that last started"):
            snrbench.load_weights(Mine(), path)
    snrbench.load_weights(Mine(), moved / found.checkpoint.values.flat[0])

    config["experiments"] = {"renamed": config["experiments"]["toy"]}
    start()
    with pytest.raises(UserError, match="name the experiment, as one of: toy"):
        snrbench.load_weights(Mine(), moved)
    snrbench.load_weights(Mine(), moved, experiment="toy")


def test_a_trials_page_has_a_line_that_runs_and_its_study_gives_the_winner(tmp_path, monkeypatch):
    trial = {"epochs": 2, "learning_rate": 0.05, "seeds": [0, 1], "estimators": ["dreg"]}
    config, found = study(tmp_path, "advice", advice={"samples": 1, "trial": trial})
    monkeypatch.chdir(tmp_path)
    model = snrbench.load_weights(runpy.run_path("mine.py")["Mine"](), ".")
    winner = found.squeeze("budget").isel(choice=found.recommended.values.argmax())
    assert winner.choice.item() in winner.checkpoint.item()
    stored = xr.load_dataset(winner.checkpoint.item())
    np.testing.assert_array_equal(model.theta_0.detach(), stored["theta_0"])

    line = f'loss = snrbench.loss(model, x, "{winner.estimator.item()}", M=1, K=1)'
    assert line in make(PageJob(config=config)).read_text().replace("&#34;", '"')
    exec(line, names := {"snrbench": snrbench, "model": model, "x": POINTS})
    assert names["loss"].requires_grad


def test_a_tfp_model_takes_pytorchs_file(tmp_path):
    import own_models_tfp
    from safetensors.torch import save_file

    save_file((first := own_models.Linear()).state_dict(), path := tmp_path / "w.safetensors")
    second = snrbench.load_weights(own_models_tfp.Linear(), path)
    np.testing.assert_array_equal(second.mu, first.mu.detach())


def test_the_releases_checkpoint_loads():
    release = ROOT / "tests/release/140f9cd/study"
    (path,) = release.glob("results/own/runs/torch/*/epoch-2.nc")
    stored, model = xr.load_dataset(path), runpy.run_path(str(release / "mine.py"))["Model"](3, 1)
    for name, value in snrbench.load_weights(model, path).named_parameters():
        np.testing.assert_allclose(value.detach(), stored[name], 1e-6)
