"""A study's weight decay, clipping and cosine, against PyTorch's own in a plain loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    MODELS,
    Checkpoint,
    Loop,
    Noise,
    Recipe,
    Run,
    assert_close,
    data_for,
    parsed,
    slow_in_tfp,
)

from snrbench.backends.torch.models.built_in import Vae
from snrbench.core.streams import stream_key
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.grid import Grid


@slow_in_tfp
def test_they_mean_what_they_do_in_a_users_loop(backend):
    model, data = MODELS["vae"], data_for(MODELS["vae"], 4)
    start = model.initial(data.train, 0)
    recipe = Recipe("iwae", 1, 3, 0.05, "cosine:5", 4, 0, weight_decay=0.5, clip_norm=0.4)
    recipes = [recipe, replace(recipe, seed=1, learning_rate=0.01)][: 1 + (backend.name == "torch")]
    runs = [Run(one, Checkpoint.start(start), *parsed(["iwae"])) for one in recipes]
    end, *_ = Loop(backend, model, data, runs, shared_noise=True).train(5)

    module = Vae(6, 2, (5, 4)).double()
    module.load_state_dict({name: torch.tensor(value) for name, value in start.items()})
    optimiser = torch.optim.AdamW(module.parameters(), 0.05, eps=1e-4 / 4, weight_decay=0.5)
    schedule, norms = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 5), []
    noise = Noise(backend, stream_key(0, "training noise", 1, 3), True).read(0, (5, 4, 3, 2))
    for epoch, eps in enumerate(
        torch.tensor(np.array(noise.tolist() if backend.name == "torch" else noise)), 1
    ):
        q = module.q(x := torch.tensor(next(data.batches(4, 0, epoch))).double())
        z = q.loc + q.scale * eps.transpose(0, 1)
        log_w = module.p_x(x, z).log_prob(x).sum(-1) + (
            module.p_z(x).log_prob(z) - q.log_prob(z)
        ).sum(-1)
        optimiser.zero_grad()
        log_w.logsumexp(0).mean().neg().backward()
        norms.append(torch.nn.utils.clip_grad_norm_(module.parameters(), 0.4))
        optimiser.step()
        schedule.step()
    assert max(norms) > 0.4
    for name, value in module.state_dict().items():
        assert_close(end.state.parameters[name], value.numpy(), 1e-8)


@pytest.mark.parametrize(("schedule", "resumes"), [("cosine", False), ("constant", True)])
def test_a_longer_cosine_is_another_run(schedule, resumes):
    def folder(epochs, **more):
        experiment = {"model": "vae", "train": {"schedule": schedule, "epochs": epochs, **more}}
        return Grid(load_study({"experiments": {"e": experiment}}).config).trainings[0].curves

    assert (folder(2) == folder(3)) == resumes
    assert folder(2) == folder(2, weight_decay=0, sparse=False) != folder(2, weight_decay=0.1)
