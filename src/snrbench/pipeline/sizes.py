"""The sizes of one experiment's model and data, from which each job works out its own."""

from functools import cached_property
from typing import TYPE_CHECKING

from snrbench.pipeline import nominal
from snrbench.pipeline.config.data import DataSet
from snrbench.pipeline.config.schema import Snr
from snrbench.pipeline.nominal import FILE_BYTES, Work

if TYPE_CHECKING:
    from snrbench.pipeline.grid import Grid

_CURVE_SAMPLES, _CURVE_POINTS = 64, 500


class Sizes:
    def __init__(self, grid: "Grid"):
        self.grid, experiment = grid, grid.experiment
        model, self.estimators = experiment.model, len((experiment.snr or Snr()).estimators)
        if drawn := model.drawn_points(0):
            self.features, self.validation = drawn.features, 0
            self.points = self.test = drawn.points
        else:
            data = experiment.data or DataSet()
            summary = data.source(model.binary(data)).summary(data.fingerprint)
            self.features, self.validation = summary.features, data.validation
            self.points = summary.points - data.validation
            self.test = data.test or max(1, summary.points // 6)  # a guess: MNIST's share
        self.model = model.outline(self.features)
        self.parameters = self.model.parameter_count
        self.coordinates = nominal.coordinates(self.model)
        self.curve_samples = min(self.test, _CURVE_POINTS) * _CURVE_SAMPLES  # after each epoch
        self.checkpoint_bytes = FILE_BYTES + 12 * self.parameters
        self.cell_file_bytes = nominal.cell_file_bytes(self.model, self.estimators)

    def nominal_speeds(self, backend: str | None, cuda: bool) -> Work:
        return nominal.nominal_speeds(self.model, self.estimators, backend, cuda)

    @cached_property
    def snr_bytes(self) -> int:
        """snr.nc has a place for every M and K, measured or not."""
        grid, snr = self.grid, self.grid.experiment.snr
        if snr is None:
            return 0
        models = len(grid.measured) * len(grid.snr_epochs) or 1
        return models * len(grid.setups) * len(snr.M) * len(snr.K) * self.cell_file_bytes
