"""Under `ulimit -v`, work runs where it fits, and otherwise its error names the limit."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr
from helpers import (
    DATA,
    MODELS,
    assert_close,
    declined,
    gradients,
    own_estimator,
    problem_for,
)
from stored import config_of, make

from snrbench import UserError
from snrbench.core.memory import naming_the_limit
from snrbench.pipeline.kinds.render_page import PageJob
from snrbench.pipeline.running.attempts import attempt, last_attempt
from snrbench.report import pages

NAMED = r"ulimit -v 4000000 \(4\.1 GB\)"
PROBLEM = problem_for(MODELS["gaussian"])
TOO_MUCH = 2**60  # bytes, which any machine refuses


@pytest.fixture
def limited(monkeypatch, tmp_path):
    """The limit is only reported: this process has reserved far more already."""
    monkeypatch.chdir(tmp_path)
    real, limit = resource.getrlimit, (4_096_000_000,) * 2
    monkeypatch.setattr(
        resource, "getrlimit", lambda kind: limit if kind == resource.RLIMIT_AS else real(kind)
    )


def unmapped():
    raise ImportError("libtorch_cpu.so: failed to map segment from shared object")


REFUSALS = {
    "python": lambda: bytearray(TOO_MUCH),
    "numpy": lambda: np.empty(TOO_MUCH, np.uint8),
    "torch": lambda: torch.empty(TOO_MUCH, dtype=torch.uint8),
    "import": unmapped,
}


@pytest.mark.parametrize("work", REFUSALS.values(), ids=REFUSALS)
def test_a_refused_allocation_names_the_limit_once(limited, work):
    with (
        pytest.raises(UserError, match=NAMED) as raised,
        naming_the_limit(),
        attempt(Path("o"), ""),
    ):
        work()
    assert str(raised.value).count("ulimit") == 1
    assert last_attempt(Path("o")).error == str(raised.value)


def test_another_error_stays_as_it_is(limited):
    with pytest.raises(KeyError), naming_the_limit():
        raise KeyError("memory")


def test_blocks_shrink_when_the_cpu_refuses_memory(torch64):
    def greedy(log_w):
        torch.empty(TOO_MUCH if len(log_w) > 2 else 1, dtype=torch.uint8)
        v = log_w.softmax(-1)
        return v, v, -v

    own = own_estimator(greedy)
    found = gradients(torch64, PROBLEM, [own, "iwae"], 1, 3, replicates=9)
    assert_close(found[own], found["iwae"])


def test_a_lack_of_memory_declines_no_estimator(torch64):
    own = own_estimator(lambda log_w: REFUSALS["numpy"]())
    with pytest.raises(UserError, match="MemoryError"):
        declined(torch64, PROBLEM.model, PROBLEM.parameters, own, 1, 3)


@pytest.mark.slow
@pytest.mark.parametrize("script", ["", "/* Vega */"])
def test_a_page_is_made_without_the_engine_and_says_what_it_lacks(limited, monkeypatch, script):
    if script:  # as an earlier run without the limit leaves it
        monkeypatch.setattr(pages, "_vega", lambda: script)
    toy = {"model": {"name": "gaussian", "dim": 1, "points": 2}, "snr": {"K": 2, "replicates": 4}}
    page = make(PageJob(config=config_of(toy, backends="torch"))).read_text()
    assert "ulimit -v 4000000 (4.1 GB)" in page
    assert ("<figure" in page) == bool(script)
    assert "/figures/" not in page
    assert Path("reports/toy/tables/cells.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("kilobytes", "fits"), [(8_000_000, True), (400_000, False)])
def test_the_command_under_a_real_limit(tmp_path, kilobytes, fits):
    command = [sys.executable, "-m", "snrbench", "snr", "--params", DATA / "gaussian-small.json"]
    command += ["--device", "cpu", "--out", tmp_path / "cell.nc"]
    limit = ["bash", "-c", f'ulimit -c 0 -v {kilobytes} && exec "$@"', "bash"]
    done = subprocess.run([*limit, *command], capture_output=True, text=True, timeout=300)
    assert (done.returncode == 0) == fits, done.stderr
    assert f"ulimit -v {kilobytes}" in done.stderr
    assert not fits or np.isfinite(xr.load_dataset(tmp_path / "cell.nc").snr).all()
