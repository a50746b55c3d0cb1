"""PyTorch on a GPU against PyTorch on the CPU."""

import pytest
import torch
import xarray as xr
from helpers import (
    ALL,
    DISCRETE,
    EVERY_MODEL,
    Checkpoint,
    Noise,
    Recipe,
    assert_close,
    cell_of,
    compare,
    data_for,
    gradients,
    lone_trainer,
    own_problem,
    parsed,
    probe,
    problem_for,
    train,
)

from snrbench.backends import load_backend

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
]


def test_auto_takes_cuda():
    assert load_backend("torch", "auto", "float32").device.startswith("cuda")


@pytest.mark.parametrize("model", [*EVERY_MODEL.values(), *DISCRETE.values()], ids=repr)
def test_the_devices_pass_the_cross_check(model):
    probes, cells = [], []
    for device in ("cpu", "cuda"):
        probes.append(
            probe(load_backend("torch", device, "float64"), model, data_for(model), parsed(ALL), 0)
        )
        backend = load_backend("torch", device, "float32")
        cells.append(cell_of(backend, problem_for(model), ALL, 2, 8, 4000, seed=0))
    result = compare(*probes, xr.concat(cells, "backend", data_vars="minimal"), "float32")
    assert (result.verdict != "disagree").all()
    assert (result.verdict.drop_sel(check="moments") == "agree").all()


def test_a_users_model_gives_the_same_gradients():
    backends = [load_backend("torch", device, "float64") for device in ("cpu", "cuda")]
    cpu, cuda = (gradients(one, own_problem(one, "Layered"), ALL, 2, 3) for one in backends)
    for label in ALL:
        assert_close(cuda[label], cpu[label], 1e-9)


def short_run(model, label):
    """Its batches have two sizes, and its rate changes."""
    backend, data = load_backend("torch", "cuda", "float32"), data_for(model)
    recipe, start = Recipe(label, 2, 3, 0.01, "burda", 2, 0), model.initial(data.train, 0)
    return train(backend, model, data, recipe, Checkpoint.start(start), 3)


@pytest.mark.parametrize("model", [*EVERY_MODEL.values(), *DISCRETE.values()], ids=repr)
def test_a_cuda_graph_takes_the_plain_steps(model, monkeypatch):
    label = "vimco" if model.discrete else "dreg"
    monkeypatch.delenv("SNRBENCH_CUDA_GRAPH", raising=False)
    plain = short_run(model, label)
    monkeypatch.setenv("SNRBENCH_CUDA_GRAPH", "1")
    graphed = short_run(model, label)
    assert graphed.train_bound == pytest.approx(plain.train_bound, rel=1e-5)
    for name, values in plain.state.parameters.items():
        assert_close(graphed.state.parameters[name], values, 1e-5)


@pytest.mark.parametrize("model", [*EVERY_MODEL.values(), *DISCRETE.values()], ids=repr)
def test_a_step_never_waits_for_the_device(model):
    backend, problem = load_backend("torch", "cuda", "float32"), problem_for(model)
    state, x = Checkpoint.start(problem.parameters).state, backend.tensor(problem.x)
    trainer = lone_trainer(backend, model, state, "vimco", 2, 3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        eps = Noise(backend, 0).read(0, (1, len(x), 6, model.noise_units))
        bound, _ = trainer.step([x], [eps], [0.01])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert bound.isfinite()


def test_blocks_halve_on_a_device_that_is_really_full():
    backend, problem = load_backend("torch", "cuda", "float64"), problem_for(EVERY_MODEL["vae"])
    expected = gradients(backend, problem, ["dreg"], 1, 10**5, 8)["dreg"]
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + 2**27
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    failures = torch.cuda.memory_stats()["num_ooms"]
    try:
        assert_close(gradients(backend, problem, ["dreg"], 1, 10**5, 8)["dreg"], expected, 1e-9)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > failures
