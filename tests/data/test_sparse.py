"""Sparse points give what dense ones do, and the Python calls take them and DataFrames."""

import tracemalloc

import losses
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scipy import sparse
from stored import run_study

import snrbench
from snrbench import UserError
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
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
            snrbench.evaluate(model, x, K=50).log_p.item(),
            snrbench.measure(model, x, "iwae", K=2, replicates=8, batch_size=9, reference_K=None)
            .snr.mean()
            .item(),
        )

    assert results(given) == pytest.approx(results(X), 1e-4)
    with pytest.raises(UserError, match="the column 'name' does not hold numbers"):
        snrbench.evaluate(losses.Vae(), pd.DataFrame(X).assign(name="a"))
