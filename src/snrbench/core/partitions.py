"""The partitions of M·K samples into groups, over which `u_iwae` and `u_dreg` take their mean."""

from functools import lru_cache

import numpy as np

from snrbench.core.models import Array
from snrbench.core.streams import stream

PARTITIONS = 16  # they remove 15/16 of the variance that all partitions would
MOST_REGROUPED = 2**18  # M·K. Each partition holds the log weights once more


@lru_cache(16)
def partitions(M: int, K: int) -> Array:
    """The samples [partitions, M, K] of each group. The first partition is the plain one.

    The samples are exchangeable, so partitions that are drawn once leave the mean exact.
    """
    orders = np.tile(np.arange(M * K), (1 if 1 in (M, K) else PARTITIONS, 1))
    orders[1:] = stream(0, "partitions", M, K).permuted(orders[1:], axis=1)
    return orders.reshape(-1, M, K)
