"""Resuming a run, and divergence."""

import numpy as np
import pytest
from helpers import EVERY_MODEL, MODELS, data_for, saved_when, slow

from snrbench.backends import load_backend
from snrbench.training.checkpoints import Checkpoint, checkpoint_dataset, to_checkpoint
from snrbench.training.loop import train
from snrbench.training.recipe import Recipe


@pytest.mark.parametrize(
    ("name", "every", "kind"),
    [*(("torch", 1, kind) for kind in EVERY_MODEL), ("tfp", 4, "gaussian"), slow("tfp", 4, "deep")],
)
def test_a_run_resumed_at_any_step_ends_as_an_unbroken_one(name, every, kind):
    backend, model = load_backend(name, "cpu", "float32"), EVERY_MODEL[kind]
    data, recipe = data_for(model), Recipe("piwae", 2, 3, 0.01, "burda", 2, seed=3)
    start = Checkpoint.start(model.initial(data.train, 3))
    end, saved = saved_when(lambda: True, backend, model, data, recipe, start, 2)
    unbroken = checkpoint_dataset(end)
    assert [one.state.step for one in saved] == list(range(6))
    for stored in map(checkpoint_dataset, saved[::-every][:6]):
        resumed = train(backend, model, data, recipe, to_checkpoint(stored), 2)
        assert checkpoint_dataset(resumed).identical(unbroken)


def test_a_run_that_diverges_stops_and_keeps_its_step(backend):
    model = MODELS["gaussian"]
    data, recipe = data_for(model), Recipe("iwae", 1, 2, 1e200, "constant", 2, seed=0)
    end = train(backend, model, data, recipe, Checkpoint.start(model.initial(data.train, 0)), 3)
    later = train(backend, model, data, recipe, to_checkpoint(checkpoint_dataset(end)), 5)
    # The first step is sound, and throws the parameters to where the second overflows.
    assert end.diverged_step == later.diverged_step == 2
    assert checkpoint_dataset(later).distance.shape == (5, 3)
    assert np.isnan([*later.train_bound, *later.state.parameters["b"]]).all()
