"""PyTorch on a GPU against PyTorch on the CPU."""

import pytest
import torch
import xarray as xr
from helpers import ALL, DISCRETE, EVERY_MODEL, cell_of, data_for, parsed, problem_for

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
