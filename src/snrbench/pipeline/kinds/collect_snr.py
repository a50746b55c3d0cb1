"""Joining an experiment's cells into snr.nc."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, Self

from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._experiment import CollectJob, run_axes, with_runs
from snrbench.pipeline.kinds.measure_snr import snr_jobs
from snrbench.pipeline.sizes import Sizes
from snrbench.store.files import read_dataset


class CollectSnrJob(CollectJob):
    rule, pattern = "collect_snr", "results/{experiment}/snr.nc"

    @classmethod
    def of_experiment(cls, config: Config, name: str) -> Self | None:
        asked = config.experiments[name].snr
        return cls(config=config.only(name, "evaluate", "advice")) if asked else None

    @property
    def needs(self) -> list[Job]:
        return [*snr_jobs(self.grid)]

    def disk(self, sizes: Sizes) -> int:
        return sizes.snr_bytes

    def run(self) -> Dataset:
        return self._join(self.sources)

    def so_far(self, done: Container[Path]) -> Dataset | None:
        """The other cells are marked as missing."""
        from snrbench.stats.missing import with_reasons

        cells = snr_jobs(self.grid)
        if not (finished := [cell.output for cell in cells if cell.output in done]):
            return None
        snr = self._join(finished)
        for cell in (cell for cell in cells if cell.output not in done):
            place = {"backend": cell.setup.backend, "M": cell.M, "K": cell.K}
            if trained := cell.checkpoint:
                setup, recipe = trained.training.setup, trained.training.recipe
                place |= {"train_backend": setup.backend, "run": recipe.label}
                place |= {"seed": recipe.seed, "epoch": trained.epoch}
            snr["stopped_by"].loc[place] = "missing"
        return with_reasons(with_runs(snr, self.grid.measured, "train_"))

    def _join(self, cells: Sequence[Path]) -> Dataset:
        from snrbench.measurement.cells import join_cells

        grid, snr, backends = self.grid, self.grid.experiment.snr, self.config.backends
        assert snr is not None
        axes: dict[str, Sequence[Any]]
        axes = {"backend": backends, "estimator": snr.estimators, "M": snr.M, "K": snr.K}
        if grid.trainings:
            axes |= {"train_backend": backends, **run_axes(grid.measured), "epoch": grid.snr_epochs}
        return join_cells(map(read_dataset, cells), axes, self.config.to_json(), self.config.seed)
