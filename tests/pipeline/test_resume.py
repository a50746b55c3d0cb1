"""Stopping a study, through Snakemake."""

import os
import signal
import time

import pytest
import xarray as xr

from snrbench.backends import load_backend
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.prepare_data import make_data
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.loop import train

TARGET = "results/e/training.nc"


def study(backend, minutes):
    settings = {"runs": {"K": 2}, "epochs": 3, "batch_size": 2, "checkpoint_minutes": minutes}
    experiment = {"model": {"name": "vae", "latent": 2, "hidden": 4}, "train": settings}
    experiment["evaluate"] = {"samples": 64, "points": 5}
    return {"backends": backend, "device": "cpu", "experiments": {"e": experiment}}


def assert_as_unbroken(workspace):
    (training,) = Grid(load_study(workspace.config).config).trainings
    setup, recipe = training.setup, training.recipe
    data, model = make_data(setup.data), setup.model.build(64)
    start = Checkpoint.start(model.initial(data.train, recipe.seed))
    expected = train(load_backend(setup.backend, "cpu", "float32"), model, data, recipe, start, 3)
    stored = xr.load_dataset(workspace.path / training.checkpoint(3))
    assert all((stored[name] == value).all() for name, value in expected.state.parameters.items())
    curve = xr.load_dataset(workspace.path / TARGET).train_bound.squeeze()
    assert curve.values.tolist() == list(expected.train_bound)
    assert [
        p.name for p in workspace.path.glob("results/e/runs/*/*/*.nc") if "step" in p.name
    ] == []


def wait_for(workspace, process, pattern):
    while not (found := list(workspace.path.glob(f"results/e/runs/*/*/{pattern}"))):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)
    return found[0]


@pytest.mark.parametrize("backend", ["torch", "tfp"])
@pytest.mark.slow
def test_after_kill_9_the_same_command_gives_an_unbroken_runs_result(empty, backend):
    empty.config = study(backend, minutes=0.002)
    with empty.start(TARGET) as process:
        wait_for(empty, process, "step-???.nc")
        wait_for(empty, process, ".*.tmp")  # in the middle of a write
        os.killpg(process.pid, signal.SIGKILL)
    step = max(int(path.stem[5:]) for path in empty.path.glob("results/e/runs/*/*/step-*.nc"))
    assert 0 < step < 3 * 750
    empty.snakemake(TARGET)
    assert f"from step {step:,}" in next(empty.path.glob("logs/e/train_model/*/*")).read_text()
    assert_as_unbroken(empty)


@pytest.mark.slow
def test_sigterm_saves_the_run_and_a_second_study_is_kept_out(empty):
    empty.config = study("torch", minutes=60)
    with empty.start(TARGET) as process:
        wait_for(empty, process, ".lock")
        time.sleep(0.1)
        os.killpg(process.pid, signal.SIGSTOP)
        try:
            assert "another snakemake is running" in empty.snakemake(TARGET, succeeds=False)
        finally:
            os.killpg(process.pid, signal.SIGTERM)
            os.killpg(process.pid, signal.SIGCONT)
        process.communicate()
    assert len(list(empty.path.glob("results/e/runs/*/*/step-*.nc"))) == 1
    empty.snakemake(TARGET)
    assert_as_unbroken(empty)


@pytest.mark.slow
def test_a_stack_that_is_stopped_goes_on_and_a_new_seed_trains_alone(empty):
    empty.config = study("torch", minutes=60)
    settings = empty.config["experiments"]["e"]["train"]
    settings["seeds"] = [*range(2 * os.cpu_count())]
    with empty.start(TARGET) as process:
        wait_for(empty, process, ".lock")
        time.sleep(0.5)
        os.killpg(process.pid, signal.SIGTERM)
        process.communicate()
    saved = [path.name for path in empty.path.glob("results/e/runs/*/*/step-*.nc")]
    assert saved and all(saved.count(name) >= 2 for name in saved)
    empty.snakemake(TARGET)
    stored = xr.load_dataset(empty.path / TARGET).squeeze()
    backend = load_backend("torch", "cpu", "float32")
    for training in Grid(load_study(empty.config).config).trainings[:2]:
        data, model, recipe = (
            make_data(training.setup.data),
            training.setup.model.build(64),
            training.recipe,
        )
        start = Checkpoint.start(model.initial(data.train, recipe.seed))
        alone = train(backend, model, data, recipe, start, 3).train_bound
        assert stored.train_bound.sel(seed=recipe.seed).values == pytest.approx(alone, 1e-5)
    settings["seeds"].insert(0, 1000)
    assert empty.pending()["train_model"] == 1
