"""The jobs that compute. Each holds exactly the settings that its result depends on.

A digest of those settings is in the output's name, so a result from other settings is never taken
for this one's.
"""

import hashlib
import re
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from snrbench.config.data import IDENTITY, DataSet
from snrbench.config.schema import Model
from snrbench.training.loop import Recipe


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)

    @property
    def digest(self) -> str:
        identity = self.model_dump_json(exclude_none=True, context=IDENTITY)
        return hashlib.sha256(identity.encode()).hexdigest()[:12]


class Job(Spec):
    pattern: ClassVar[str]  # of the output, with Snakemake's wildcards

    @property
    def wildcards(self) -> dict[str, str]:
        return {}

    @property
    def output(self) -> Path:
        return Path(self.pattern.format(**self.wildcards))

    @property
    def needs(self) -> list["Job"]:
        """The jobs whose outputs it reads."""
        return []

    @property
    def follows(self) -> list["Job"]:
        """Further jobs after which it runs again."""
        return []

    @property
    def checkpoint(self) -> "Trained | None":
        """The trained model that it reads."""
        return None


class GaussianPoints(Spec):
    dim: int
    points: int
    seed: int


class DataJob(Job):
    pattern = "results/{experiment}/jobs/data-{job}.nc"
    experiment: str
    source: GaussianPoints | DataSet
    binary: bool = False

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.experiment, "job": self.digest}


class Setup(Spec):
    """A model and its data, on a backend."""

    data: DataJob
    model: Model
    backend: str
    device: str
    dtype: str

    def wildcards(self, job: str) -> dict[str, str]:
        safe = re.sub(r"[^\w.-]", "_", job)
        return {"experiment": self.data.experiment, "backend": self.backend, "job": safe}


class Training(Spec):
    """A run, however long it goes on."""

    setup: Setup
    recipe: Recipe

    @property
    def name(self) -> str:
        return f"{self.recipe.label}-seed{self.recipe.seed}"

    @property
    def wildcards(self) -> dict[str, str]:
        return self.setup.wildcards(f"{self.name}-{self.digest}")

    @property
    def curves(self) -> Path:
        return Path(TrainJob.pattern.format(**self.wildcards))

    def checkpoint(self, epoch: int) -> Path:
        """Not an output that Snakemake knows, since it deletes those before a job starts."""
        return self.curves.with_name(f"epoch-{epoch}.nc")


class TrainJob(Job):
    pattern = "results/{experiment}/runs/{backend}/{job}/curves.nc"
    training: Training
    epochs: tuple[int, ...]  # of the checkpoints to store, rising
    checkpoint_minutes: float

    @property
    def wildcards(self) -> dict[str, str]:
        return self.training.wildcards

    @property
    def needs(self) -> list[Job]:
        return [self.training.setup.data]


class Trained(Spec):
    training: Training
    epoch: int

    @property
    def path(self) -> Path:
        return self.training.checkpoint(self.epoch)

    @property
    def name(self) -> str:
        return f"{self.training.name}-epoch{self.epoch}"


class EvaluateJob(Job):
    pattern = "results/{experiment}/jobs/evaluate/{backend}/{job}.nc"
    trained: Trained
    samples: int
    points: int | None = None

    @property
    def wildcards(self) -> dict[str, str]:
        return self.trained.training.setup.wildcards(f"{self.trained.name}-{self.digest}")

    @property
    def needs(self) -> list[Job]:
        return [self.trained.training.setup.data]

    @property
    def checkpoint(self) -> Trained:
        return self.trained


class Subject(Spec):
    """What SNR jobs measure: a checkpoint, or else the initial parameters, on one fixed batch."""

    trained: Trained | None = None
    batch_size: int | None = None
    seed: int

    @property
    def prefix(self) -> str:
        return f"{self.trained.name}-" if self.trained else ""


class ReferenceJob(Job):
    pattern = "results/{experiment}/jobs/reference/{backend}/{job}.nc"
    setup: Setup
    subject: Subject
    K: int | None = None

    @property
    def wildcards(self) -> dict[str, str]:
        return self.setup.wildcards(self.subject.prefix + self.digest)

    @property
    def needs(self) -> list[Job]:
        return [self.setup.data]

    @property
    def checkpoint(self) -> Trained | None:
        return self.subject.trained


class SnrJob(Job):
    pattern = "results/{experiment}/jobs/snr/{backend}/{job}.nc"
    setup: Setup
    reference: ReferenceJob
    estimators: tuple[str, ...]
    M: int
    K: int
    replicates: int
    precision: float | None = None

    @property
    def wildcards(self) -> dict[str, str]:
        prefix = self.reference.subject.prefix
        return self.setup.wildcards(f"{prefix}M{self.M}-K{self.K}-{self.digest}")

    @property
    def needs(self) -> list[Job]:
        return [self.setup.data, self.reference]

    @property
    def checkpoint(self) -> Trained | None:
        return self.reference.checkpoint


class ProbeJob(Job):
    pattern = "results/{experiment}/jobs/probe/{backend}/{job}.nc"
    setup: Setup
    estimators: tuple[str, ...]
    seed: int

    @property
    def wildcards(self) -> dict[str, str]:
        return self.setup.wildcards(self.digest)

    @property
    def needs(self) -> list[Job]:
        return [self.setup.data]
