"""How a run trains: its settings, and the learning rate in each epoch."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

from snrbench.core.estimators import format_number
from snrbench.core.models import Model

_SMALL_STEP = 150_000  # activations and parameters
_BURDA_STAGE_ENDS = list(accumulate(3**stage for stage in range(7)))


@dataclass(frozen=True)
class Recipe:
    """How a run trains. Only a cosine has a number of epochs, so more of them continue a run."""

    estimator: str
    M: int
    K: int
    learning_rate: float
    schedule: str
    batch_size: int
    seed: int
    # None stands for what changes nothing, and is in no digest.
    kl_weight: float | None = None
    kl_warmup: int | None = None  # in epochs
    sparse: bool | None = None  # these three are as in `Manner`
    weight_decay: float | None = None
    clip_norm: float | None = None

    def weight_after(self, epochs: float) -> float:
        """The KL's weight, which rises in a straight line from 0 over the warm-up."""
        final = 1 if self.kl_weight is None else self.kl_weight
        return final * min(epochs / self.kl_warmup, 1) if self.kl_warmup else final

    @property
    def label(self) -> str:
        """The run's label, which its seeds share."""
        return f"{self.estimator}-M{self.M}-K{self.K}-lr{format_number(self.learning_rate)}"

    def coordinates(self, prefix: str = "") -> dict[str, tuple[str, list[object]]]:
        """The settings that a dataset holds along `run`."""
        settings = ("estimator", "M", "K", "learning_rate")
        return {prefix + name: ("run", [getattr(self, name)]) for name in settings}


def stacking_pays(model: Model, recipe: Recipe) -> bool:
    """Whether a CPU spends much of this run's step in Python, which the runs of a stack share."""
    rows = recipe.batch_size * recipe.M * recipe.K
    return rows * model.units + model.parameter_count <= _SMALL_STEP


def schedule_of(name: str, epochs: int) -> str:
    """As a recipe holds it."""
    return f"cosine:{epochs}" if name == "cosine" else name


def learning_rate(schedule: str, initial: float, epoch: int) -> float:
    """The rate in `epoch`, counted from 1.

    Burda et al.'s stage i = 0..7 lasts 3^i epochs, at 10^(−i/7) of the initial rate. The last
    stage's rate holds past its end.
    """
    if schedule == "constant":
        return initial
    if length := schedule.partition("cosine:")[2]:
        return initial * (1 + math.cos(math.pi * (epoch - 1) / int(length))) / 2
    return float(initial * 10 ** (-bisect_left(_BURDA_STAGE_ENDS, epoch) / 7))
