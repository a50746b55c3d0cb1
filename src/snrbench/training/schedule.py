"""Learning rate schedules."""

from bisect import bisect_left
from itertools import accumulate

_BURDA_STAGE_ENDS = list(accumulate(3**stage for stage in range(7)))


def learning_rate(schedule: str, initial: float, epoch: int) -> float:
    """The rate in `epoch`, counted from 1.

    Burda et al.'s stage i = 0..7 lasts 3^i epochs, at 10^(−i/7) of the initial rate. The last
    stage's rate holds past its end.
    """
    if schedule == "constant":
        return initial
    return float(initial * 10 ** (-bisect_left(_BURDA_STAGE_ENDS, epoch) / 7))
