"""Measuring one model on one backend at one M and K. All its estimators share the same draws."""

from snrbench.measurement.problem import Cell
from snrbench.pipeline.config.own import Code
from snrbench.pipeline.config.schema import REFERENCE_K
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.job import Dataset, Job
from snrbench.pipeline.kinds.check_model import model_needs
from snrbench.pipeline.kinds.measure_reference import ReferenceJob
from snrbench.pipeline.nominal import Work, cell_bytes
from snrbench.pipeline.runs import Setup, Subject, Trained
from snrbench.pipeline.sizes import Sizes


class SnrJob(Job):
    rule, pattern = "measure_snr", "results/{experiment}/jobs/snr/{backend}/{job}.nc"
    bundled = True
    setup: Setup
    reference: ReferenceJob
    estimators: tuple[str, ...]
    M: int
    K: int
    replicates: int
    precision: float | None = None
    code: dict[str, Code] | None = None

    @property
    def needs(self) -> list[Job]:
        seed = self.reference.subject.start_seed
        return [*model_needs(self.setup, seed, self.estimators, self.code), self.reference]

    @property
    def checkpoint(self) -> Trained | None:
        return self.reference.checkpoint

    @property
    def prefix(self) -> str:
        return f"{self.reference.prefix}M{self.M}-K{self.K}-"

    @property
    def title(self) -> str:
        of = f" of {self.checkpoint.name}" if self.checkpoint else ""
        return f"SNR{of} on {self.setup.backend} at M = {self.M:,}, K = {self.K:,}"

    def is_heavy(self, grid: Grid) -> bool:
        return grid.is_heavy(self.reference.subject, self.replicates * self.M * self.K)

    def work(self, sizes: Sizes) -> Work:
        subject = self.reference.subject
        # A fresh batch in each replicate doubles the work.
        rounds = 2 if subject.trained or subject.batch_size else 1
        visits = rounds * self.replicates * (subject.batch_size or sizes.points)
        return Work(traces=sizes.estimators, visits=visits, measured=visits * self.M * self.K)

    def memory(self, sizes: Sizes) -> int:
        return cell_bytes(sizes.model, sizes.estimators, self.M * self.K)

    def disk(self, sizes: Sizes) -> int:
        return sizes.cell_file_bytes

    def run(self) -> Dataset:
        from snrbench.measurement.cells import measure_cells

        stored, loaded = self.reference.read(), self.setup.load()
        backend, problem = loaded.backend, loaded.problem(self.reference.subject)
        drawn = loaded.checked(self.estimators, self.code)
        cells = [Cell(self.M, self.K, self.replicates, self.precision)]
        return next(measure_cells(backend, problem, drawn, cells, self.to_json(), stored=stored))


def snr_jobs(grid: Grid) -> list[SnrJob]:
    model, snr = grid.experiment.model, grid.experiment.snr
    if snr is None:
        return []
    checkpoints = [Trained(training=one, epoch=n) for one in grid.measured for n in grid.snr_epochs]
    # The backends share one reference, from the faster of them.
    references = [
        ReferenceJob(
            setup=grid.fastest,
            subject=Subject.of(model, trained, snr.batch_size, grid.config.seed),
            K=None if model.record.synthetic else snr.reference_K or REFERENCE_K,
        )
        for trained in (checkpoints if grid.experiment.train else [None])
    ]
    labels, code = tuple(sorted(snr.estimators)), grid.code(snr.estimators)
    cells = [snr.cell(M, K)._asdict() for M, K in snr.cells]
    return [
        grid.placed(SnrJob(setup=setup, reference=reference, estimators=labels, code=code, **cell))
        for reference in map(grid.placed, references)
        for setup in grid.setups
        for cell in cells
    ]
