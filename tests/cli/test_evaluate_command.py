"""`snrbench evaluate`, and a study that only scores a model's weights."""

import shutil

import numpy as np
import pytest
import torch
import xarray as xr
from helpers import ROOT
from linear import Linear
from workspace import Workspace

from snrbench import UserError, cli
from snrbench.pipeline.config.load import load_study


@pytest.fixture
def exact(tmp_path, monkeypatch):
    """Each point's log p(x), under weights that the model's own code doesn't make."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "tests/linear.py", "mine.py")
    model = Linear()
    model.W.data *= 0.5
    model.A.data *= 0.8
    x, exact = model.simulated(40)
    torch.save(model.state_dict(), "weights.pt")
    np.savetxt("points.csv", x, delimiter=",")
    with (tmp_path / "mine.py").open("a") as file:
        file.write(
            "\nclass Mine(Linear):\n"
            "    def __init__(self):\n"
            "        super().__init__()\n"
            "        self.offset, self.scale = self.offset.float(), 2 * self.scale.float()\n"
        )
    return exact


def test_the_command_scores_every_point_of_a_file(exact, capsys):
    words = "evaluate mine.py:Mine --weights weights.pt --data points.csv --out found.nc"
    cli.app(words.split(), standalone_mode=False)
    assert "over 40 points. That is settled" in capsys.readouterr().out
    found = xr.load_dataset("found.nc")
    np.testing.assert_allclose(found.point_log_p, exact, atol=0.3)
    assert found.log_p == pytest.approx(exact.mean(), abs=0.05)


@pytest.mark.slow
def test_a_study_with_no_training_scores_the_weights(exact, tmp_path):
    model, study = {"name": "mine.py:Mine", "weights": "weights.pt"}, Workspace(tmp_path)
    data = {"name": "file", "path": "points.csv", "test_path": "points.csv"}
    experiment = {"model": model, "data": data, "evaluate": {"tolerance": 0.05}}
    study.config = {"device": "cpu", "experiments": {"e": experiment}}
    study.snakemake()
    found = xr.load_dataset("results/e/evaluation.nc")
    assert found.converged and found.log_p == pytest.approx(exact.mean(), abs=0.05)
    page = (tmp_path / "reports/e.html").read_text()
    assert "within 0.05 nats of log p(x)" in page and "none has collapsed" in page
    assert not study.pending()


@pytest.mark.parametrize(
    ("experiment", "said"),
    [
        ({"model": "vae", "evaluate": {"tolerance": 0.1}}, "Add a train section"),
        ({"model": "vae", "train": {"epochs": 1}, "evaluate": {"K": 10}}, "evaluate.samples"),
        ({"model": "mine.py:Mine", "evaluate": {"samples": 10}}, "write K in place of samples"),
        ({"model": "vae", "train": {"kl_weight": -1}}, "kl_weight"),
    ],
)
def test_a_config_that_asks_for_the_impossible_says_why(exact, experiment, said):
    with pytest.raises(UserError, match=said):
        load_study({"experiments": {"e": experiment | {"data": "points.csv"}}})
