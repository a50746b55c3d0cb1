"""The training job, and the checkpoints in a run's folder."""

import shutil

import pytest
import xarray as xr

from snrbench.core.errors import UserError
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.train_model import train_jobs
from snrbench.pipeline.running.run import run_job


def run(**settings):
    experiment = {"model": {"name": "gaussian", "dim": 2, "points": 8}, "train": settings}
    study = load_study({"backends": "torch", "device": "cpu", "experiments": {"e": experiment}})
    (job,) = train_jobs(Grid(study.config))
    run_job("prepare_data", job.needs[0].to_json())
    run_job("train_model", job.to_json())
    return job.training.checkpoint(job.epochs[-1])


def test_a_checkpoint_from_other_settings_is_never_picked_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slow, fast = run(epochs=2, learning_rate=0.01), run(epochs=2, learning_rate=0.1)
    assert (xr.load_dataset(slow).b != xr.load_dataset(fast).b).all()
    shutil.copy(slow, fast)
    with pytest.raises(UserError, match=r"epoch-2\.nc is from other settings"):
        run(epochs=3, learning_rate=0.1)


def test_raising_epochs_gives_the_run_that_asked_for_them_at_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run(epochs=2, schedule="burda", batch_size=3)
    continued = xr.load_dataset(run(epochs=5, schedule="burda", batch_size=3))
    assert "from step 6" in capsys.readouterr().err
    shutil.rmtree("results")
    assert xr.load_dataset(run(epochs=5, schedule="burda", batch_size=3)).identical(continued)
