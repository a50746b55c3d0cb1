"""A training study with a rate that diverges, on a small stand-in for MNIST."""

import numpy as np
import pytest
import xarray as xr
from helpers import idx


@pytest.mark.slow
def test_a_diverged_run_is_recorded_and_the_rest_of_the_study_finishes(empty):
    random = np.random.default_rng(0)
    for name, count in (("train", 60), ("t10k", 10)):
        images = random.integers(0, 256, (count, 28, 28), dtype=np.uint8)
        (empty.path / f"{name}-images-idx3-ubyte").write_bytes(idx(images))
    experiment = {
        "model": {"name": "vae"},
        "data": {"name": "mnist", "path": ".", "validation": 20},
        "train": {"runs": {"K": 64}, "epochs": 2, "learning_rate": [1e-3, 1e30]},
        "snr": {"K": 2, "replicates": 20, "reference_K": 20},
        "evaluate": {"samples": 64},
    }
    empty.config = {"backends": "torch", "device": "cpu", "experiments": {"e": experiment}}
    empty.snakemake()

    training = xr.load_dataset(empty.path / "results/e/training.nc").squeeze(["backend", "seed"])
    assert training.diverged_step.values.tolist() == [0, 2]
    assert training.selected.values.tolist() == [True, False]
    assert training.log_likelihood.isnull().values.tolist() == [False, True]
    snr = xr.load_dataset(empty.path / "results/e/snr.nc")
    assert snr.replicates.squeeze().values.tolist() == [20, 0]
    page = (empty.path / "reports/e.html").read_text()
    assert "seed 0 diverged at step 2" in page
    assert "Not comparable with the published values" in page
    assert "−84.52 ± 0.02" in page
