"""The memory that a user's estimator needs for one point, which may grow as any power of K.

Trying it at the real size could take all the memory there is. So it is tried at sizes that double,
and the growth is carried on from the last two.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from snrbench.core.errors import UserError

LARGEST_ARRAY = 2**27  # values. A point's samples can't be cut up, so a larger need is declined
_AT_ONCE = 2**24  # values, over all the arrays of one call
_USUAL = 32  # values for each log weight. A block's footprint leaves room for an ordinary function
_TRIAL_ARRAY, _TRIAL_K = 2**18, 128

# Runs the function on one point at an M and a K, and adds the size of each array to the list.
Trial = Callable[[int, int, list[int]], None]


class Need(NamedTuple):
    """In values. `total` counts every array, since autograd may keep them all."""

    largest: float
    total: float

    def grown(self, before: "Need | None", doublings: float) -> "Need":
        """After that many more doublings like the one from `before`, or else in proportion."""
        ratios = (2, 2) if before is None else map(operator.truediv, self, before)
        pairs = zip(self, ratios, strict=True)
        return Need(*(now * min(max(ratio, 1), 2**16) ** doublings for now, ratio in pairs))


def estimate_need(label: str, trial: Trial, M: int, K: int) -> Need:
    """Raises if one point is too much."""

    def tried(m: int, k: int) -> tuple[Need, bool]:
        sizes, ran = [m * k], False
        with suppress(UserError):  # what it made before it failed counts too
            trial(m, k, sizes)
            ran = True
        return Need(max(sizes), sum(sizes)), ran

    m, k, before = min(M, 2), min(K, 2), None
    last, ran = tried(m, k)
    while 2 * k <= K:
        large = before and last.largest > max(before.largest, _TRIAL_ARRAY)
        if large or (before and ran and k >= _TRIAL_K):
            break
        (found, runs), k = tried(m, 2 * k), 2 * k
        # A function such as a top 10 fails at a small K, and the step from that is no growth.
        before, last, ran = last if runs == ran else None, found, runs
    need = last.grown(before, math.log2(K / k))
    if m < M:
        wider = tried(2 * m, k)[0].grown(last, math.log2(M / m) - 1)
        need = Need(*(a * b / c for a, b, c in zip(need, wider, last, strict=True)))
    if need.largest > max(LARGEST_ARRAY, _USUAL * M * K):
        raise UserError(
            f"{label} would make an array of about {8 * need.largest / 1e9:,.1f} GB for one point "
            f"at M = {M:,} and K = {K:,}, past the limit of {8 * LARGEST_ARRAY / 1e9:.1f} GB"
        )
    return need


def points_at_once(need: Need, samples: int) -> int | None:
    """How many points the function may be given in one call. None if any block will do."""
    return None if need.total <= _USUAL * samples else max(1, int(_AT_ONCE / need.total))
