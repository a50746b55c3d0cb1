"""Timing a training step. One job times every cell, since machines differ."""

from typing import Self

from snrbench.pipeline.config.own import Code
from snrbench.pipeline.config.schema import Config, Snr
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds.check_model import model_needs
from snrbench.pipeline.nominal import MB, Work
from snrbench.pipeline.runs import Setup, Subject
from snrbench.pipeline.sizes import Sizes


class CostJob(Job):
    rule, pattern = "measure_cost", "results/{experiment}/cost.nc"
    setup: Setup
    subject: Subject
    estimators: tuple[str, ...]
    cells: tuple[tuple[int, int], ...]
    code: dict[str, Code] | None = None

    @classmethod
    def of_experiment(cls, config: Config, name: str) -> Self | None:
        """Steps are timed on the starting parameters, with a batch the size of the SNR's."""
        grid = Grid(config.only(name, "evaluate", "advice"))
        snr, train = grid.experiment.snr, grid.experiment.train
        if snr is None:
            return None
        size = snr.batch_size or (train.batch_size if train else None)
        job = cls(
            setup=grid.fastest,
            subject=Subject.of(grid.experiment.model, None, size, grid.seeds[0]),
            estimators=snr.estimators,
            cells=tuple(snr.cells),
            code=grid.code(snr.estimators),
        )
        return grid.placed(job)

    @property
    def needs(self) -> list[Job]:
        return model_needs(self.setup, self.subject.seed, self.estimators, self.code)

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.setup.data.experiment}

    def is_heavy(self, grid: Grid) -> bool:
        """It times the device that the rest of the experiment runs on."""
        snr = grid.experiment.snr or Snr()
        most = max(snr.cell(M, K).replicates * M * K for M, K in snr.cells)
        return bool(grid.experiment.train) or grid.is_heavy(self.subject, most)

    def work(self, sizes: Sizes) -> Work:
        steps, count = 10 * len(self.estimators), len(self.cells) * len(self.estimators)
        samples = (self.subject.batch_size or sizes.points) * sum(M * K for M, K in self.cells)
        return Work(traces=count, steps=steps * len(self.cells), trained=steps * samples)

    def memory(self, sizes: Sizes) -> int:
        return 2000 * MB if max(M * K for M, K in self.cells) > 1000 else 0

    def run(self) -> Dataset:
        from snrbench.measurement.cost import cost_dataset

        loaded = self.setup.load()
        problem, timed = loaded.problem(self.subject), loaded.estimators(self.estimators, self.code)
        costs = cost_dataset(loaded.backend, problem, timed, self.cells)
        return self.made(costs, self.subject.seed, loaded.backend)
