"""Sparse points give what dense ones do, and the Python calls take them and DataFrames."""

import tracemalloc

import losses
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import sparse
from stored import make, run_study

import snrbench
from snrbench import UserError
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.store.files import read_dataset

X = np.float32(np.random.default_rng(0).random((60, 6)) < 0.3)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(path, likelihood, **train):
    model = {"name": "vae", "latent": 2, "hidden": [3], "likelihood": likelihood}
    train = {"epochs": 1, "runs": [{"estimator": "iwae", "K": 2}]} | train
    experiment = {"model": model, "data": {"path": path, "divide_by": 2}, "train": train}
    study = load_study({"backends": "torch", "experiments": {"e": experiment}})
    run_study(study, lambda job: job.rule in ("prepare_data", "train_model"))
    return read_dataset(Grid(study.config).trainings[0].checkpoint(1))


@pytest.mark.parametrize("likelihood", ["bernoulli", "gaussian"])
def test_a_sparse_file_trains_the_model_that_a_dense_one_does(likelihood, tmp_path, monkeypatch):
    np.save("x.npy", X)
    dense = trained("x.npy", likelihood)
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    sparse.save_npz("x.npz", sparse.coo_array(X.astype(int)))
    xr.testing.assert_allclose(trained("x.npz", likelihood), dense, atol=1e-5)


@pytest.mark.slow
def test_counts_too_many_to_hold_dense_are_never_dense():
    sparse.save_npz("x.npz", sparse.random_array((30_000, 4000), density=0.002, rng=0))
    tracemalloc.start()
    trained("x.npz", "gaussian", batch_size=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000 * 4000  # a quarter of their dense size


@pytest.mark.slow
def test_every_kind_of_job_takes_sparse_points():
    sparse.save_npz("x.npz", sparse.csr_array(np.tile(X, 11)[:, :64]))
    trial = {"epochs": 1, "seeds": [0, 1], "estimators": ["dreg"], "learning_rate": 0.01}
    experiment = {
        "model": {"name": "vae", "latent": 2, "hidden": [3]},
        "data": "x.npz",
        "train": {"epochs": 1},
        "snr": {"K": [2], "replicates": 4, "reference_K": 8},
        "evaluate": {"samples": 64},
        "advice": {"samples": 2, "trial": trial | {"score_samples": 64}},
    }
    study = load_study({"experiments": {"e": experiment}})
    found = {kind: read_dataset(make(job)) for kind, job in dataset_jobs(study.config, "e").items()}
    assert found["training"].log_likelihood.notnull().all() and found["training"].images.all()
    assert found["advice"].recommended.any() and "agree" in found["crosscheck"].verdict


def test_a_bad_stored_value_has_its_place():
    sparse.save_npz("x.npz", sparse.csr_array(([1, np.nan], ([0, 6], [1, 2])), (9, 4)))
    with pytest.raises(UserError, match="point 7, feature 3 is NaN"):
        trained("x.npz", "gaussian")


@pytest.mark.parametrize(
    "given", [sparse.csr_matrix(X.astype(int)), pd.DataFrame(X).astype({0: bool, 1: "Int64"})]
)
def test_the_calls_take_it_as_they_take_an_array(given):
    def results(x):
        torch.manual_seed(0)
        return (
            snrbench.loss(model := losses.Vae(), x, "iwae", K=3).item(),
            snrbench.evaluate(model, x).log_p.item(),
            snrbench.measure(model, x, "iwae", K=2, replicates=8, batch_size=9, reference_K=None)
            .snr.mean()
            .item(),
        )

    assert results(given) == pytest.approx(results(X), 1e-4)
    with pytest.raises(UserError, match="the column 'name' does not hold numbers"):
        snrbench.evaluate(losses.Vae(), pd.DataFrame(X).assign(name="a"))
