"""The monitor in a caller's PyTorch loop."""

import math
import random

import numpy as np
import pytest
import torch
from losses import Vae, small
from torch import nn

import snrbench
from snrbench import UserError


class Restless(Vae):
    """Has dropout and running statistics, and draws from Python's and NumPy's generators."""

    def __init__(self):
        super().__init__()
        self.encoder.insert(1, nn.BatchNorm1d(8))
        self.encoder.insert(2, nn.Dropout(0.2))

    def q(self, x):
        random.random(), np.random.random()  # noqa: NPY002
        return super().q(x)


def run(watched):
    model, x = small(kind=Restless)
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    optimiser, logged = torch.optim.Adam(model.parameters(), 0.01), []
    monitor = snrbench.Monitor(model, every=4, replicates=20)
    for _ in range(6):
        optimiser.zero_grad()
        loss = snrbench.loss(model, x)
        logged.append(monitor.step(x) if watched else {})
        loss.backward()
        optimiser.step()
    after = torch.rand(()).item(), random.random(), np.random.random()  # noqa: NPY002
    return model.state_dict(), after, logged, monitor


def test_a_run_is_bit_for_bit_the_same():
    (plain, after, *_), (state, watched_after, logged, monitor) = run(False), run(True)
    torch.testing.assert_close(state, plain, rtol=0, atol=0)
    assert after == watched_after
    assert [bool(one) for one in logged] == [True, False, False, False, True, False]
    assert {type(value) for value in logged[4].values()} == {float}
    history = monitor.history()
    assert {name: values.item() for name, values in history.sel(step=4).items()} == logged[4]
    assert all(one.attrs["long_name"] for one in history.variables.values())
    assert "snr_high" in monitor.chart().to_json()


def test_its_numbers_are_those_of_measure():
    model, x = small()
    with torch.no_grad(), torch.autocast("cpu"):
        found = snrbench.Monitor(model, "iwae", 2, 5, replicates=400).step(x)
    snr = snrbench.measure(model, x, "iwae", 2, 5, replicates=4000, reference_K=None).squeeze()
    for role in ("theta", "phi"):
        expected = snr.snr_mean.sel(part=role)
        assert found[f"snr_{role}_low"] < expected < found[f"snr_{role}_high"] < 1.4 * expected
    assert found["ess"] == pytest.approx(snr.ess.item(), 0.02)


@pytest.mark.filterwarnings("ignore:the monitor has no numbers")
def test_a_run_that_diverges_goes_on_and_a_wrong_start_does_not():
    model, x = small()
    with pytest.raises(UserError, match="needs K ≥ 2"):
        snrbench.Monitor(model, "vimco", K=1).step(x)
    monitor = snrbench.Monitor(model, every=1, replicates=20)
    monitor.step(x)
    nn.init.constant_(model.encoder[0].bias, math.nan)
    assert math.isnan(monitor.step(x)["snr_phi"])
