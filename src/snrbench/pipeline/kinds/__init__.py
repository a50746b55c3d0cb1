"""The kinds of job, each in a file that is named after its rule. `store/revision.py` lists them.

A file whose name starts with an underscore holds what a few kinds share.
"""

from functools import cache
from importlib import import_module

from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.job import Job
from snrbench.store.revision import KINDS


@cache
def kind_of(rule: str) -> type[Job]:
    defined = vars(import_module(f"{__name__}.{rule}")).values()
    return next(one for one in defined if getattr(one, "rule", None) == rule)


def dataset_jobs(config: Config, name: str) -> dict[str, Job]:
    """What makes each of an experiment's datasets, by the dataset's name."""
    jobs = (kind_of(rule).of_experiment(config, name) for rule in KINDS)
    return {job.output.stem: job for job in jobs if job}
