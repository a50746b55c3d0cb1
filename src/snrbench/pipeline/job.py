"""What every kind of job has: its settings, its size and its work.

A job's fields are exactly the settings that its result depends on. A digest of them is in the
output's name, so a result from other settings is never taken for this one's. Renaming or reordering
a field changes the digest, and so loses users' checkpoints.
"""

import hashlib
from collections.abc import Callable, Container
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, model_validator

from snrbench.core.errors import UserError
from snrbench.pipeline.config.fields import IDENTITY
from snrbench.pipeline.config.own import Code
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.nominal import FILE_BYTES, WRITTEN_BYTES, Work
from snrbench.store.files import read_dataset
from snrbench.store.provenance import Computer, provenance
from snrbench.store.revision import revision

if TYPE_CHECKING:
    from xarray import Dataset

    from snrbench.pipeline.grid import Grid
    from snrbench.pipeline.runs import Setup, Trained, Training
    from snrbench.pipeline.sizes import Sizes
else:
    Dataset = Any  # for annotations, so that planning needn't import xarray

T = TypeVar("T")


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True)
    # Caches. Unlike a cached_property, a slot is not carried into a copy with other settings.
    __slots__ = ("_digest", "_output")

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)

    @property
    def digest(self) -> str:
        return self._once("_digest", self._hash)

    def _hash(self) -> str:
        identity = self.model_dump_json(exclude_none=True, context=IDENTITY)
        return hashlib.sha256(identity.encode()).hexdigest()[:12]

    def _once(self, slot: str, make: Callable[[], T]) -> T:
        try:
            value: T = object.__getattribute__(self, slot)
        except AttributeError:
            object.__setattr__(self, slot, value := make())
        return value


class Job(Spec):
    rule: ClassVar[str]  # the Snakemake rule that runs it, and the name of its file in `kinds`
    pattern: ClassVar[str]  # of the output, with Snakemake's wildcards
    bundled: ClassVar[bool] = False  # whether small ones share a submission
    is_training: ClassVar[bool] = False
    revision: int = 1

    @model_validator(mode="before")
    @classmethod
    def _of_this_revision(cls, given: Any) -> Any:
        return {"revision": revision(cls.rule)} | given if isinstance(given, dict) else given

    @classmethod
    def model_validate_json(cls, *arguments: Any, **options: Any) -> Self:
        """Read a job from its rule, unless the package was upgraded since it was planned."""
        job = super().model_validate_json(*arguments, **options)
        if job.revision != (now := revision(cls.rule)):
            raise UserError(
                f"this job was planned for revision {job.revision} of the results, and this "
                f"snrbench computes revision {now}. Use one version, and start snakemake again"
            )
        return job

    # Its place in the plan.

    @classmethod
    def of_experiment(cls, config: Config, name: str) -> Self | None:
        """For a kind that makes one of an experiment's datasets: its job, if the config asks."""
        return None

    @property
    def needs(self) -> list["Job"]:
        """The jobs whose outputs it reads."""
        return []

    @property
    def awaits(self) -> "Job | None":
        """The job whose result decides `needs`. Until it has run, `needs` is an upper bound."""
        return None

    @property
    def follows(self) -> list["Job"]:
        """Further jobs after which it runs again."""
        return []

    @property
    def runs_on(self) -> "Setup | None":
        """None for a job that runs no model."""
        return getattr(self, "setup", None)

    @property
    def checkpoint(self) -> "Trained | None":
        """The trained model that it reads."""
        return None

    @property
    def trains(self) -> list["Training"]:
        """The runs whose checkpoints it may store."""
        return []

    @property
    def estimators_code(self) -> dict[str, Code] | None:
        """That of the user's estimators that it runs."""
        return getattr(self, "code", None)

    # Its output.

    @property
    def prefix(self) -> str:
        """What the output's name says before the digest."""
        return ""

    @property
    def wildcards(self) -> dict[str, str]:
        return setup.wildcards(self.prefix + self.digest) if (setup := self.runs_on) else {}

    @property
    def output(self) -> Path:
        return self._once("_output", lambda: Path(self.pattern.format(**self.wildcards)))

    @property
    def title(self) -> str:
        return f"{self.rule} for {self.output}"

    @property
    def is_target(self) -> bool:
        """Whether users open the output, so that its name is the same whatever the settings."""
        return "{job}" not in self.pattern

    @property
    def named_by_digest(self) -> bool:
        """Whether the output's name covers all of its settings."""
        return "{job}" in Path(self.pattern).name

    @property
    def sources(self) -> list[Path]:
        """The files that the output sums up. If one of them changes, it is out of date."""
        return []

    # Its size, if it is a job of one experiment.

    def is_heavy(self, grid: "Grid") -> bool:
        """Whether it is worth waiting for a GPU."""
        return self.runs_on is not None

    def work(self, sizes: "Sizes") -> Work:
        return Work(starts=1 + self.disk(sizes) / WRITTEN_BYTES)

    def memory(self, sizes: "Sizes") -> int:
        """The bytes that it holds, beyond its framework, model and data."""
        return 0

    def disk(self, sizes: "Sizes") -> int:
        """The bytes of its output, with its checkpoints and copies."""
        return FILE_BYTES

    # Its work.

    def run(self) -> Dataset | str:
        """The output's content. It imports what computes, since planning must start quickly."""
        raise NotImplementedError

    def made(self, dataset: Dataset, seed: int, backend: Computer | None = None) -> Dataset:
        """The dataset, with the attributes that say where it came from."""
        return dataset.assign_attrs(provenance(self.to_json(), seed, backend))

    def read(self) -> Dataset:
        return read_dataset(self.output)

    def so_far(self, done: Container[Path]) -> Dataset | None:
        """For `snrbench report`: its dataset, from those of its inputs that are `done`."""
        return None
