"""Runs that train as a stack, against the same runs alone."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from filelock import FileLock
from helpers import DISCRETE, EVERY_MODEL, MODELS, assert_close, data_for, own_problem, parsed
from pretend import pretend_gpu

from snrbench.backends import load_backend
from snrbench.backends.torch.gradients.trainer import TorchTrainer
from snrbench.pipeline.config.load import load_study
from snrbench.pipeline.kinds.train_model import TrainJob
from snrbench.pipeline.plan import Plan
from snrbench.pipeline.running.run import run_job
from snrbench.pipeline.workflow.requests import Requests
from snrbench.pipeline.workflow.stacks import Stacks
from snrbench.training.checkpoints import Checkpoint, checkpoint_dataset
from snrbench.training.loop import Loop, Run
from snrbench.training.recipe import Recipe

BUILT_IN = EVERY_MODEL | DISCRETE


def runs_of(backend, name):
    """They differ in estimator, M, rate and seed. An epoch's last batch is short."""
    model = BUILT_IN.get(name) or own_problem(backend, name).model
    data = data_for(BUILT_IN.get(name, MODELS["gaussian"]), 7)
    first, second = ("vimco", "rws") if model.discrete else ("dreg", "piwae")
    settings = [(first, 1, 6, 0.01, 0), (first, 1, 6, 0.03, 1), (second, 2, 3, 0.02, 0)]
    recipes = [Recipe(*one, "burda", 3, seed) for *one, seed in settings]
    starts = [Checkpoint.start(model.initial(data.train, one.seed)) for one in recipes]
    return model, data, [*map(Run, recipes, starts, parsed(one.estimator for one in recipes))]


def assert_alike(found, expected):
    xr.testing.assert_allclose(checkpoint_dataset(found), checkpoint_dataset(expected), 1e-8, 1e-11)
    assert found.state.step == expected.state.step


@pytest.mark.parametrize("name", [*BUILT_IN, "Layered", "Walled"])
def test_a_run_ends_as_it_would_alone(torch64, name):
    model, data, runs = runs_of(torch64, name)
    for run, end in zip(runs, Loop(torch64, model, data, runs).train(2), strict=True):
        assert_alike(end, *Loop(torch64, model, data, [run]).train(2))
        assert not end.diverged_step


@pytest.mark.parametrize("name", ["deep", "Walled"])
def test_one_that_diverges_or_is_declined_harms_no_other(torch64, name):
    model, data, (first, second, third) = runs_of(torch64, name)
    wild = second._replace(recipe=replace(second.recipe, learning_rate=1e200))
    refused = Run(replace(first.recipe, estimator="jvi", M=6, K=1), first.start, *parsed(["jvi"]))
    runs = [wild, first, refused, third]
    ends = Loop(torch64, model, data, runs).train(2)
    for run, end in zip(runs, ends, strict=True):
        assert_alike(end, *Loop(torch64, model, data, [run]).train(2))
    assert [bool(one.diverged_step or one.declined) for one in ends] == [True, False] * 2


def test_a_stack_goes_on_from_the_middle_of_an_epoch(torch32):
    model, data, runs = runs_of(torch32, "vae")
    saved = []
    ends = Loop(torch32, model, data, runs).train(2, lambda: True, saved.append)
    resumed = [run._replace(start=saved[4][i]) for i, run in enumerate(runs)]
    assert (resumed[0].start.epoch, resumed[0].start.batch) == (1, 1)
    for found, end in zip(Loop(torch32, model, data, resumed).train(2), ends, strict=True):
        assert checkpoint_dataset(found).identical(checkpoint_dataset(end))


@pytest.mark.parametrize("name", ["vae", "sbn"])
def test_on_the_pretend_device_no_step_waits(torch64, monkeypatch, name):
    model, data, runs = runs_of(torch64, name)
    step, counts = TorchTrainer.step, []

    def counted(*given):
        waits.clear()
        return step(*given), counts.append(len(waits))

    expected = Loop(torch64, model, data, runs).train(1)
    monkeypatch.setattr(TorchTrainer, "step", lambda *given: counted(*given)[0])
    with pretend_gpu() as waits:
        ends = Loop(load_backend("torch", "cuda", "float64"), model, data, runs).train(1)
    assert counts == [0, 0, 0]
    for pair in zip(ends, expected, strict=True):
        assert_alike(*pair)


def stacks_of(cores=2, pending=lambda _: True, top=None, model=None, **train):
    train = {"runs": {"K": 2}, "epochs": 1, "batch_size": 3, "seeds": [*range(6)]} | train
    experiment = {"model": model or {"name": "vae", "latent": 2, "hidden": 3}, "train": train}
    plan = Plan(load_study({"backends": "torch", "experiments": {"e": experiment}} | (top or {})))
    jobs = [one for one in plan.jobs.values() if isinstance(one, TrainJob)]
    return Stacks(Requests(plan), cores, pending), jobs


LARGE = {"name": "vae", "latent": 50, "hidden": [500, 500]}


@pytest.mark.parametrize(
    ("settings", "sizes"),
    [
        ({}, [3] * 6),
        ({"cores": 4}, [0, 2, 2, 0, 2, 2]),
        (
            {"runs": [{"K": 2}, {"M": 2, "K": 1}, {"K": 3}], "seeds": [0, 1], "cores": 1},
            [4] * 4 + [2] * 2,
        ),
        ({"cores": 0, "top": {"gpu": True}, "model": LARGE}, [6] * 6),
        *((one, [0] * 6) for one in ({"cores": 0}, {"model": LARGE}, {"batch_size": 20})),
        ({"top": {"backends": "tfp"}}, [0] * 6),
    ],
)
def test_runs_are_stacked_where_it_pays(settings, sizes):
    stacks, jobs = stacks_of(**settings)
    assert sorted(len(stacks.of(job)) for job in jobs) == sorted(sizes)


def test_a_finished_run_waits_for_no_other():
    stacks, jobs = stacks_of(1, lambda output: "seed4" in str(output) or "seed2" in str(output))
    assert [stacks.first(job) for job in jobs] == [None] * 4 + [jobs[2].output, None]
    stacks, jobs = stacks_of(1, lambda _: False)
    assert not any(map(stacks.first, jobs))


@pytest.mark.slow
def test_the_first_job_stores_each_runs_own_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stacks, jobs = stacks_of(1, seeds=[0, 1, 2])
    first, second, taken = jobs
    run_job((data := first.needs[0]).rule, data.to_json())
    taken.output.parent.mkdir(parents=True)
    with FileLock(taken.output.parent / ".lock"):
        run_job(first.rule, stacks.settings(first))
    assert [job.training.checkpoint(1).exists() for job in jobs] == [True, True, False]
    assert "stack" not in xr.load_dataset(first.output).attrs["config"]

    together = xr.load_dataset(path := second.training.checkpoint(1))
    Path(path).unlink()
    run_job(second.rule, second.to_json())
    alone = xr.load_dataset(path)
    assert alone.attrs["config"] == together.attrs["config"]
    assert_close(*(np.ravel(one["encoder.0.weight"]) for one in (together, alone)), 1e-4)


def test_runs_that_draw_their_own_latents_share_a_stack_with_others(torch64):
    model = DISCRETE["categorical"]
    data, labels = data_for(model, 7), ["vimco", "gumbel", "gumbel", "exact", "ovis"]
    recipes = [Recipe(one, 1, 4, 0.01, "constant", 4, seed) for seed, one in enumerate(labels)]
    runs = [
        Run(one, Checkpoint.start(model.initial(data.train, one.seed)), *parsed([one.estimator]))
        for one in recipes
    ]
    for run, together in zip(runs, Loop(torch64, model, data, runs).train(2), strict=True):
        (alone,) = Loop(torch64, model, data, [run]).train(2)
        assert together.train_bound == pytest.approx(alone.train_bound)
        for name, values in alone.state.parameters.items():
            assert together.state.parameters[name] == pytest.approx(values)
