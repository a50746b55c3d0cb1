"""PyTorch on a GPU against PyTorch on the CPU."""

import pytest
import torch
import xarray as xr
from helpers import (
    ALL,
    DISCRETE,
    EVERY_MODEL,
    assert_close,
    cell_of,
    data_for,
    gradients,
    own_problem,
    parsed,
    problem_for,
)

from snrbench.backends import load_backend
from snrbench.crosscheck.compare import compare
from snrbench.crosscheck.probe import probe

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
