import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml
from mock_cluster import findings

from snrbench.pipeline.commands.scaffold import write_workflow

QUICK = ["--seconds-between-status-checks", "1", "--latency-wait", "2"]
SLURM = ["--profile", "profiles/slurm", *QUICK, "--slurm-init-seconds-before-status-checks", "1"]
PATIENCE = 600  # seconds, so that a bug fails and doesn't hang


class Study:
    """A folder from `snrbench init`, with the config to run in it."""

    quick = QUICK

    def __init__(self, path):
        self.path, self.config, self.process = path, {}, None
        write_workflow(path)
        shutil.copy(Path(__file__).with_name("steered.py"), path)
        # What a user sets.
        profile = path / "profiles/slurm/config.yaml"
        profile.write_text(re.sub(r"# (slurm[\w-]+: )", r"\1", profile.read_text()))

    def use(self, experiments, **settings):
        self.config = {"backends": "torch", "device": "cpu", "experiments": experiments} | settings
        (self.path / "my.yaml").write_text(yaml.safe_dump(self.config))

    @contextmanager
    def running(self, *arguments, options=SLURM, within=()):
        command = [*within, sys.executable, "-m", "snakemake", *arguments, *options]
        command += ["--configfile", "my.yaml"]
        with (self.path / "console").open("w") as console:
            self.process = subprocess.Popen(
                command,
                cwd=self.path,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    @property
    def console(self):
        return (self.path / "console").read_text()

    def finish(self, succeeds=True):
        assert (self.process.wait(PATIENCE) == 0) == succeeds, self.console

    def until(self, condition):
        end = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert self.process.poll() is None, self.console
            assert time.monotonic() < end, self.console
            time.sleep(0.3)
        return found

    def snrbench(self, command):
        return subprocess.check_output(
            [sys.executable, "-m", "snrbench", command, self.path], text=True
        )

    def doctor(self, *arguments):
        """Its exit status, and for each job each check's verdict and text."""
        command = [sys.executable, "-m", "snrbench", "doctor", "--profile", "profiles/slurm"]
        command += ["--configfile", "my.yaml", *arguments]
        done = subprocess.run(command, cwd=self.path, stdout=subprocess.PIPE, text=True)
        print(done.stdout)
        return done.returncode, findings(done.stdout)

    def calls(self, rule):
        """The processes of that rule in which the steered estimator has run."""
        file = self.path / "calls"
        lines = file.read_text().splitlines() if file.exists() else []
        return [call for call in map(json.loads, lines) if call["rule"] == rule]

    def jobs(self):
        """What Slurm knows of this study's submissions."""
        text = subprocess.check_output(["scontrol", "show", "job", "--oneliner"], text=True)
        jobs = [dict(re.findall(r"(\S+?)=(.*?)(?= +\S+=| *$)", line)) for line in text.splitlines()]
        return [job for job in jobs if job.get("WorkDir") == str(self.path)]


@pytest.fixture
def new_study(tmp_path):
    if not os.environ.get("SNRBENCH_TEST_SLURM"):
        pytest.skip("run `make test-slurm`, which starts a Slurm of its own")
    assert "ClusterName=snrbench-test" in Path("/etc/slurm/slurm.conf").read_text()
    return lambda name: Study(tmp_path / name)


@pytest.fixture
def study(new_study):
    made = new_study("a $study é")
    yield made
    for job in made.jobs():
        subprocess.run(["scancel", "--quiet", job["JobId"]], check=False)
