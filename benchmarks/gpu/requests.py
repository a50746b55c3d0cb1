"""The time and memory that work on Burda's VAE takes, against what a job would ask for."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu import FAILED, PASSED, work
from benchmarks.problems import BATCH, BURDA
from benchmarks.race import duration, peak
from snrbench.backends import load_backend
from snrbench.measurement.problem import Cell
from snrbench.pipeline import nominal
from snrbench.pipeline.nominal import Work

_LABELS, _K = ("vae", "iwae", "piwae", "ciwae"), 64


def _row(device: str, kind: str) -> list[str]:
    cuda = device == "cuda"
    backend = load_backend("torch", device, "float32")
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    if cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    data, more = work.pixels(work.MNIST_TRAIN if cuda else 2 * BATCH, BURDA.features), 0
    if kind == "a training step":
        taken = work.step_seconds(backend, data, [("iwae", 1, _K, 0)])
        done, more = Work(0, steps=1, trained=BATCH * _K), nominal.step_bytes(BURDA, BATCH, _K)
    elif kind == "scoring 5000 samples":
        taken = 5000 * work.sample_seconds(backend, data, *((500, 5000) if cuda else (2, 500)))
        done = Work(0, scored=5000)
    else:
        R = 400 if cuda else 2
        taken = work.cell_seconds(backend, data, _LABELS, Cell(1, _K, R)) / R
        done = Work(0, visits=2 * BATCH, measured=2 * BATCH * _K)
        more = nominal.cell_bytes(BURDA, len(_LABELS), _K)
    asked = nominal.SAFETY * done.seconds(
        nominal.nominal_speeds(BURDA, len(_LABELS), "torch", cuda)
    )
    megabytes = nominal.host_megabytes(BURDA, data.train.size, more, "torch", cuda)
    # At the CPU's small size, the time is all overhead.
    enough = peak() <= megabytes * nominal.MB and (taken <= asked or not cuda)
    return [
        *map(duration, (taken, asked)),
        *(f"{size / 1e9:.1f} GB" for size in (peak(), megabytes * nominal.MB)),
        f"{torch.cuda.max_memory_reserved() / 1e9:.1f} GB" if cuda else "",
        PASSED if enough else FAILED,
    ]


def lines(device: str) -> Iterator[str]:
    header = [f"K = {_K}", "time", "asked", "host's peak", "asked", "device's peak", "enough"]
    kinds = "a training step", "scoring 5000 samples", "a replicate of a cell"
    yield from work.rows(header, {kind: partial(_row, device, kind) for kind in kinds})
