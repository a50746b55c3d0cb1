"""The examples, from their own configs to their reports."""

import shutil

import numpy as np
import pytest
import xarray as xr
from helpers import ROOT, planned_data
from stored import run_study
from workspace import snakemake

import snrbench
from snrbench.config.files import read_yaml
from snrbench.config.load import load_study
from snrbench.plugins.code import Named, load_code, locate_code


def run_conv_vae(folder, succeeds=True):
    options = "--configfile", folder / "my files/conv_vae.yaml", "--directory", folder / "study"
    return snakemake("--cores", "all", *options, succeeds=succeeds)


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "my files")
    return tmp_path


@pytest.mark.slow
def test_the_convolutional_vae_and_the_python_call_on_its_checkpoint(folder):
    import torch

    run_conv_vae(folder)
    training, snr = (
        xr.load_dataset(folder / f"study/results/conv/{kind}.nc") for kind in ("training", "snr")
    )
    assert (training.iwae_64_curve.isel(epoch=-1) > training.iwae_64_curve.isel(epoch=0) + 1).all()
    assert "Of the 2 that were trained" in (folder / "study/reports/conv.html").read_text()

    path = folder / "my files/conv_vae.py"
    named = Named(str(path), "ConvVae")
    model = load_code(named, locate_code(named))(64, latent=4)
    stored = xr.load_dataset(folder / "study" / training.checkpoint.values.flat[0])
    model.load_state_dict({name: torch.tensor(stored[name].values) for name in model.state_dict()})
    batch = planned_data("digits").fixed_batch(20, 0)
    called = snrbench.measure(model, batch, "dreg", K=4, replicates=200, reference_K=200)
    piped = snr.isel(train_backend=0, run=0, seed=0, epoch=0, drop=True)
    assert {name for name in piped if "total" not in name} == set(called)
    for name in ("grad_mean", "snr", "bias", "bound_gap"):
        expected = piped[name].sel({dim: called[dim] for dim in called[name].indexes})
        np.testing.assert_allclose(called[name], expected, rtol=1e-4, atol=1e-6)

    # An edit reruns its jobs, and the mistake in it stops them before any training.
    path.write_text(path.read_text().replace("nn.Tanh()", "nn.Dropout()"))
    output = run_conv_vae(folder, succeeds=False)
    assert "q is random" in output
    assert "Traceback" not in output
    assert "rule train_model" not in output


def test_the_new_estimators_stand_beside_the_others(folder, monkeypatch):
    (folder / "study").mkdir()
    monkeypatch.chdir(folder / "study")
    run_study(load_study(read_yaml(folder / "my files/new_estimator.yaml"), [folder / "my files"]))
    snr, cost = (xr.load_dataset(folder / f"study/results/mine/{k}.nc") for k in ("snr", "cost"))
    labels = ["iwae", "dreg", "new_estimator.py:blend:share=0.9"]
    iwae, dreg, blend = snr.snr_mean.sel(part="phi", K=100, estimator=labels).values.ravel()
    assert iwae < blend < dreg
    assert np.isfinite(snr.K_exponent.sel(quantity="snr")).all()
    assert (cost.seconds.notnull() == (snr.declined == "")).all()
    page = (folder / "study/reports/mine.html").read_text()
    assert "K must be even" in page
    assert "<td>new_estimator.py:blend:share=0.9</td>" in page
