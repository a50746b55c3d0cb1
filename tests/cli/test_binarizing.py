"""Images are binarized by default only for a likelihood that is seen to be Bernoulli."""

import shlex
from pathlib import Path

import pytest
import xarray as xr
import yaml
from helpers import ROOT
from stored import config_of, make

from snrbench import cli
from snrbench.core.errors import UserError
from snrbench.pipeline.kinds import dataset_jobs

TORCH = """
import torch
import torch.nn.functional as F
from torch import nn
from torch.distributions import *


class Mine(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.output = nn.Linear(64, 2), nn.Linear(8, 64)
        self.hidden = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.2))
        self.centre = nn.Parameter(torch.zeros(2))

    def q(self, x):
        return Normal(self.encoder(x), 1.0)

    def log_joint(self, x, z):
        p = (a := self.output(self.hidden(z))).sigmoid()
        return Normal(self.centre, 1.0).log_prob(z).sum(1) + (LIKELIHOOD).sum(1)


def elbo(model, x):
    z = (q := model.q(x)).rsample()
    return (q.log_prob(z).sum(1) - model.log_joint(x, z)).mean()
"""
TFP = """
import tensorflow as tf
from tensorflow_probability import distributions as tfd


class Mine(tf.Module):
    def __init__(self):
        self.encoder, self.decoder = tf.keras.layers.Dense(2), tf.keras.layers.Dense(64)

    def q(self, x):
        return tfd.Normal(self.encoder(x), 1.0)

    def log_joint(self, x, z):
        a = self.decoder(z)
        return tf.reduce_sum(LIKELIHOOD, 1) - tf.reduce_sum(z**2, 1) / 2
"""
PYRO = (ROOT / "examples/pyro_vae.py").read_text()
PYRO = PYRO.replace("dist.Bernoulli(logits=decoder(z))", "LIKELIHOOD")
GAUSSIAN, REFUSAL = "Normal(p, 0.5).log_prob(x)", r"not seen to be Bernoulli. Set data\.binarize"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(source, likelihood):
    """Gives the words that name the model."""
    Path("mine.py").write_text(source.replace("LIKELIHOOD", likelihood))
    return ["mine.py:model", "--guide", "mine.py:guide"] if source is PYRO else ["mine.py:Mine"]


def command(*words):
    return cli.app(list(words), standalone_mode=False)


@pytest.mark.parametrize(
    ("source", "likelihood"),
    [
        (TORCH, "-F.binary_cross_entropy(p, x, reduction='none')"),
        (TORCH, "x * (p + 1e-4).log() + (1 - x) * (1 - p + 1e-4).log()"),
        (TORCH, "F.logsigmoid(torch.where(x > 0.5, a, -a)) * (torch.arange(64) % 3 > 0)"),
        (TORCH, "Bernoulli(logits=a + F.dropout(z, 0.5)[:, :1]).log_prob(x)"),
        (PYRO, "dist.Bernoulli(decoder(z).sigmoid())"),
        (TFP, "-tf.nn.sigmoid_cross_entropy_with_logits(x, a)"),
    ],
    ids=["cross entropy", "epsilon", "masked", "dropout in every mode", "pyro", "tfp"],
)
def test_a_bernoulli_gets_coin_flips_and_the_command_says_so(source, likelihood, capsys):
    command("check", *write(source, likelihood))
    said = capsys.readouterr().out
    assert "Read digits: 1,500 training images. Each value is drawn as a coin flip" in said


@pytest.mark.parametrize(
    ("source", "likelihood"),
    [
        (TORCH, "-(p - x).square()"),
        (TORCH, "Laplace(a, 1.0).log_prob(x)"),
        (TORCH, "ContinuousBernoulli(logits=a).log_prob(x)"),
        (TORCH, "x * a - a.exp()"),
        (PYRO, "dist.Normal(decoder(z), 1.0)"),
        (TFP, "tfd.Normal(a, 1.0).log_prob(x)"),
    ],
    ids=["squared error", "laplace", "continuous bernoulli", "poisson", "pyro", "tfp"],
)
def test_any_other_likelihood_is_refused(source, likelihood):
    with pytest.raises(UserError, match=REFUSAL):
        command("check", *write(source, likelihood))


@pytest.mark.slow
def test_the_audit_refuses_too_and_takes_the_option_that_it_names(capsys):
    words = ["audit", *write(TORCH, GAUSSIAN), "mine.py:elbo", "-K", "1", "--replicates", "200"]
    with pytest.raises(UserError, match=REFUSAL) as refusal:
        command(*words)
    assert "coin flip" in capsys.readouterr().err
    command(
        *words, *shlex.split(str(refusal.value).rpartition("command line: ")[2]), "--out", "a.nc"
    )
    assert "Read digits: 1,500 training images.\n" in capsys.readouterr().err
    assert xr.load_dataset("a.nc").attrs["rows"] == 20


@pytest.mark.parametrize("binarize", [True, False])
def test_a_study_trains_nothing_until_the_key_is_given(binarize):
    def train(**data):
        experiment = {"model": write(TORCH, GAUSSIAN)[0], "data": {"name": "digits"} | data}
        experiment |= {"train": {"epochs": 1, "batch_size": 750}}
        experiment |= {"evaluate": {"samples": 64, "points": 2}}
        make(dataset_jobs(config_of(experiment, backends="torch"), "toy")["training"])

    with pytest.raises(UserError, match=REFUSAL):
        train()
    assert not list(Path("results").glob("*/runs"))
    earlier = set(Path("results").glob("*/jobs/data-*.nc"))
    train(binarize=binarize)
    (data,) = set(Path("results").glob("*/jobs/data-*.nc")) - earlier
    assert xr.load_dataset(data)["test"].isin([0, 1]).all() == binarize


@pytest.mark.parametrize("likelihood", ["bernoulli", "gaussian"])
def test_the_built_in_vae_follows_its_likelihood(likelihood, capsys):
    experiment = {"model": {"name": "vae", "likelihood": likelihood}}
    Path("my.yaml").write_text(yaml.safe_dump({"experiments": {"e": experiment}}))
    command("check", "my.yaml")
    assert ("coin flip" in capsys.readouterr().out) == (likelihood == "bernoulli")
