"""Which entries of each parameter are measured."""

import math

import numpy as np

from snrbench.architectures import Architecture, Array
from snrbench.streams import stream

KEPT_PER_TENSOR = 1024


def kept_coordinates(model: Architecture, seed: int) -> dict[str, Array]:
    """Sorted row-major indices: all of a small tensor, and a seeded sample of a large one."""
    kept = {}
    for name, shape in model.shapes.items():
        size = math.prod(shape)
        random = stream(seed, "coordinates", name)
        kept[name] = np.sort(random.choice(size, min(size, KEPT_PER_TENSOR), replace=False))
    return kept
