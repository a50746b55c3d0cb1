"""The time and memory that a job is assumed to need. It imports no config, so that the GPU
benchmark can hold these against what it measures.
"""

import math
from typing import NamedTuple

from snrbench.core.models import Model
from snrbench.measurement.problem import KEPT_PER_TENSOR

MB = 10**6
SAFETY = 3  # a job asks for this many times its nominal duration
FILE_BYTES = 50_000
WRITTEN_BYTES = 20 * MB  # in the time that a process takes to start
REFERENCE_REPLICATES = 20
_CELL_BYTES = 130  # for each estimator and coordinate
# A job's memory with its framework loaded and one block in use. CUDA's libraries add the most.
_BASE_MB = {None: 1000, "torch": 1200, "tfp": 2200}
_CUDA_MB = 4000


class Work(NamedTuple):
    """Counts of the things that take time. `Work` also holds the seconds that one of each takes."""

    starts: float = 1  # of a process, with its imports
    traces: float = 0  # of one estimator's gradient
    visits: float = 0  # of a point, in one replicate of a cell
    measured: float = 0  # samples in those visits
    steps: float = 0
    trained: float = 0  # samples in those steps
    scored: float = 0  # samples that need no gradient

    def seconds(self, speeds: "Work") -> float:
        return sum(count * each for count, each in zip(self, speeds, strict=True))


def coordinates(model: Model) -> int:
    return sum(min(math.prod(shape), KEPT_PER_TENSOR) for shape in model.shapes.values())


def nominal_speeds(model: Model, E: int, backend: str | None, cuda: bool) -> Work:
    """Rough seconds for each unit of work. Requests must not depend on the planning machine."""
    parameters, slow = model.parameter_count, 3 if backend == "tfp" else 1
    weights = 0 if model.synthetic else parameters / 2
    sample = slow * (1.2e-10 * weights + 1e-8 * model.noise_units + 4e-9 * model.units + 5e-8)
    visit = slow * E * (2e-10 * parameters + 2e-9 * coordinates(model) + 1e-7)
    faster = 10 if cuda else 1
    return Work(
        starts=4 * slow,
        traces=1 if backend == "tfp" else 0,
        visits=visit / faster,
        measured=sample * (1 + E / 2) / faster,
        steps=3e-3 + 5e-9 * parameters / faster,
        trained=sample / faster,
        scored=sample / 2 / faster,
    )


def cell_file_bytes(model: Model, E: int) -> int:
    return FILE_BYTES + _CELL_BYTES * E * coordinates(model)


def step_bytes(model: Model, points: int, samples: int) -> int:
    return 64 * points * samples * model.units


def cell_bytes(model: Model, E: int, samples: int) -> int:
    return 300 * samples + 40 * cell_file_bytes(model, E)


def host_megabytes(model: Model, values: int, more: int, backend: str | None, cuda: bool) -> int:
    """For a job whose data have that many `values`, and whose work holds `more` bytes."""
    held = 32 * values + 200 * model.parameter_count + more
    return 100 * math.ceil((_BASE_MB[backend] + (_CUDA_MB if cuda else 0) + held / MB) / 100)
