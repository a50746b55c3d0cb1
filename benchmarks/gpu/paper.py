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
        self.data = work.pixels(BATCH * (1000 if self.cuda else 1), BURDA.features)
        points, samples = (200, 5000) if self.cuda else (2, 500)
        self.sample = work.sample_seconds(self.backend, self.data, points, samples)
        self._step = cache(self._timed_step)

    def _timed_step(self, graph: bool, stacked: bool) -> float:
        """Of one run. Every run takes 64 samples a point, so Table 1's stand for all."""
        os.environ["SNRBENCH_CUDA_GRAPH"] = str(int(graph))
        seeds = self.sections["train"]["seeds"] if stacked else [0]
        runs = self.sections["snr"]["runs"][: None if self.cuda else 1]
        each = [(*run.values(), seed) for run, seed in product(runs, seeds)]
        stacks = [each] if stacked else [[one] for one in each]
        return sum(work.step_seconds(self.backend, self.data, one) for one in stacks) / len(each)

    def runs(self, count: int, graph: bool, stacked: bool) -> float:
        """Their training with every seed, and their scores."""
        train, evaluate = self.sections["train"], self.sections["evaluate"]
        steps = train["epochs"] * work.MNIST_TRAIN / BATCH
        scored = train["epochs"] * CURVE_POINTS * COMPARISON_K
        scored += len(evaluate["epochs"]) * work.MNIST_TEST * evaluate["samples"]
        return (
            count
            * len(train["seeds"])
            * (steps * self._step(graph, stacked) + scored * self.sample)
        )

    def cells(self) -> float:
        snr, R = self.sections["snr"], 100 if self.cuda else 2
        sizes = [(M, K) for M, K in product(snr["M"], snr["K"]) if snr["max_samples"] >= M * K]
        time = partial(work.cell_seconds, self.backend, self.data, snr["estimators"])
        models = len(snr["runs"]) * len(snr["seeds"]) * len(snr["epochs"])
        return models * snr["replicates"] / R * sum(time(Cell(M, K, R)) for M, K in sizes)


def lines(device: str) -> Iterator[str]:
    study = _Study(device)
    cells = study.cells()

    def row(graph: bool, stacked: bool) -> list[str]:
        counts = (len(study.sections[name]["runs"]) for name in ("snr", "train"))
        table, whole = (study.runs(count, graph, stacked) for count in counts)
        goal = "met" if table <= 3600 * GOAL_HOURS else "missed"
        return [duration(table), goal, duration(whole + cells)]

    ways = {"each run alone": (False, False), "in stacks": (False, True)}
    ways |= {"in stacks, with the CUDA graph": (True, True)} if study.cuda else {}
    header = ["extrapolated, one job at a time", "Table 1", f"its goal of {GOAL_HOURS} h", "all"]
    yield from work.rows(header, {name: partial(row, *way) for name, way in ways.items()})
