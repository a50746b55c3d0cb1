"""The examples, from their own configs to their reports."""

import html
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import ROOT, planned_data
from scipy import integrate, stats
from stored import run_study
from workspace import snakemake

import snrbench
from snrbench.pipeline.config.files import read_yaml
from snrbench.pipeline.config.load import load_study
from snrbench.plugins.code import Named, load_code, locate_code


def run_conv_vae(folder, succeeds=True):
    options = "--configfile", folder / "my files/conv_vae.yaml", "--directory", folder / "study"
    return snakemake("--cores", "all", *options, succeeds=succeeds)


@pytest.fixture
def folder(tmp_path, undrawn):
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
    assert "section&#39;s 2 runs, " in (folder / "study/reports/conv.html").read_text()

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
    path.write_text(path.read_text().replace("log_prob(z).sum(1)", "log_prob(z).sum()"))
    output = run_conv_vae(folder, succeeds=False)
    assert "log_joint couples the samples" in output
    assert "Traceback" not in output
    assert "rule train_model" not in output


@pytest.mark.slow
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


def run_example(name, folder, monkeypatch, **train):
    """The example's module, its training.nc and its page. `train` shortens it."""
    (folder / "study").mkdir()
    monkeypatch.chdir(folder / "study")
    config = read_yaml(folder / f"my files/{name}.yaml")
    ((title, experiment),) = config["experiments"].items()
    experiment["train"] |= train
    run_study(load_study(config, [folder / "my files"]))
    training = xr.load_dataset(f"results/{title}/training.nc")
    assert (xr.load_dataset(f"results/{title}/snr.nc").snr_mean.sel(part="phi") > 0).all()
    page = html.unescape(Path(f"reports/{title}.html").read_text())
    return runpy.run_path(folder / f"my files/{name}.py"), training, page


@pytest.mark.slow
def test_miwae_imputes_better_than_the_mean(folder, monkeypatch):
    runs = [{"estimator": "iwae", "K": 20}]
    example, training, page = run_example("miwae", folder, monkeypatch, epochs=150, runs=runs)
    of_mean = (example["complete"]()[np.isnan(example["incomplete"]())] ** 2).mean()
    assert example["imputation_error"](Path(training.checkpoint.item())) < 0.6 * of_mean
    assert "No points are held out" in page


@pytest.mark.slow
def test_the_item_response_likelihood_is_that_of_quadrature(folder, monkeypatch):
    example, training, _ = run_example("item_response", folder, monkeypatch)
    exact = [example["by_quadrature"](Path(path)) for path in training.checkpoint.values.flat]
    np.testing.assert_allclose(training.log_likelihood.values.ravel(), exact, atol=0.003)


@pytest.mark.slow
def test_eight_schools_reaches_its_evidence(folder, monkeypatch):
    example, training, page = run_example("eight_schools", folder, monkeypatch)
    y, errors = (one.numpy() for one in example["EightSchools"]().buffers())

    def at(spread):
        marginal = stats.multivariate_normal(cov=25 + np.diag(errors**2 + spread**2))
        return marginal.pdf(y) * stats.halfcauchy(scale=5).pdf(spread)

    evidence = np.log(integrate.quad(at, 0, np.inf, epsabs=0)[0])
    np.testing.assert_allclose(training.log_likelihood, evidence, atol=0.05)
    assert "θ has no SNR" in page


@pytest.mark.slow
def test_the_pyro_vae_trains_from_each_seeds_own_start(folder, monkeypatch):
    runs = [{"estimator": "iwae", "K": 16}]
    _, training, _ = run_example("pyro_vae", folder, monkeypatch, runs=runs, epochs=3, seeds=[0, 1])
    assert (training.iwae_64_curve.isel(epoch=-1) > training.iwae_64_curve.isel(epoch=0)).all()
    assert (training.log_likelihood > -26).all()
    first, second = (xr.load_dataset(path) for path in Path().glob("results/*/jobs/model/*/*.nc"))
    assert not first["encoder$$$0.weight"].equals(second["encoder$$$0.weight"])
