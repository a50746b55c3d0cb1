"""How much a job computes, holds and stores, from its settings alone."""

import math
from functools import cached_property

from snrbench.config.data import DataSet
from snrbench.config.schema import Snr
from snrbench.plan.compute import CostJob, EvaluateJob, ProbeJob, ReferenceJob, SnrJob, TrainJob
from snrbench.plan.grid import Grid
from snrbench.plan.job import Job
from snrbench.plan.placement import REFERENCE_REPLICATES
from snrbench.plan.results import CollectJob, CollectSnrJob, ExperimentJob, PageJob
from snrbench.plan.setup import DataJob
from snrbench.plan.suite import GradientsJob, RunsJob, TunedRunsJob
from snrbench.plan.trial import TrialRunJob, TrialStageJob
from snrbench.workflow import nominal
from snrbench.workflow.nominal import FILE_BYTES, MB, Work

_CURVE_SAMPLES, _CURVE_POINTS = 64, 500  # scored after each epoch
_PAGE_BYTES = 3 * MB


class Sizes:
    """The sizes of one experiment's jobs."""

    def __init__(self, grid: Grid):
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

    def training_points(self, job: TrainJob) -> int:
        """A trial may hold out more of them than the experiment does."""
        return self.points + self.validation - getattr(job.runs_on.data.source, "validation", 0)

    def nominal_speeds(self, backend: str | None, cuda: bool) -> Work:
        return nominal.nominal_speeds(self.model, self.estimators, backend, cuda)

    def work(self, job: Job) -> Work:
        match job:
            case TrainJob():
                recipe, epochs, points = (
                    job.training.recipe,
                    job.epochs[-1],
                    self.training_points(job),
                )
                scored = epochs * min(self.test, _CURVE_POINTS) * _CURVE_SAMPLES
                if isinstance(job, TrialRunJob):
                    scored += (1 + job.test) * min(self.test, job.points) * job.samples
                return Work(
                    traces=len(job.epochs),
                    steps=epochs * math.ceil(points / recipe.batch_size),
                    trained=epochs * points * recipe.M * recipe.K,
                    scored=scored,
                )
            case TrialStageJob() if job.runs_on:
                # A rough count: timing or measuring a choice is like 500 of its training steps.
                choices = job.planned_state()
                samples = job.trial.batch_size * sum(one.M * one.K for one in choices)
                return Work(starts=2, traces=len(choices), trained=500 * samples)
            case RunsJob():
                scored = self.validation * job.validation_samples
                scored += self.test * job.test_samples if isinstance(job, TunedRunsJob) else 0
                scored += job.long * job.epochs * min(self.test, _CURVE_POINTS) * _CURVE_SAMPLES
                return Work(
                    steps=job.runs * job.epochs * math.ceil(self.points / job.batch_size),
                    trained=job.runs * job.epochs * self.points * math.prod(job.splits[0]),
                    scored=job.runs * scored,
                )
            case GradientsJob():
                points, share = job.subject.batch_size or 0, len(job.estimators) / self.estimators
                visits = 2 * share * job.replicates * points * len(job.splits)
                return Work(
                    visits=visits,
                    measured=visits * math.prod(job.splits[0]),
                    trained=REFERENCE_REPLICATES * points * (job.reference_K or 0),
                )
            case EvaluateJob():
                points = sum(min(job.points or n, n) for n in (self.test, self.validation))
                return Work(traces=1, scored=points * job.samples)
            case SnrJob():
                subject = job.reference.subject
                # A fresh batch in each replicate doubles the work.
                rounds = 2 if subject.trained or subject.batch_size else 1
                visits = rounds * job.replicates * (subject.batch_size or self.points)
                return Work(traces=self.estimators, visits=visits, measured=visits * job.M * job.K)
            case ReferenceJob():
                visits = REFERENCE_REPLICATES * (job.subject.batch_size or self.points)
                return Work(starts=1.5, traces=1, trained=visits * (job.K or 0))
            case CostJob():
                steps = 10 * len(job.estimators)
                samples = (job.subject.batch_size or self.points) * sum(M * K for M, K in job.cells)
                count = len(job.cells) * len(job.estimators)
                return Work(traces=count, steps=steps * len(job.cells), trained=steps * samples)
            case ProbeJob():
                return Work(traces=len(job.trained) + len(job.estimators) / 2)
            case CollectJob():  # opening fifteen files takes about as long as a start
                return Work(starts=1 + len(job.needs) / 15 + self.bytes(job) / (20 * MB))
            case PageJob():
                return Work(starts=3 + self.bytes(job) / (20 * MB))
        return Work(starts=1 + self.bytes(job) / (20 * MB))

    def megabytes(self, job: Job, cuda: bool) -> int:
        """The host memory that the job needs."""
        setup, held = job.runs_on, 0
        match job:
            case TrainJob():
                recipe = job.training.recipe
                held = nominal.step_bytes(self.model, recipe.batch_size, recipe.M * recipe.K)
            case RunsJob():
                samples = job.runs * math.prod(job.splits[0])
                held = nominal.step_bytes(self.model, job.batch_size, samples)
            case GradientsJob():
                held = nominal.cell_bytes(self.model, len(job.estimators), math.prod(job.splits[0]))
            case TrialStageJob():
                held = 1000 * MB if job.runs_on else 0
            case CostJob():
                held = 2000 * MB if max(M * K for M, K in job.cells) > 1000 else 0
            case SnrJob():
                held = nominal.cell_bytes(self.model, self.estimators, job.M * job.K)
            case ProbeJob():
                held = 4 * self.bytes(job)
            case ExperimentJob():
                held = 4 * self._snr_bytes
        backend, values = setup.backend if setup else None, self.points * self.features
        return nominal.host_megabytes(self.model, values, held, backend, cuda)

    def bytes(self, job: Job) -> int:
        """The disk space of the job's output, with its checkpoints and copies."""
        match job:
            case DataJob():
                return FILE_BYTES + 2 * self.points * self.features
            case TrainJob():
                return (len(job.epochs) + 1) * (FILE_BYTES + 12 * self.parameters)
            case RunsJob(long=True):
                return 2 * (FILE_BYTES + 12 * self.parameters)
            case SnrJob():
                return self._cell_bytes
            case ReferenceJob():
                return FILE_BYTES + 170 * self.coordinates
            case ProbeJob():
                return 8 * len(job.estimators) * (4 * self.coordinates + self.parameters)
            case CollectSnrJob():
                return self._snr_bytes
            case PageJob():
                return _PAGE_BYTES + self._snr_bytes
        return FILE_BYTES

    @property
    def _cell_bytes(self) -> int:
        return nominal.cell_file_bytes(self.model, self.estimators)

    @cached_property
    def _snr_bytes(self) -> int:
        """snr.nc has a place for every M and K, measured or not."""
        grid, snr = self.grid, self.grid.experiment.snr
        if snr is None:
            return 0
        models = len(grid.measured) * len(grid.snr_epochs) or 1
        return models * len(grid.setups) * len(snr.M) * len(snr.K) * self._cell_bytes
