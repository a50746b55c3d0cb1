"""A model and its data on a backend, which most jobs start from."""

import re

from snrbench.config.data import DataSet
from snrbench.config.models import AnyModelSection
from snrbench.config.points import DrawnPoints
from snrbench.plan.job import Job, Spec

_LONGEST_NAME = 100  # a label may hold a path, which could outgrow the limit on a file's name


class DataJob(Job):
    rule, pattern = "prepare_data", "results/{experiment}/jobs/data-{job}.nc"
    experiment: str
    source: DrawnPoints | DataSet
    binary: bool = False

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.experiment, "job": self.digest}


class Setup(Spec):
    """A model and its data, on a backend."""

    data: DataJob
    model: AnyModelSection
    backend: str
    device: str
    dtype: str

    def wildcards(self, job: str) -> dict[str, str]:
        safe = re.sub(r"[^\w.-]", "_", job, flags=re.ASCII)[-_LONGEST_NAME:].lstrip(".")
        return {"experiment": self.data.experiment, "backend": self.backend, "job": safe}


class SetupJob(Job):
    setup: Setup

    @property
    def runs_on(self) -> Setup:
        return self.setup

    @property
    def wildcards(self) -> dict[str, str]:
        return self.setup.wildcards(self.digest)
