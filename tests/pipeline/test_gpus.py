"""The workstation's profile. The devices are made up, so the config says `device: cpu`."""

import json
import re
import shutil

import pytest
from helpers import ROOT

PROFILE = "--profile", ROOT / "profiles" / "gpus"


@pytest.mark.slow
def test_a_job_that_asks_for_a_gpu_sees_only_its_own(empty, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    shutil.copy(ROOT / "tests/slurm/steered.py", empty.path)
    (empty.path / "slow").touch()
    train = {"runs": {"estimator": "steered.py:iwae"}, "epochs": 1, "batch_size": 1}
    experiment = {"model": {"name": "gaussian", "points": 10}, "train": train | {"seeds": [0, 1]}}
    empty.config = {"backends": "torch", "device": "cpu", "experiments": {"e": experiment}}
    empty.snakemake("--until", "train_model", *PROFILE)
    calls = [*map(json.loads, (empty.path / "calls").read_text().splitlines())]
    first, second = (call for call in calls if call["rule"] == "train_model")
    overlapped = first["pid"] in second["running"]
    assert {first["gpu"], second["gpu"]} in ([{"3", "5"}] if overlapped else [{"3", "5"}, {"3"}])


def test_the_profile_counts_the_gpus_and_needs_a_gpu_study(empty, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,6")
    empty.config = {"backends": "torch", "experiments": {"e": {"model": "gaussian", "train": {}}}}
    assert re.search(r"Provided resources: gpu=\D*3\b", empty.snakemake("--touch", *PROFILE))
    refused = empty.snakemake(*PROFILE, "--config", "seed=1", succeeds=False)
    assert "the profile shares out GPUs, but gpu is false" in refused


def test_a_gpu_study_is_refused_on_a_machine_without_one(empty, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    empty.config = {"gpu": True, "experiments": {"e": {"model": "gaussian", "train": {}}}}
    assert "gpu is true, but this machine has no GPU" in empty.snakemake(succeeds=False)
    assert not (empty.path / "results").exists()
