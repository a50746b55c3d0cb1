"""`snrbench advise`, which runs a trial through Snakemake."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
import yaml

from snrbench import cli
from snrbench.core.errors import UserError

COMMAND = [sys.executable, "-m", "snrbench", "advise", "vae", "--data", "my points.csv"]
COMMAND += ["--samples", "1", "--epochs", "1"]


@pytest.fixture(scope="module")
def advised(tmp_path_factory):
    """A folder in which COMMAND has run, and what that printed."""
    folder = tmp_path_factory.mktemp("advised")
    np.savetxt(folder / "my points.csv", np.sin(np.arange(200).reshape(40, 5)) ** 2, "%.3f", ",")
    return folder, subprocess.check_output(COMMAND, cwd=folder, text=True)


@pytest.mark.slow
@pytest.mark.xdist_group("advised")
def test_a_file_gets_advice_and_a_second_call_trains_nothing(advised):
    (folder, said), study = advised, advised[0] / "advice-study"
    rows = xr.load_dataset(study / "results/advice/advice.nc").squeeze("budget").to_dataframe()
    ((_, winner),) = rows[rows.recommended].iterrows()
    assert (
        f"Use {winner.estimator} with M = 1 and K = 1, at a rate of {winner.learning_rate:g}."
        in said
    )
    assert "held out" in said and "Take care" not in said

    made = {path: path.stat().st_mtime_ns for path in study.glob("results/**/*.nc")}
    assert subprocess.check_output(COMMAND, cwd=folder, text=True) == said
    assert made == {path: path.stat().st_mtime_ns for path in study.glob("results/**/*.nc")}


@pytest.mark.slow
@pytest.mark.xdist_group("advised")
def test_a_second_trial_keeps_its_edits_and_no_command_gives_the_firsts_answer(advised, tmp_path):
    folder, study = advised[0], shutil.copytree(advised[0] / "advice-study", tmp_path / "study")
    command, file = [*COMMAND, "--directory", study], study / "advise.yaml"
    export = ["export", str(study), str(tmp_path / "w.safetensors")]
    cli.app(export, standalone_mode=False)
    edited = file.read_text().replace("0.03]", "0.02] # my rates")
    assert "my rates" in edited
    file.write_text(edited)

    options = {"cwd": folder, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **options) as running:
        try:
            assert any(line.startswith("Read ") for line in running.stderr)
            os.killpg(running.pid, signal.SIGSTOP)
            other = subprocess.run([*command, "--epochs", "2"], **options)
        finally:
            os.killpg(running.pid, signal.SIGKILL)
    assert other.returncode == 1 and "another trial is running" in other.stderr
    assert file.read_text() == edited
    with pytest.raises(UserError, match="no finished training of the study that last started"):
        cli.app(export, standalone_mode=False)


def test_an_edited_config_that_disagrees_with_the_command_is_left_alone(tmp_path):
    experiment = {"model": "vae", "advice": {"samples": 4, "trial": {"epochs": 9}}}
    edited = yaml.safe_dump({"experiments": {"advice": experiment}})
    (file := tmp_path / "advise.yaml").write_text(edited)
    words = ["advise", "vae", "--samples", "4", "--epochs", "1", "--directory", str(tmp_path)]
    with pytest.raises(UserError, match=r"advice\.trial\.epochs is 9 in it, and 1 here"):
        cli.app(words, standalone_mode=False)
    assert file.read_text() == edited


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give a budget"),
        (["--samples", "4", "--data", "missing.csv"], "missing.csv"),
        (["--samples", "4", "--directory", "."], "holds another study"),
    ],
)
def test_a_bad_call_writes_nothing(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").mkdir()
    with pytest.raises(UserError, match=message):
        cli.app(["advise", "vae", *words], standalone_mode=False)
    assert [path.name for path in tmp_path.iterdir()] == ["results"]
