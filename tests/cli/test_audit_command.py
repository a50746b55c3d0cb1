"""`snrbench audit`, as a user's CI would run it."""

import numpy as np
import pytest
import xarray as xr
from helpers import ROOT

from snrbench import cli
from snrbench.core.errors import UserError

NOISY = "\n\ndef noisy(model, x):\n    return with_other_noise(iwae)(model, x)\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text((ROOT / "tests/losses.py").read_text() + NOISY)
    np.save("points.npy", np.random.default_rng(0).integers(2, size=(30, 6)).astype(float))


def audit(loss, *words):
    words = ["audit", "mine.py:Vae", loss, "--data", "points.npy", "--replicates", "200", *words]
    return cli.app(words, standalone_mode=False)


@pytest.mark.parametrize(
    ("loss", "status", "said"),
    [("dreg", 0, "behaves like dreg"), ("stl", 1, "is that of stl"), ("noisy", 3, "unresolved")],
)
def test_its_exit_status_is_the_verdict(capsys, loss, status, said):
    assert audit(f"mine.py:{loss}", "-K", "8", "--batch-size", "5", "--out", "audit.nc") == status
    assert said in capsys.readouterr().out
    assert xr.load_dataset("audit.nc").attrs["rows"] == 5


def test_a_loss_that_is_not_there():
    with pytest.raises(UserError, match="dregg"):
        audit("mine.py:dregg")
