"""`snrbench advise`, which runs a trial through Snakemake."""

import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from snrbench import cli
from snrbench.core.errors import UserError


@pytest.mark.slow
def test_a_file_gets_advice_and_a_second_call_trains_nothing(tmp_path):
    np.savetxt(tmp_path / "my points.csv", np.sin(np.arange(200).reshape(40, 5)) ** 2, "%.3f", ",")
    command = [sys.executable, "-m", "snrbench", "advise", "vae", "--data", "my points.csv"]
    command += ["--samples", "1", "--epochs", "1"]
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    study = tmp_path / "advice-study"
    rows = xr.load_dataset(study / "results/advice/advice.nc").squeeze("budget").to_dataframe()
    ((_, winner),) = rows[rows.recommended].iterrows()
    assert f"Use {winner.estimator} with K = 1 at a rate of {winner.learning_rate:g}." in said
    assert "held out" in said

    made = {path: path.stat().st_mtime_ns for path in study.glob("results/**/*.nc")}
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == said
    assert made == {path: path.stat().st_mtime_ns for path in study.glob("results/**/*.nc")}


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
