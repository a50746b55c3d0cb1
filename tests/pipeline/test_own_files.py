"""A change to anything that the user's code depends on is never passed over."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import ROOT
from stored import make
from workspace import Workspace

from snrbench import cli
from snrbench.core.errors import UserError
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.plan import Plan

MODEL = """
import json, os, sys
from pathlib import Path
import torch
from torch import nn
from torch.distributions import Normal
import on_the_path, released_helper

class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        sys.path.append(str(Path(__file__).parent / "vendor"))
        import added_to_the_path
        self.scale = json.loads(Path(__file__).with_name("settings.json").read_text())
        with open("own.log", "a+") as log:
            print("made", file=log)
        self.encoder, self.decoder = nn.Linear(features, 2), nn.Linear(2, features)

    def q(self, x):
        return Normal(self.encoder(x), 1.0)

    def log_joint(self, x, z):
        return Normal(self.decoder(z), self.scale).log_prob(x).sum(1) - z.square().sum(1) / 2
"""
FILES = {
    "mine.py": MODEL,
    "settings.json": "1.0",
    "vendor/added_to_the_path.py": "",
    "estimator.py": "def mine(log_w):\n"
    "    v = log_w.softmax(-1) * float(open('gain.txt').read())\n"
    "    return v, v, 0\n",
    "gain.txt": "1",
    "points.py": "import numpy\ndef points(): return numpy.loadtxt('points.txt')\n",
    "points.txt": "\n".join(f"{i % 3} {i % 5}" for i in range(12)),
    "../lib/on_the_path.py": "import deeper\n",
    "../lib/deeper.py": "",
    "../lib/released_helper.py": "",
    "../lib/released_helper-1.dist-info/RECORD": "released_helper.py,,\n",
}
TRAINING = "results/e/training.nc"


def study_of(folder, model, runs, **top):
    study = Workspace(folder)
    train = {"runs": runs, "epochs": 1, "batch_size": 4, "learning_rate": 0.1}
    data = {"name": "points.py:points", "test": 4}
    experiment = {"model": model, "data": data, "train": train, "evaluate": {"samples": 64}}
    study.config = {"device": "cpu", "experiments": {"e": experiment}} | top
    return study


def make_again(study, output):
    """Run the jobs in this process, which has the frameworks loaded already."""
    Path(output).unlink(missing_ok=True)
    make(Plan(load_study(study.config)).jobs[Path(output)])


@pytest.mark.slow
def test_an_edit_to_a_file_that_the_code_uses_reruns_what_depends_on_it(tmp_path, monkeypatch):
    def use(library):
        monkeypatch.syspath_prepend(library)
        monkeypatch.setenv("PYTHONPATH", f"{library}:{ROOT / 'src'}")

    def trained_after(name, text="\n"):
        before = (file := study.path / name).read_text()
        file.write_text(before + text)
        pending = study.pending()
        file.write_text(before)
        return pending.get("train_model", 0)

    for name, text in FILES.items():
        (file := (tmp_path / "first" / name).resolve()).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    use(tmp_path / "lib")
    runs = [{"K": 2}, {"estimator": "estimator.py:mine", "K": 2}]
    first = study_of(tmp_path / "first", "mine.py:Model", runs)
    monkeypatch.chdir(first.path)
    make_again(first, TRAINING)

    # A copy follows its own files, and not those of the original.
    study = study_of(shutil.copytree(first.path, tmp_path / "copy"), "mine.py:Model", runs)
    (first.path / "settings.json").write_text("9.0")
    assert trained_after("../lib/released_helper.py") == 0
    for name in ("../lib/deeper.py", "vendor/added_to_the_path.py", "settings.json"):
        assert trained_after(name) == 2, name
    assert trained_after("gain.txt") == 1
    assert trained_after("points.txt", "\n7 7") == 2

    del runs[1]
    (study.path / "settings.json").write_text("30.0")
    study.snakemake(TRAINING)
    old, new = (xr.load_dataset(one.path / TRAINING) for one in (first, study))
    assert (new.log_likelihood < -2 * np.log(30)).all()
    assert not {*old.checkpoint.values.flat} & {*new.checkpoint.values.flat}
    use(other := shutil.copytree(tmp_path / "lib", tmp_path / "another checkout"))
    assert trained_after(other / "deeper.py") == 1
    (study.path / "settings.json").write_text("1.0")
    assert set(study.pending()) == {"collect_training", "render_page"}


TORCH = """
import os
import torch
from torch import nn
from torch.distributions import Gamma, Normal

class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        layers = nn.Linear(features, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 2)
        self.encoder, self.decoder = nn.Sequential(*layers), nn.Linear(2, features)

    def q(self, x):
        return Normal(self.encoder(x), 1.0)

    def log_joint(self, x, z):
        scale = float(os.environ["SCALE"])
        return Normal(self.decoder(z), scale).log_prob(x).sum(1) - z.square().sum(1) / 2

class Drawing(Model):
    def q(self, x):
        torch.rand(int(os.environ.get("DEVICE", 0)))  # as another device draws other numbers
        return Gamma(20 + self.encoder(x).sigmoid(), 20.0)
"""
TFP = """
import os
import tensorflow as tf
from tensorflow_probability.python.distributions import Normal

class Model(tf.Module):
    def __init__(self, features, dtype):
        self.a, self.b = (tf.Variable(tf.fill([features], tf.cast(0.5, dtype))) for _ in "ab")

    def q(self, x):
        return Normal(self.a * x, 1.0)

    def log_joint(self, x, z):
        log_p = Normal(self.b * z, float(os.environ["SCALE"])).log_prob(x) - z**2 / 2
        return tf.reduce_sum(log_p, 1)
"""


@pytest.mark.parametrize(
    ("source", "name", "changed"),
    [
        pytest.param(TORCH, "Model", "1.01", id="dropout and batch norm"),
        pytest.param(TORCH, "Drawing", "0.3", id="own random numbers", marks=pytest.mark.slow),
        pytest.param(TFP, "Model", "1.01", id="tfp", marks=pytest.mark.slow),
    ],
)
def test_old_weights_never_run_through_a_changed_model(
    tmp_path, monkeypatch, source, name, changed
):
    def measure(*options):
        words = ["snr", "--model", f"mine.py:{name}", "--params", str(checkpoint), "-K", "2"]
        words += ["--backend", checkpoint.parts[3], "--replicates", "2", "--reference-K", "2"]
        cli.app([*words, "--out", "cell.nc", *options], standalone_mode=False)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setenv("SCALE", "1")
    Path("mine.py").write_text(source)
    for file in ("points.py", "points.txt"):
        Path(file).write_text(FILES[file])
    study = study_of(tmp_path, f"mine.py:{name}", {"K": 2})
    make_again(study, TRAINING)
    (checkpoint,) = Path("results").glob("e/runs/*/*/epoch-1.nc")
    monkeypatch.setenv("DEVICE", "7")
    measure("--dtype", "float64" if source == TFP else "float32")

    monkeypatch.setenv("SCALE", changed)
    refused = pytest.raises(UserError, match=r"no longer the model that trained .* moved by")
    with refused:
        measure()
    experiment = study.config["experiments"]["e"]
    experiment["evaluate"]["samples"] = 65
    with refused:
        make_again(study, TRAINING)
    experiment["train"]["epochs"] = 2
    with refused:
        make_again(study, checkpoint.with_name("curves.nc"))
    assert not checkpoint.with_name("epoch-2.nc").exists()

    # A checkpoint without a proof goes on.
    stored = xr.load_dataset(checkpoint)
    del stored.attrs["log_weights"]
    stored.to_netcdf(checkpoint)
    make_again(study, checkpoint.with_name("curves.nc"))
    assert xr.load_dataset(checkpoint.with_name("epoch-2.nc")).train_bound[0] == stored.train_bound
