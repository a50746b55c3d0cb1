"""How a run trains: its settings, and the learning rate in each epoch."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

from snrbench.core.estimators import format_number

_BURDA_STAGE_ENDS = list(accumulate(3**stage for stage in range(7)))


@dataclass(frozen=True)
class Recipe:
    """How a run trains. It has no number of epochs, so that raising that continues the run."""

    estimator: str
    M: int
    K: int
    learning_rate: float
    schedule: str
    batch_size: int
    seed: int

    @property
    def label(self) -> str:
        """The run's label, which its seeds share."""
        return f"{self.estimator}-M{self.M}-K{self.K}-lr{format_number(self.learning_rate)}"

    def coordinates(self, prefix: str = "") -> dict[str, tuple[str, list[object]]]:
        """The settings that a dataset holds along `run`."""
        settings = ("estimator", "M", "K", "learning_rate")
        return {prefix + name: ("run", [getattr(self, name)]) for name in settings}


def learning_rate(schedule: str, initial: float, epoch: int) -> float:
    """The rate in `epoch`, counted from 1.

    Burda et al.'s stage i = 0..7 lasts 3^i epochs, at 10^(−i/7) of the initial rate. The last
    stage's rate holds past its end.
    """
    if schedule == "constant":
        return initial
    return float(initial * 10 ** (-bisect_left(_BURDA_STAGE_ENDS, epoch) / 7))
