"""The rules' conda environments."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
import xarray as xr
import yaml
from helpers import ROOT

from snrbench.pipeline.commands.scaffold import write_workflow

PLANNING_ONLY = ("snakemake", "tabulate")


def name_of(requirement):
    return re.match(r"[\w-]+", requirement)[0].lower()


def test_the_environments_pin_every_dependency_as_make_does():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.lower().split("==") for line in lines if "==" in line)
    pins["pytorch-cpu"], found = pins["torch"], set()
    for file in (ROOT / "envs").iterdir():
        python, *conda, _, pip = yaml.safe_load(file.read_text())["dependencies"]
        assert python == "python=3.11"
        for requirement in [*conda, *pip["pip"]]:
            assert requirement.rpartition("=")[2] == pins[name_of(requirement)], file
            found.add(name_of(requirement))
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {name_of(one) for one in needed if not one.startswith(PLANNING_ONLY)} <= found


@pytest.mark.conda
def test_snakemake_builds_the_cpu_environments_and_runs_a_study_in_them(tmp_path):
    assert shutil.which("conda"), "this test needs conda 24.7.1 or newer"
    write_workflow(tmp_path)
    prefix = ROOT / ".snakemake" / "conda"  # kept, since building takes minutes
    command = [sys.executable, "-m", "snakemake", "--cores", "all", "--conda-prefix", prefix]
    command += ["--software-deployment-method", "conda"]
    model, train = {"name": "vae", "latent": 2, "hidden": 4}, {"epochs": 1, "batch_size": 500}
    small = {"model": model, "train": train, "snr": {"K": 2, "replicates": 50, "reference_K": 9}}
    small["evaluate"] = {"samples": 64}
    (tmp_path / "config/config.yaml").write_text(yaml.safe_dump({"experiments": {"e": small}}))
    subprocess.run(command, cwd=tmp_path, check=True)

    assert (tmp_path / "results/.backends-agree").read_text().startswith("e\n")
    (cell, _) = (tmp_path / "results/e/jobs/snr/tfp").iterdir()
    versions = json.loads(xr.load_dataset(cell).attrs["versions"])
    built = {path.name.split("-")[1] for path in prefix.glob("*/conda-meta/python-3*.json")}
    assert versions["python"] in built
    assert {"snrbench", "tensorflow"} <= set(versions)
