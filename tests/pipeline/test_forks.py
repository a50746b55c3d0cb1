"""Jobs that are forked from a server."""

import json
import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import xarray as xr
from helpers import ROOT
from stored import config_of, make

from snrbench.pipeline.config.files import read_yaml
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.train_model import train_jobs
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.forks import IMPORTS, _backend, allow_servers


def start(job, settings=None):
    command = [sys.executable, "-m", "snrbench", "job", job.rule, settings or job.to_json()]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def until(condition):
    end = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return found


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Linux only")
def test_a_forked_job_is_as_a_fresh_one_and_its_server_outlasts_its_failures(tmp_path, monkeypatch):
    def training(seed, epochs):
        train = {"runs": {"K": 2}, "epochs": epochs, "seeds": [seed]}
        model = {"name": "gaussian", "dim": 2, "points": 8}
        return train_jobs(Grid(config_of({"model": model, "train": train}, backends="torch")))[0]

    def under_way(seed):
        process = start(long := training(seed, 10**6))
        until((long.output.parent / ".lock").exists)
        time.sleep(0.5)
        (server,) = (
            p
            for p in psutil.process_iter()
            if "serve" in p.cmdline() and p.children() and p.cwd() == str(tmp_path)
        )
        return process, server, *server.children()

    monkeypatch.chdir(tmp_path)
    expected = xr.load_dataset(make(short := training(0, 2)))
    for path in short.output.parent.iterdir():
        path.unlink()
    monkeypatch.setenv("SNRBENCH_SERVERS", "")
    with allow_servers(True) as folder:
        process, server, job = under_way(1)
        process.terminate()
        assert "SIGTERM stopped" in process.communicate()[1] and process.returncode == 1

        process, _, job = under_way(2)
        job.kill()
        assert "killed by SIGKILL" in process.communicate()[1]
        assert process.returncode == 128 + signal.SIGKILL

        process, same, job = under_way(3)
        process.kill()
        process.communicate()
        until(lambda: not job.is_running())
        assert same == server

        with start(short) as process:
            assert process.wait() == 0
        assert xr.load_dataset(short.output).equals(expected)
        assert Path(folder).stat().st_mode & 0o077 == 0
    until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    assert allow_servers(False) is None and "SNRBENCH_SERVERS" not in os.environ


def test_a_server_finds_all_that_it_imports():
    """Otherwise it would end at once, and every job would silently start afresh."""
    assert all(find_spec(module) for modules in IMPORTS.values() for module in modules)


def test_each_job_of_the_default_study_asks_for_its_own_frameworks_server():
    plan = Plan(load_study(read_yaml(ROOT / "config/config.yaml")))
    for job in (one for one in plan.jobs.values() if not one.awaits):
        expected = job.runs_on.backend if job.runs_on else "none"
        assert _backend(json.loads(job.to_json())) == expected, job.rule
