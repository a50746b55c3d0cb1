"""The training job's checkpoints, and divergence."""

import shutil

import numpy as np
import pytest
import xarray as xr
from helpers import EVERY_MODEL, MODELS, data_for

from snrbench.backends import load_backend
from snrbench.config.load import load_study
from snrbench.errors import UserError
from snrbench.jobs.grid import Grid
from snrbench.jobs.run import run_job
from snrbench.results.checkpoints import checkpoint_dataset, to_checkpoint
from snrbench.training.loop import Checkpoint, Recipe, train


class EveryStep(list):
    def due(self):
        return True

    save = list.append


@pytest.mark.parametrize(("name", "every"), [("torch", 1), ("tfp", 4)])
@pytest.mark.parametrize("model", EVERY_MODEL.values(), ids=EVERY_MODEL)
def test_a_run_resumed_at_any_step_ends_as_an_unbroken_one(name, every, model):
    backend, saved = load_backend(name, "cpu", "float32"), EveryStep()
    data, recipe = data_for(model), Recipe("piwae", 2, 3, 0.01, "burda", 2, seed=3)
    start = Checkpoint.start(model.initial(data.train, 3))
    unbroken = checkpoint_dataset(train(backend, model, data, recipe, start, 2, saver=saved))
    assert [one.state.step for one in saved] == list(range(6))
    for stored in map(checkpoint_dataset, saved[::-every][:6]):
        resumed = train(backend, model, data, recipe, to_checkpoint(stored), 2)
        assert checkpoint_dataset(resumed).identical(unbroken)


def test_a_run_that_diverges_stops_and_keeps_its_step(backend):
    model = MODELS["gaussian"]
    data, recipe = data_for(model), Recipe("iwae", 1, 2, 1e200, "constant", 2, seed=0)
    end = train(backend, model, data, recipe, Checkpoint.start(model.initial(data.train, 0)), 3)
    later = train(backend, model, data, recipe, to_checkpoint(checkpoint_dataset(end)), 5)
    # The first step is sound, and throws the parameters to where the second overflows.
    assert end.diverged_step == later.diverged_step == 2
    assert checkpoint_dataset(later).distance.shape == (5, 3)
    assert np.isnan([*later.train_bound, *later.state.parameters["b"]]).all()


def run(**settings):
    experiment = {"model": {"name": "gaussian", "dim": 2, "points": 8}, "train": settings}
    study = load_study({"backends": "torch", "device": "cpu", "experiments": {"e": experiment}})
    (job,) = Grid(study.config).train_jobs()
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
