"""The hours that config/paper.yaml would take, extrapolated from a little of each kind of work."""

import os
from collections.abc import Iterator
from functools import cache, partial
from itertools import product
from typing import Any

import yaml

from benchmarks.gpu import work
from benchmarks.problems import BATCH, BURDA
from benchmarks.race import duration
from snrbench.backends import load_backend
from snrbench.measurement.problem import Cell
from snrbench.training.evaluation import COMPARISON_K
from snrbench.training.loop import CURVE_POINTS

GOAL_HOURS = 4  # for Table 1, on one H100


class _Study:
    def __init__(self, device: str):
        config = yaml.safe_load((work.ROOT / "config" / "paper.yaml").read_text(encoding="utf-8"))
        self.sections: dict[str, Any] = config["experiments"]["mnist"]
        self.backend, self.cuda = load_backend("torch", device, "float32"), device == "cuda"
        self.data = work.pixels(BATCH * (400 if self.cuda else 1), BURDA.features)
        points, samples = (200, 5000) if self.cuda else (2, 500)
        self.sample = work.sample_seconds(self.backend, self.data, points, samples)
        self._step = cache(self._timed_step)

    def _timed_step(self, graph: bool, estimator: str, M: int, K: int) -> float:
        os.environ["SNRBENCH_CUDA_GRAPH"] = str(int(graph))
        return work.step_seconds(self.backend, self.data, estimator, M, K)

    def runs(self, runs: list[dict[str, Any]], graph: bool) -> float:
        """Their training with every seed, and their scores."""
        train, evaluate = self.sections["train"], self.sections["evaluate"]
        steps = train["epochs"] * work.MNIST_TRAIN / BATCH
        scored = train["epochs"] * CURVE_POINTS * COMPARISON_K
        scored += len(evaluate["epochs"]) * work.MNIST_TEST * evaluate["samples"]
        each = (steps * self._step(graph, **run) + scored * self.sample for run in runs)
        return len(train["seeds"]) * sum(each)

    def cells(self) -> float:
        snr, R = self.sections["snr"], 100 if self.cuda else 2
        sizes = [(M, K) for M, K in product(snr["M"], snr["K"]) if snr["max_samples"] >= M * K]
        time = partial(work.cell_seconds, self.backend, self.data, snr["estimators"])
        models = len(snr["runs"]) * len(snr["seeds"]) * len(snr["epochs"])
        return models * snr["replicates"] / R * sum(time(Cell(M, K, R)) for M, K in sizes)


def lines(device: str) -> Iterator[str]:
    study = _Study(device)
    cells = study.cells()

    def row(graph: bool) -> list[str]:
        table = study.runs(study.sections["snr"]["runs"], graph)
        whole = study.runs(study.sections["train"]["runs"], graph) + cells
        return [duration(table), "met" if table <= 3600 * GOAL_HOURS else "missed", duration(whole)]

    ways = {"plain steps": False} | ({"CUDA graph": True} if study.cuda else {})
    header = ["extrapolated, one job at a time", "Table 1", f"its goal of {GOAL_HOURS} h", "all"]
    yield from work.rows(header, {name: partial(row, graph) for name, graph in ways.items()})
