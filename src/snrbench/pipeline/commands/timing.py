"""Timing a little of each kind of work on this machine. Each backend has a process of its own."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from snrbench.backends import load_backend
from snrbench.backends.estimator_checks import declined
from snrbench.backends.noise import Noise
from snrbench.backends.own_model import data_of
from snrbench.backends.protocol import Backend
from snrbench.compare.trial.state import Stage, largest_state
from snrbench.data import Data
from snrbench.measurement.problem import Problem
from snrbench.measurement.replicates import Replicates
from snrbench.measurement.twins import find_twin
from snrbench.pipeline.config.load import Study
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds.advance_trial import final_stages
from snrbench.pipeline.kinds.measure_snr import snr_jobs
from snrbench.pipeline.kinds.prepare_data import make_data
from snrbench.pipeline.nominal import Work
from snrbench.pipeline.running.forks import COMMON_IMPORTS, IMPORTS
from snrbench.pipeline.running.loading import open_estimators
from snrbench.pipeline.running.models import checked_model
from snrbench.pipeline.runs import IMAGE_BATCH_SIZE
from snrbench.pipeline.sizes import Sizes
from snrbench.stats.moments import Moments
from snrbench.training.checkpoints import Checkpoint
from snrbench.training.evaluation import COMPARISON_K, Evaluator
from snrbench.training.loop import train
from snrbench.training.recipe import Recipe

_SECONDS = 0.4  # of each timing
_POINTS = 1024
_LARGEST = 2**24  # activations of a batch. A larger size is extrapolated

Advance = Callable[[int], None]


class _Enough(Exception):
    pass


def _timed(run: Callable[[Advance], Any]) -> tuple[float, float]:
    """The seconds before `run` is under way, and then those for each point that it reports."""
    start, marks, points = time.perf_counter(), [], []

    def advance(count: int) -> None:
        marks.append(time.perf_counter())
        points.append(count)
        if len(marks) > 2 and marks[-1] - marks[0] > _SECONDS:
            raise _Enough

    with suppress(_Enough):
        run(advance)
    if len(marks) < 2:  # it diverged, or was declined
        return 0, 0
    each = (marks[-1] - marks[0]) / sum(points[1:])
    return max(marks[0] - start - each * points[0], 0), each


def _line(seconds: dict[int, float]) -> tuple[float, float]:
    """The fixed part and the part for each sample, from the times at one size or two."""
    small, large = min(seconds), max(seconds)
    if small == large:
        return 0, seconds[large] / large
    slope = min(max((seconds[large] - seconds[small]) / (large - small), 0), seconds[large] / large)
    return seconds[large] - slope * large, slope


def start_seconds(backend: str | None) -> float:
    """The time to start a process that imports what a job does."""
    modules = ", ".join(IMPORTS[backend] if backend else COMMON_IMPORTS)
    code = f"import gc, os; gc.disable(); import {modules}; os._exit(0)"
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], capture_output=True)
    return time.perf_counter() - start


class _Timer:
    def __init__(self, sizes: Sizes, backend: Backend):
        self.grid, self.backend, model = sizes.grid, backend, sizes.grid.experiment.model
        if model.record.users_code:
            self.data = make_data(self.grid.data)
        else:
            # A built-in model takes as long on any points, and the real ones may need a download.
            shape = min(sizes.points, _POINTS), sizes.features
            x = np.random.default_rng(0).integers(0, 2, shape).astype(np.float32)
            self.data = Data(x, x, binarize=False)
        self.model = checked_model(backend, model, self.data, 0)
        self.data = data_of(self.model, self.data)
        self.parameters = self.model.initial(self.data.train, 0)
        self.traces: list[float] = []

    def _ends(self, cells: set[tuple[int, int]], points: int) -> Iterator[tuple[int, int]]:
        most = max(2, _LARGEST // (points * self.model.units))
        ends = {pick(cells, key=lambda cell: cell[0] * cell[1]) for pick in (min, max)}
        return iter({(M, K) if most >= M * K else (1, most) for M, K in ends})

    def _estimators(self, labels: tuple[str, ...], M: int, K: int) -> list[Any]:
        loaded = open_estimators(self.backend, labels, self.grid.code(labels))
        return [
            e for e in loaded if not declined(self.backend, self.model, self.parameters, e, M, K)
        ]

    def measuring(self) -> tuple[float, float]:
        snr = self.grid.experiment.snr
        if snr is None:
            return 0, 0
        size = snr_jobs(self.grid)[0].reference.subject.batch_size
        problem = Problem.on(self.model, self.parameters, self.data, size, 0)
        seconds = {
            M * K: self._cell(problem, snr.estimators, M, K)
            for M, K in self._ends(set(snr.cells), 1)
        }
        return _line(seconds)

    def _cell(self, problem: Problem, labels: tuple[str, ...], M: int, K: int) -> float:
        def run(advance: Advance) -> None:
            asked = self._estimators(labels, M, K)
            twins = [find_twin(self.backend, problem, one, M, K).estimator for one in asked]
            if drawn := list(dict.fromkeys(filter(None, [*asked, *twins]))):
                moments = Moments((len(drawn), len(problem.names)))
                replicates = Replicates(problem, Noise(self.backend, 0), drawn, M, K)
                for block in replicates.blocks(0, 10**9, advance):
                    moments.add(block.gradients)

        before, each = _timed(run)
        self.traces.append(before / len(labels))
        return each

    def training(self) -> tuple[float, float]:
        experiment = self.grid.experiment
        if experiment.train:
            size = experiment.train.batch_size
            labels = {(run.M, run.K): run.estimator for run in experiment.train.runs}
        elif stages := final_stages(self.grid):
            size, trial = stages[0].trial.batch_size, stages[0].trial
            baseline, *_ = largest_state(Stage.FORM, trial, self.model.discrete, None)
            labels = {(baseline.M, baseline.K): baseline.estimator}
        elif experiment.snr:  # for the job that times each cell's step
            size = experiment.snr.batch_size or IMAGE_BATCH_SIZE
            labels = dict.fromkeys(experiment.snr.cells, experiment.snr.estimators[0])
        else:
            return 0, 0
        size = min(size, len(self.data.train))
        seconds = {
            size * M * K: size * self._step(labels.get((M, K), labels[max(labels)]), M, K, size)
            for M, K in self._ends(set(labels), size)
        }
        return _line(seconds)

    def _step(self, label: str, M: int, K: int, size: int) -> float:
        recipe, x = Recipe(label, M, K, 0.0, "constant", size, 0), self.data.train
        data = replace(self.data, train=x[: len(x) - len(x) % size], test=x[:0])
        start = Checkpoint.start(self.parameters)

        def run(advance: Advance) -> None:
            for one in self._estimators((label,), M, K):
                given = self.backend, self.model, data, recipe, start
                train(*given, 10**6, estimator=one, advance=advance)

        before, each = _timed(run)
        self.traces.append(before)
        return each

    def scoring(self) -> float:
        if not (self.grid.experiment.train or self.grid.experiment.trial):
            return 0
        evaluator, samples = Evaluator(self.backend, self.model, 0), 16 * COMPARISON_K

        def run(advance: Advance) -> None:
            score = partial(evaluator.score, self.parameters, self.data.train, samples, advance)
            while not np.isnan(score()).all():  # until `advance` has had enough
                pass

        return _timed(run)[1] / samples


def measure_speeds(
    study: Study, names: list[str], backend: str, device: str
) -> tuple[str, dict[str, Work]]:
    """The device's name, and for each named experiment the seconds of each unit of work."""
    loaded, speeds = load_backend(backend, device, study.config.dtype), {}
    start = start_seconds(backend)
    for name in names:
        timer = _Timer(Sizes(Grid(study.config.only(name))), loaded)
        timed = (*timer.measuring(), *timer.training(), timer.scoring())
        speeds[name] = Work(start, float(np.median(timer.traces or [0])), *timed)
    return loaded.device, speeds
