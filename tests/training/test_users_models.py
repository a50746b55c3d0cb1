"""A study trains a user's model as the user's own loop would."""

from contextlib import chdir

import numpy as np
import pytest
import xarray as xr
from stored import run_study

from snrbench import UserError
from snrbench.pipeline.config.load import load_study

MODELS = """
import torch
from losses import Vae
from torch.utils.checkpoint import checkpoint


class Plain(Vae):
    def __init__(self, how=""):
        super().__init__()
        self.how = how
        self.decoder[2].bias.data.zero_()
        self.register_buffer("started", torch.tensor(how != "data-dependent"))
        if how == "hooked":
            self.decoder[2].bias.register_hook(lambda slope: slope.clamp(min=0))

    def q(self, x):
        if not self.started:
            self.encoder[0].bias.data -= self.encoder[0](x).mean(0) - 50
            self.started.fill_(True)
        return super().q(x)

    def log_likelihood(self, x, z):
        if self.how.endswith("reentrant"):
            return checkpoint(super().log_likelihood, x, z, use_reentrant=self.how == "reentrant")
        z = Again.apply(z, self.decoder[0]) if self.how == "by hand" else z
        found = super().log_likelihood(x, z)
        if self.how.startswith("overflow") and self.decoder[2].bias.abs().min() > 0.04:
            found = found + torch.where(x[:, 0] == 1, float(self.how.split()[-1]), torch.nan)
        return found


class Again(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z, layer):
        ctx.layer = layer
        return z * layer.weight.sum()

    @staticmethod
    def backward(ctx, slope):
        return slope * ctx.layer.weight.sum(), None
"""
CONSTRAINED = """
import tensorflow as tf
from own_models_tfp import Linear


class Plain(Linear):
    def __init__(self):
        super().__init__(features=6)
        self.A = tf.Variable(self.A, constraint=lambda value: value * tf.eye(6))
"""


def trained(workspace, source, *ways, **settings):
    """The last checkpoint of each run, for each of the model's ways."""
    (workspace.path / "mine.py").write_text(source)
    np.save(workspace.path / "x.npy", np.random.default_rng(0).random((30, 6)).round())
    train = {"runs": [{"estimator": "dreg", "K": 4}], "epochs": 3, "batch_size": 9}
    workspace.config = settings | {
        "experiments": {
            f"e{i}": {
                "model": {"name": "mine.py:Plain"} | ({"how": how} if how else {}),
                "data": {"path": "x.npy"},
                "train": train | {"learning_rate": 0.05},
                "evaluate": {"samples": 64},
            }
            for i, how in enumerate(ways)
        }
    }
    with chdir(workspace.path):
        run_study(load_study(workspace.config), lambda job: not job.rule.startswith("render"))
    paths = (
        xr.load_dataset(workspace.path / f"results/e{i}/training.nc").checkpoint.item()
        for i in range(len(ways))
    )
    return [xr.load_dataset(workspace.path / path) for path in paths]


@pytest.mark.slow
def test_recomputed_layers_hooks_and_a_start_from_the_data(empty):
    ways = "", "not reentrant", "reentrant", "hooked", "data-dependent"
    plain, *recomputed, hooked, started = trained(empty, MODELS, *ways, dtype="float64")
    for found in recomputed:
        xr.testing.assert_allclose(found, plain, rtol=1e-9)
    # The hook lets the loss push a bias down only.
    assert hooked["decoder.2.bias"].min() < 0 and hooked["decoder.2.bias"].max() <= 0
    assert plain["decoder.2.bias"].max() > 0
    assert abs(started["encoder.0.bias"] - 50).max() < 2


@pytest.mark.slow
def test_a_diverged_run_stores_the_same_whether_an_overflow_is_nan_or_minus_infinity(empty):
    first, second = trained(empty, MODELS, "overflow to nan", "overflow to -inf")
    assert first["diverged_step"] == 2
    xr.testing.assert_equal(first, second)


def test_a_backward_pass_that_reads_a_parameter_is_refused(empty):
    with pytest.raises(UserError, match="don't read it in a backward pass of your own"):
        trained(empty, MODELS, "by hand")


@pytest.mark.slow
def test_a_variables_constraint_holds(empty):
    (found,) = trained(empty, CONSTRAINED, "")
    assert (found["A"].values == np.diag(np.diag(found["A"]))).all()
    assert (np.diag(found["A"]) != 0.5).all()
