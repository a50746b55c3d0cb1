"""What every job has. A job holds exactly the settings that its result depends on.

A digest of those settings is in the output's name, so a result from other settings is never taken
for this one's. Renaming or reordering a field changes the digest, and so loses users' checkpoints.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, model_validator

from snrbench.config.fields import IDENTITY
from snrbench.config.own import Code
from snrbench.core.errors import UserError
from snrbench.store.revision import revision

if TYPE_CHECKING:
    from snrbench.plan.runs import Trained, Training
    from snrbench.plan.setup import Setup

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
    rule: ClassVar[str]  # the Snakemake rule that runs it
    pattern: ClassVar[str]  # of the output, with Snakemake's wildcards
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

    @property
    def wildcards(self) -> dict[str, str]:
        return {}

    @property
    def output(self) -> Path:
        return self._once("_output", lambda: Path(self.pattern.format(**self.wildcards)))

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
        return None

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
        code: object = getattr(self, "code", None)
        return code if isinstance(code, dict) else None
