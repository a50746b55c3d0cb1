"""Holding a job to the files that the user's code was planned with, and recording new ones."""

from collections.abc import Iterator
from contextlib import contextmanager

from snrbench.plan.job import Job
from snrbench.plan.sources import of_estimators, of_model
from snrbench.plugins.code import own_files
from snrbench.plugins.watching import watching


@contextmanager
def tracking(job: Job) -> Iterator[None]:
    experiment, setup = job.wildcards.get("experiment", ""), job.runs_on
    tracked = of_model(experiment, setup.model) if setup else []
    tracked += of_estimators(experiment, job.estimators_code)
    tracked = [one for one in tracked if not setup or one.code.backend == setup.backend]
    for one in tracked:
        one.require_unchanged()
    with watching({one.key: own_files(one.named, one.code.path) for one in tracked}) as watch:
        yield
    for one in tracked:
        one.record_reads(watch.read_by(one.key))
