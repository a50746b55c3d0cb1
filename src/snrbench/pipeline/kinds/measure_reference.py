"""Finding what a model's cells share: log p(x), its gradient, and the tail of the weights."""

from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds.check_model import model_needs
from snrbench.pipeline.nominal import FILE_BYTES, REFERENCE_REPLICATES, Work
from snrbench.pipeline.runs import Setup, Subject, Trained
from snrbench.pipeline.sizes import Sizes


class ReferenceJob(Job):
    rule, pattern = "measure_reference", "results/{experiment}/jobs/reference/{backend}/{job}.nc"
    bundled = True
    setup: Setup
    subject: Subject
    K: int | None = None

    @property
    def needs(self) -> list[Job]:
        return model_needs(self.setup, self.subject.start_seed)

    @property
    def checkpoint(self) -> Trained | None:
        return self.subject.trained

    @property
    def prefix(self) -> str:
        return f"{self.checkpoint.name}-" if self.checkpoint else ""

    def is_heavy(self, grid: Grid) -> bool:
        return grid.is_heavy(self.subject, REFERENCE_REPLICATES * (self.K or 0))

    def work(self, sizes: Sizes) -> Work:
        visits = REFERENCE_REPLICATES * (self.subject.batch_size or sizes.points)
        return Work(starts=1.5, traces=1, trained=visits * (self.K or 0))

    def disk(self, sizes: Sizes) -> int:
        return FILE_BYTES + 170 * sizes.coordinates

    def run(self) -> Dataset:
        from snrbench.measurement.reference import reference_dataset

        loaded = self.setup.load()
        found = reference_dataset(loaded.backend, loaded.problem(self.subject), self.K)
        return self.made(found, self.subject.seed, loaded.backend)
