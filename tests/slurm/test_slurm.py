"""Studies on a real Slurm. Its GPUs are fake, so a config with `gpu` says `device: cpu`.

The xdist groups take about as long as each other, and `make test-slurm` has a worker for each.
"""

import re
import shutil
import signal
import subprocess
import time
from contextlib import chdir
from pathlib import Path

import pytest
import xarray as xr
import yaml
from mock_cluster import generic_profile
from stored import make

from snrbench.backends import load_backend
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.kinds.prepare_data import make_data
from snrbench.plugins.estimators import load_estimators
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.loop import train

pytestmark = pytest.mark.slurm

STEERED = "steered.py:iwae"
MODEL = {"name": "gaussian", "dim": 2, "points": 100, "offset": 0.3}
TRAIN = {"runs": {"estimator": STEERED, "K": 3}, "epochs": 20, "batch_size": 2}
SNR = {"estimators": STEERED, "K": [1, 3, 5], "replicates": 50}


def the_training(study):
    experiments = {"run": study.config["experiments"]["run"]}
    config = load_study(study.config | {"experiments": experiments}, beside=[study.path]).config
    return Grid(config).trainings[0]


def curves(study):
    """The training's output, which has a digest in its name."""
    return str(the_training(study).curves)


def saved_step(study):
    steps = study.path.glob("results/run/runs/*/*/step-*.nc")
    return max((int(path.stem[5:]) for path in steps), default=0)


def assert_as_unbroken(study):
    training = the_training(study)
    setup, recipe = training.setup, training.recipe
    data, model = make_data(setup.data), setup.model.build(2)
    start = Checkpoint.start(model.initial(data.train, recipe.seed))
    (iwae,) = load_estimators(["iwae"], None, "torch")
    backend = load_backend("torch", "cpu", "float32")
    expected = train(backend, model, data, recipe, start, TRAIN["epochs"], estimator=iwae)
    (path,) = study.path.glob("results/run/runs/*/*/epoch-*.nc")
    stored = xr.load_dataset(path)
    assert all((stored[name] == value).all() for name, value in expected.state.parameters.items())
    assert stored.train_bound.values.tolist() == list(expected.train_bound)


def asks_for_gpu(job):
    return "gpu" in job.get("TresPerJob", "")


@pytest.mark.xdist_group("gpus")
def test_a_study_asks_for_gpus_where_it_should_and_equals_a_local_one(study, new_study):
    experiment = {"model": MODEL, "train": TRAIN | {"seeds": [0, 1, 2]}, "snr": SNR | {"seeds": 0}}
    experiment["evaluate"] = {"samples": 100}
    cluster = {"gpu_type": "fake-80gb", "gpu_partition": "accelerated"}
    study.use({"run": experiment}, gpu=True, cluster=cluster)
    (study.path / "slow").touch()
    with study.running():
        study.until(lambda: len(study.calls("train_model")) == 2)
        (waiting,) = study.until(
            lambda: [j for j in study.jobs() if j["JobState"] == "PENDING"][:1]
        )
        assert asks_for_gpu(waiting)
        assert sorted(call["gpu"] for call in study.calls("train_model")) == ["0", "1"]
        assert re.search(r"^train_model +0 +2 +0 +1$", study.snrbench("status"), re.MULTILINE)
        (study.path / "slow").unlink()
        study.finish()

    jobs = study.jobs()
    assert {(job["JobState"], job["Account"]) for job in jobs} == {("COMPLETED", "my-lab")}
    heavy = [job for job in jobs if re.search("train_model|evaluate|measure_cost", job["Comment"])]
    assert len(heavy) == 7
    assert [job for job in jobs if asks_for_gpu(job)] == heavy
    assert {(j["TresPerJob"], j["Partition"]) for j in heavy} == {
        ("gres:gpu:fake-80gb:1", "accelerated")
    }
    assert {job["Partition"] for job in jobs if job not in heavy} == {"compute"}
    for job in heavy:
        assert sum(j["StartTime"] <= job["StartTime"] < j["EndTime"] for j in heavy) <= 2
    cells = study.calls("measure_snr")
    assert len(cells) == 3
    assert {(cell["slurm"], cell["gpu"]) for cell in cells} == {(cells[0]["slurm"], None)}
    assert (study.path / "reports/index.html").exists()

    local = new_study("local")
    local.use({"run": experiment})
    with chdir(local.path):
        jobs = dataset_jobs(load_study(local.config).config, "run")
        for output in (make(jobs[kind]) for kind in ("snr", "training")):
            xr.testing.assert_equal(xr.load_dataset(study.path / output), xr.load_dataset(output))


@pytest.mark.xdist_group("trainings")
def test_a_training_outlasts_a_cancel_a_requeue_and_the_time_limit(study):
    # With checkpoints an hour apart, only the signal can have saved a step.
    run = {"model": MODEL, "train": TRAIN | {"checkpoint_minutes": 60}}
    study.use({"run": run}, cluster={"max_minutes": 5})
    (study.path / "slow").touch()
    steps = []

    def attempt(number):
        """Its job, once it has trained a little."""
        study.until(lambda: len(study.calls("train_model")) == number)
        steps.append(saved_step(study))
        time.sleep(4)
        return study.calls("train_model")[-1]["slurm"]

    # One retry, for two failures: an attempt that moves the run on doesn't count.
    with study.running(curves(study), "--retries", "1"):
        subprocess.run(["scancel", attempt(1)], check=True)
        requeued = attempt(2)
        subprocess.run(["scontrol", "requeue", requeued], check=True)
        assert attempt(3) == requeued
        subprocess.run(["scontrol", "update", f"JobId={requeued}", "EndTime=now+1"], check=True)
        attempt(4)
        (study.path / "slow").unlink()
        study.finish()
    assert 0 == steps[0] < steps[1] < steps[2] < steps[3]
    jobs = [job for job in study.jobs() if "train_model" in job["Comment"]]
    assert [job["JobState"] for job in jobs] == ["CANCELLED", "TIMEOUT", "COMPLETED"]
    assert jobs[0]["TimeLimit"] == jobs[2]["TimeLimit"] == "00:05:00"
    assert [job["MinMemoryNode"] for job in jobs] == ["1300M", "2600M", "3900M"]
    log = next(study.path.glob("logs/run/train_model/*/*")).read_text()
    assert f"goes on from step {steps[3]}" in log
    assert_as_unbroken(study)


@pytest.mark.xdist_group("kills")
def test_after_snakemake_is_killed_the_same_command_redoes_nothing(study):
    run = {"model": MODEL, "train": TRAIN | {"checkpoint_minutes": 0.01}}
    study.use({"run": run, "cells": {"model": MODEL, "snr": SNR | {"K": [1, 3]}}})
    targets = curves(study), "results/cells/snr.nc"
    for name in ("slow", "hold"):
        (study.path / name).touch()
    with study.running(*targets):
        study.until(lambda: saved_step(study) and study.calls("measure_snr"))
        study.process.send_signal(signal.SIGKILL)
    finished = {path: path.stat().st_mtime_ns for path in study.path.glob("results/*/jobs/**/*.*")}
    assert len(finished) == 5
    assert re.search(r"seed0 +running +[\d.]+ of 20 ", study.snrbench("status"))

    with study.running(*targets):
        # The first Snakemake's training still runs, and the second's has to wait for it.
        (log,) = study.path.glob("logs/run/train_model/*/")
        study.until(lambda: any("Waiting for" in path.read_text() for path in log.iterdir()))
        for name in ("slow", "hold"):
            (study.path / name).unlink()
        study.finish()
    assert len(study.calls("train_model")) == 1
    assert sorted(cell["K"] for cell in study.calls("measure_snr")) == [1, 3]
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert_as_unbroken(study)


@pytest.mark.xdist_group("failures")
def test_a_job_that_fails_for_good_leaves_the_others_and_a_partial_report(study):
    study.use({"cells": {"model": MODEL, "snr": SNR}}, device="auto")
    (study.path / "fail-3").touch()
    with study.running("results/cells/snr.nc", "--retries", "1"):
        study.finish(succeeds=False)
    *first, again = cells = study.calls("measure_snr")
    assert (sorted(cell["K"] for cell in first), again["K"]) == ([1, 3, 5], 3)
    assert len({cell["slurm"] for cell in first}) == 1
    assert {cell["gpu"] for cell in cells} == {""}  # it asked for none, so it sees none
    for cell in cells:  # they took turns
        assert [other for other in cells if other["pid"] in cell["running"]] == [cell]
    (log,) = (p.relative_to(study.path) for p in study.path.glob("logs/cells/*snr/*/M1-K3-*"))
    assert str(log) in study.console
    assert "a planted failure" in study.console

    status = study.snrbench("status")
    assert re.search(r"^measure_snr +2 +0 +1 +0$", status, re.MULTILINE)
    assert f"Failed: SNR on torch at M = 1, K = 3\n  a planted failure\n  {log}" in status
    study.snrbench("report")
    page = (study.path / "partial-report/cells.html").read_text()
    assert "SNR on torch at M = 1, K = 3" in page
    assert "SNR on torch at M = 1, K = 5" not in page
    partial = xr.load_dataset(study.path / "partial-report/cells/snr.nc").squeeze()
    assert partial.stopped_by.values.tolist() == ["count", "missing", "count"]
    assert partial.grad_mean.notnull().all("coordinate").values.tolist() == [True, False, True]


@pytest.mark.xdist_group("gpus")
def test_the_generic_profile_runs_with_sbatch_and_notices_a_killed_job(study):
    (study.path / "profiles/generic/config.yaml").write_text(yaml.dump(generic_profile("slurm")))
    study.use({"run": {"model": MODEL, "train": TRAIN}}, gpu=True)
    (study.path / "slow").touch()
    options = ["--profile", "profiles/generic", *study.quick]
    with study.running(curves(study), options=options):
        (first,) = study.until(lambda: study.calls("train_model"))
        subprocess.run(["scancel", first["slurm"]], check=True)
        study.until(lambda: len(study.calls("train_model")) == 2)
        (study.path / "slow").unlink()
        study.finish()
    assert [asks_for_gpu(job) for job in study.jobs()] == [False, True, True]
    assert_as_unbroken(study)


@pytest.mark.xdist_group("kills")
def test_a_trials_runs_are_submitted_stage_by_stage(study):
    trial = {"epochs": 2, "learning_rate": 0.01, "seeds": [0, 1], "score_samples": 64}
    study.use(
        {"run": {"model": MODEL, "advice": {"samples": 1, "trial": trial | {"estimators": "iwae"}}}}
    )
    with study.running("results/run/advice.nc"):
        study.finish()
    assert sum("train_trial_run" in job["Comment"] for job in study.jobs()) == 3
    assert xr.load_dataset(study.path / "results/run/advice.nc").recommended.item()


@pytest.mark.xdist_group("trainings")
def test_jobs_outlast_a_preemption_and_a_stopped_controller_and_accounting(study):
    """On a Slurm of its own, since the other tests need theirs."""
    shutil.copy(Path(__file__).with_name("outage.smk"), study.path / "Snakefile")
    study.use({})
    with study.running(within=[Path(__file__).with_name("with-slurm")]):
        study.finish()
    first, _ = (study.path / "attempts").read_text().split()
    assert f"Slurm won't run job {first} again: PREEMPTED" in study.console
    assert study.console.count("has been submitted") == 3
    assert "Error in rule late" not in study.console
    assert "waits for the scheduler" in study.console
