"""Measuring bias and SNR for a suite's task, on its subject or the stored copy of that model."""

import math
from dataclasses import replace

from snrbench.compare.suite.stored import stored_model
from snrbench.measurement.problem import Cell
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds._suite import TaskJob
from snrbench.pipeline.nominal import REFERENCE_REPLICATES, Work, cell_bytes
from snrbench.pipeline.runs import Subject, Trained
from snrbench.pipeline.sizes import Sizes


class GradientsJob(TaskJob):
    rule, pattern = "measure_gradients", "results/{experiment}/jobs/gradients/{backend}/{job}.nc"
    subject: Subject
    replicates: int
    reference_K: int | None = None

    @property
    def needs(self) -> list[Job]:
        return self._needs([self.subject.seed])

    @property
    def checkpoint(self) -> Trained | None:
        return self.subject.trained

    def work(self, sizes: Sizes) -> Work:
        points, share = self.subject.batch_size or 0, len(self.estimators) / sizes.estimators
        visits = 2 * share * self.replicates * points * len(self.splits)
        reference = REFERENCE_REPLICATES * points * (self.reference_K or 0)
        return Work(visits=visits, measured=visits * math.prod(self.splits[0]), trained=reference)

    def memory(self, sizes: Sizes) -> int:
        return cell_bytes(sizes.model, len(self.estimators), math.prod(self.splits[0]))

    def run(self) -> Dataset:
        import xarray as xr

        from snrbench.compare.suite.gradients import summary
        from snrbench.measurement.cells import measure_cells

        loaded = self.setup.load()
        backend, problem = loaded.backend, loaded.problem(self.subject)
        parameters = stored_model(self.task, self.stored) if self.stored else {}
        problem = replace(problem, parameters=problem.parameters | parameters, origin=None)
        estimators = loaded.checked(self.estimators, self.code)
        cells = [Cell(M, K, self.replicates) for M, K in self.splits]
        measured = measure_cells(backend, problem, estimators, cells, "", self.reference_K)
        found = xr.concat([*map(summary, measured)], "split")
        return self.made(found, self.subject.seed, backend)
