"""What jobs run on: a model with its data, a training run, its checkpoints, and what is measured.

A run's folder holds `epoch-N.nc` for each epoch that was asked for, and `step-N.nc` for the way to
the next one.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from snrbench.pipeline.config.model_section import ModelSection
from snrbench.pipeline.config.models import AnyModelSection
from snrbench.pipeline.config.own import Code
from snrbench.pipeline.job import Spec
from snrbench.pipeline.kinds.prepare_data import DataJob
from snrbench.store.revision import revision
from snrbench.training.recipe import Recipe

if TYPE_CHECKING:
    from snrbench.pipeline.running.loading import Loaded

CURVES = "results/{experiment}/runs/{backend}/{job}/curves.nc"
IMAGE_BATCH_SIZE = 20
_LONGEST_NAME = 100  # a label may hold a path, which could outgrow the limit on a file's name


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

    def load(self) -> "Loaded":
        from snrbench.pipeline.running.loading import Loaded

        return Loaded(self)


class Stored(NamedTuple):
    step: int
    kept: bool  # at an epoch that was asked for, and not only on the way to one
    path: Path


class Training(Spec):
    """A run, however long it goes on."""

    setup: Setup
    recipe: Recipe
    code: dict[str, Code] | None = None
    revision: int | None = None  # None for the first, which is in no digest

    @classmethod
    def of(cls, setup: Setup, recipe: Recipe, code: dict[str, Code] | None) -> Self:
        """The run as this snrbench trains it."""
        now = revision("train_model")
        return cls(setup=setup, recipe=recipe, code=code, revision=now if now > 1 else None)

    @property
    def name(self) -> str:
        return f"{self.recipe.label}-seed{self.recipe.seed}"

    @property
    def wildcards(self) -> dict[str, str]:
        return self.setup.wildcards(f"{self.name}-{self.digest}")

    @property
    def curves(self) -> Path:
        return Path(CURVES.format(**self.wildcards))

    def checkpoint(self, epoch: int) -> Path:
        """It is not a rule's output, since Snakemake deletes those before a job starts."""
        return self.curves.with_name(f"epoch-{epoch}.nc")

    def step_checkpoint(self, step: int) -> Path:
        return self.curves.with_name(f"step-{step}.nc")

    def stored(self, steps_in_epoch: int) -> list[Stored]:
        """The checkpoints in the run's folder, from the earliest."""
        return sorted(
            Stored(int(number) * steps, kind == "epoch", path)
            for kind, steps in {"step": 1, "epoch": steps_in_epoch}.items()
            for path in self.curves.parent.glob(f"{kind}-*.nc")
            if (number := path.stem.partition("-")[2]).isdecimal()
        )


class Trained(Spec):
    training: Training
    epoch: int

    @property
    def path(self) -> Path:
        return self.training.checkpoint(self.epoch)

    @property
    def name(self) -> str:
        return f"{self.training.name}-epoch{self.epoch}"


class Subject(Spec):
    """What SNR jobs measure: a checkpoint, or else the initial parameters, on one fixed batch."""

    trained: Trained | None = None
    batch_size: int | None = None
    seed: int

    @classmethod
    def of(cls, model: ModelSection, trained: Trained | None, size: int | None, seed: int) -> Self:
        """Without a `size`, the batch is as in training, or all of a synthetic model's points."""
        default = None if model.record.synthetic else IMAGE_BATCH_SIZE
        default = trained.training.recipe.batch_size if trained else default
        return cls(trained=trained, batch_size=size or default, seed=seed)

    @property
    def start_seed(self) -> int:
        """The seed that its model started from."""
        return self.trained.training.recipe.seed if self.trained else self.seed
