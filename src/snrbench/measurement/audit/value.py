"""Whether a loss's value is that of an objective."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from snrbench.measurement.audit.hypotheses import PILOTS, Hypothesis, Subject

_LEVEL, _GROWTH = 0.999, 5


class Offset(NamedTuple):
    """By how many nats a row the loss, divided by its scale, is above minus the objective."""

    nats: float
    error: float  # half of its interval
    verdict: str
    constant: bool  # it is the same in every call
    objective: float
    calls: int


def offset(
    subject: Subject, objectives: list[Hypothesis], nats: float, most: int, scale_error: float = 0
) -> Offset:
    """From the objective that follows the value most closely. An offset of `nats` is ruled out."""

    def pair(h: Hypothesis, number: int) -> tuple[float, float]:
        return subject.call(number).value / h.scale, subject.value(h, number)

    sound = dict.fromkeys(replace(one, slip=None, rescaled=None) for one in objectives)
    pilots = {h: [pair(h, number) for number in range(PILOTS)] for h in sound}
    h, pairs = min(pilots.items(), key=lambda item: np.sum(item[1], 1).std())
    while True:
        gaps, objective, count = np.sum(pairs, 1), float(np.mean(pairs, 0)[1]), len(pairs)
        rounding = 1e-3 + (2e-6 + 3 * h.exact * min(h.misfit, 1e-4)) * abs(objective)
        mean, spread = float(gaps.mean()), float(gaps.std(ddof=1))
        error = float(stdtrit(count - 1, _LEVEL)) * spread / math.sqrt(count)
        constant, whole = spread < rounding, error + scale_error * abs(objective)
        off, right = abs(mean) > whole + rounding, abs(mean) + whole <= nats
        if constant or count >= most or (right and not off) or (off and error < abs(mean) / 4):
            verdict = "biased" if off else "unbiased" if right else "unresolved"
            return Offset(mean, whole, verdict, constant, objective, count)
        pairs += [pair(h, number) for number in range(count, min(_GROWTH * count, most))]
