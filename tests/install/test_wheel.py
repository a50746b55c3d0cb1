"""An install that has no checkout, and only PyTorch."""

import os
import subprocess
import sys

import pytest
import yaml
from helpers import ROOT

pytestmark = pytest.mark.wheel


def test_a_wheel_and_a_git_url_run_a_study_outside_the_checkout(tmp_path):
    venv, study = tmp_path / "new env", tmp_path / "my study"
    clean = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "VIRTUAL_ENV"))}

    def run(*command, cwd=tmp_path, succeeds=True):
        env = clean | {"PATH": f"{venv / 'bin'}:/usr/bin:/bin"}
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    run(sys.executable, "-m", "venv", venv)
    run("pip", "wheel", "--no-deps", ROOT)
    (wheel,) = tmp_path.glob("snrbench-*.whl")
    run("pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", f"{wheel}[torch]")
    assert "tensorflow" not in run("pip", "list")

    run("snrbench", "init", study)
    run("snrbench", "init", study, "--envs")
    assert "Congratulations" in run("snakemake", "--lint", cwd=study)
    for part in ("profiles/slurm/config.yaml", "envs/torch.yaml"):
        assert (study / part).read_bytes() == (ROOT / part).read_bytes()
    default = run("snakemake", "--dry-run", cwd=study)
    assert "snr/torch" in default
    assert "snr/tfp" not in default

    # The default study is too long for a test, so the file that `init` wrote gets a smaller one.
    file = study / "config/config.yaml"
    model, train = {"name": "vae", "latent": 2, "hidden": 4}, {"epochs": 1, "batch_size": 500}
    small = {"model": model, "train": train, "snr": {"K": 2, "replicates": 20, "reference_K": 9}}
    small["evaluate"] = {"samples": 64}
    file.write_text(
        yaml.safe_dump(yaml.safe_load(file.read_text()) | {"experiments": {"e": small}})
    )
    refused = run(
        "snakemake", "--cores", "all", "--config", "backends=tfp", cwd=study, succeeds=False
    )
    assert "pip install 'snrbench[tfp]'" in refused
    assert not (study / "results").exists()
    run("snakemake", "--cores", "all", cwd=study)
    assert 'href="e.html' in (study / "reports/index.html").read_text()
    run("snakemake", "--report", "workflow.html", cwd=study)
    assert "e.html" in (study / "workflow.html").read_text()

    # From the last commit, so this part doesn't see changes that are not committed.
    run("pip", "install", "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    run("snrbench", "init", tmp_path / "from git")
    assert "render_index" in run("snakemake", "--dry-run", cwd=tmp_path / "from git")
