"""`snrbench check`."""

import shutil

import numpy as np
import pytest
from helpers import ROOT

from snrbench import cli
from snrbench.core.errors import UserError

MODEL, BLEND = "conv_vae.py:ConvVae", "new_estimator.py:blend"
WIDE = """
from torch import nn
from torch.distributions import Normal

class Wide(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.phi, self.theta = nn.Linear(features, 16), nn.Linear(8, features)

    def q(self, x):
        loc, log_scale = self.phi(x).chunk(2, 1)
        return Normal(loc, log_scale.exp())

    def log_joint(self, x, z):
        return Normal(0.0, 1.0).log_prob(z).sum(1) + Normal(self.theta(z), 1.0).log_prob(x).sum(1)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The files lie beside the config, which is not in the working directory."""
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(ROOT / "examples", tmp_path / "my files")
    shutil.copy(ROOT / "tests/own_models_tfp.py", folder)
    return folder


def test_the_check_command_takes_a_config_or_a_name(folder, capsys):
    def check(*words):
        cli.app(["check", *map(str, words)], standalone_mode=False)
        return capsys.readouterr().out

    assert "769 parameters in θ and 1,168 in φ" in check(folder / "conv_vae.yaml")
    assert "its derived twin has the same mean" in check(folder / BLEND)
    assert "K = 1 is declined: failed at new_estimator.py" in check(folder / "new_estimator.yaml")
    path = folder / "new_estimator.py"
    path.write_text(path.read_text().replace(".total", ".totl"))
    with pytest.raises(UserError, match=r"(?s)antithetic runs in no cell.*no attribute 'totl'"):
        check(folder / "new_estimator.py:antithetic")
    path = folder / "conv_vae.py"
    path.write_text(path.read_text().replace("log_prob(x).sum(1)", "log_prob(x).sum()"))
    with pytest.raises(UserError, match=r"ConvVae:\n  log_joint couples the samples"):
        check(folder / MODEL, "--data", "digits")


def test_large_values_are_not_taken_for_a_mistake_in_the_model(tmp_path, capsys):
    (tmp_path / "m.py").write_text(WIDE)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).uniform(0, 40, (50, 5)))
    cli.app(
        ["check", f"{tmp_path}/m.py:Wide", "--data", f"{tmp_path}/x.npy"], standalone_mode=False
    )
    assert "No mistake" in capsys.readouterr().out
