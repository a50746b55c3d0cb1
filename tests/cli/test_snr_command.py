"""`snrbench snr`."""

import json
import sys

import numpy as np
import pytest
import xarray as xr
from helpers import DATA

from snrbench import cli
from snrbench.core.errors import UserError

SMALL = DATA / "gaussian-small.json"


def snr(out, *arguments, params=SMALL):
    words = ["snr", "--params", str(params), "--out", str(out), *arguments]
    cli.app(words, standalone_mode=False)
    return xr.load_dataset(out)


def test_a_cell_has_the_documented_layout(tmp_path):
    estimators = ["--estimator", "IWAE", "--estimator", "ciwae:beta=.50"]
    cell = snr(
        tmp_path / "a b" / "cell.nc", *estimators, "-M", "4", "-K", "16", "--replicates", "2"
    )
    assert cell.grad_mean.dims == ("backend", "estimator", "M", "K", "coordinate")
    assert cell.estimator.values.tolist() == ["iwae", "ciwae:beta=0.5"]
    assert (cell.backend.item(), cell.M.item(), cell.K.item()) == ("torch", 4, 16)
    assert cell.parameter.values.tolist() == ["mu"] * 3 + ["A"] * 9 + ["b"] * 3
    assert cell["index"].values.tolist() == [*range(3), *range(9), *range(3)]
    assert cell.role.values.tolist() == ["theta"] * 3 + ["phi"] * 12
    assert np.isfinite(cell.snr_plugin).all()
    assert cell.grad_kurtosis.isnull().all()
    assert cell.snr.dims == cell.snr_low.dims == cell.snr_exact.dims == cell.grad_mean.dims
    assert cell.snr_low.isnull().all()
    assert cell.snr_exact.notnull().all("coordinate").values.ravel().tolist() == [True, True]
    assert all({"long_name", "units"} <= set(v.attrs) for v in cell.variables.values())
    assert {"format_version", "config", "seed", "git_commit", "device"} <= set(cell.attrs)
    assert "torch" in json.loads(cell.attrs["versions"])


def test_the_command_takes_a_list_of_estimators_but_no_grid(tmp_path):
    cell = snr(tmp_path / "c.nc", "--estimator", "dreg,IWAE", "--replicates", "1e1")
    assert cell.estimator.values.tolist() == ["dreg", "iwae"]
    with pytest.raises(UserError, match="one number each"):
        snr(tmp_path / "c.nc", "-K", "1, 10")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-K", "0"], "K: must be at least 1, not 0"),
        (["--params", "none.json"], "No such file"),
        (["--model", "vae"], "can't be read as netCDF"),
    ],
)
def test_an_error_is_one_line_and_keeps_the_old_output(
    tmp_path, monkeypatch, capfd, arguments, message
):
    out = tmp_path / "cell.nc"
    out.write_text("earlier")
    monkeypatch.setattr(
        sys, "argv", ["snrbench", "snr", "--params", str(SMALL), "--out", str(out), *arguments]
    )
    with pytest.raises(SystemExit, match=message) as stop:
        cli.main()
    assert "\n" not in stop.value.code + capfd.readouterr().err
    assert out.read_text() == "earlier"
