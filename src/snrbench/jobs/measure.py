"""The jobs that measure gradients."""

import xarray as xr

from snrbench.jobs.checks import recall_twin_tests
from snrbench.jobs.loading import open_estimators, open_problem, open_setup
from snrbench.measurement.cells import measure_cells
from snrbench.measurement.cost import cost_dataset
from snrbench.measurement.crosscheck.probe import probe
from snrbench.measurement.problem import Cell
from snrbench.measurement.reference import reference_dataset
from snrbench.plan.checks import estimator_checks
from snrbench.plan.compute import CostJob, ProbeJob, ReferenceJob, SnrJob
from snrbench.store.files import read_dataset
from snrbench.store.provenance import provenance


def measure_reference(job: ReferenceJob) -> xr.Dataset:
    backend, problem = open_problem(job.setup, job.subject)
    found = reference_dataset(backend, problem, job.K)
    return found.assign_attrs(provenance(job.to_json(), job.subject.seed, backend))


def measure_snr(job: SnrJob) -> xr.Dataset:
    stored = read_dataset(job.reference.output)
    backend, problem = open_problem(job.setup, job.reference.subject)
    estimators = open_estimators(backend, job.estimators, job.code)
    recall_twin_tests(backend, estimators, estimator_checks(job.setup, job.estimators, job.code))
    cell = Cell(job.M, job.K, job.replicates, job.precision)
    return next(measure_cells(backend, problem, estimators, [cell], job.to_json(), stored=stored))


def measure_cost(job: CostJob) -> xr.Dataset:
    backend, problem = open_problem(job.setup, job.subject)
    estimators = open_estimators(backend, job.estimators, job.code)
    costs = cost_dataset(backend, problem, estimators, job.cells)
    return costs.assign_attrs(provenance(job.to_json(), job.subject.seed, backend))


def probe_backend(job: ProbeJob) -> xr.Dataset:
    backend, model, data = open_setup(job.setup)
    estimators = open_estimators(backend, job.estimators, None)
    result = probe(backend, model, data, estimators, job.seed, job.trained)
    return result.assign_attrs(provenance(job.to_json(), job.seed, backend))
