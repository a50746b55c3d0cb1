"""What both backends decide alike about a step that is too large, or that skips some samples."""

import math
from functools import lru_cache

from snrbench.core.errors import UserError
from snrbench.core.limits import UNCUT_ACTIVATIONS
from snrbench.core.models import Model

ADDED_VARIANCE = 0.01  # what a sparse step may add, as a share of its coefficients' sum of squares
# The activations of a piece that suits a CPU's cache, and the most that a step keeps a graph for.
PIECE, BUDGET, DEVICE_BUDGET = 2**21, 2**25, 2**27


@lru_cache(64)
def counts_to_try(samples: int) -> list[int]:
    """How many samples a point may keep. Keeping over half would not pay for a second pass."""
    ladder = {round(2 * 1.15**step) for step in range(int(math.log(samples, 1.15)))}
    return sorted(count for count in ladder if 2 * count <= samples)


def may_skip(model: Model, samples: int) -> bool:
    """A second pass over some samples must find the very weights that the first did."""
    traits = model.traits
    layered = traits.random_q and len(model.kinds) > 1
    repeats = not (traits.random_p or traits.batch_p or traits.own_draws or traits.whole_point)
    return repeats and not layered and bool(counts_to_try(samples))


def require_room(activations: int, why: str) -> None:
    if activations > UNCUT_ACTIVATIONS:
        raise UserError(
            f"this step would hold {activations:,} activations, and can't be cut into pieces: "
            f"{why}. Lower M·K or the batch size, to at most {UNCUT_ACTIVATIONS:,}"
        )
