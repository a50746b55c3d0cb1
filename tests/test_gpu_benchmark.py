"""`python -m benchmarks gpu`, at its small size on the CPU."""

import os
import subprocess
import sys

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow

# What a bare GPU machine lacks.
LACKING = [
    "tensorflow",
    "snakemake",
    "netCDF4",
    "pydantic",
    "pyro",
    "arviz_stats",
    "sklearn",
    "pooch",
    "altair",
]


def run(folder, *parts, planted=""):
    (folder / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({LACKING}))\n{planted}"
    )
    command = [sys.executable, "-m", "benchmarks", "gpu", *parts, "--device", "cpu"]
    path = os.pathsep.join([str(folder), str(ROOT / "src")])
    done = subprocess.run(
        [*command, "--out", folder / "out.md"], cwd=ROOT, env=os.environ | {"PYTHONPATH": path}
    )
    return done.returncode, (folder / "out.md").read_text(encoding="utf-8")


def test_it_runs_on_a_bare_machine_and_says_that_it_had_no_gpu(tmp_path):
    status, text = run(tmp_path)
    assert "FAILED" not in text and not status
    assert "**no GPU**" in text and "CUDA graph was not run" in text
    assert text.count("passed") == 25 and "Table 1" in text


def test_it_goes_on_after_a_part_fails(tmp_path):
    planted = "sys.modules['benchmarks.gpu.agreement'] = None"
    status, text = run(tmp_path, "agreement", "repeats", planted=planted)
    failed, _, rest = text.partition("## repeats")
    assert status == 1 and "ModuleNotFoundError" in failed
    assert "passed" in rest and "1 failed" in rest
