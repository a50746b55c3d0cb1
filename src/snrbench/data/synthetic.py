"""The points of the models that draw their own."""

import math

from snrbench.core.models import Array, Gmm
from snrbench.core.streams import stream
from snrbench.data import Data


def draw_mixture(model: Gmm, points: int, seed: int) -> Data:
    def split(name: str) -> Array:
        random = stream(seed, f"{name} points", "mixture")
        means = model.truth["means"][random.integers(model.components, size=points)]
        return means + random.standard_normal(means.shape)

    return Data(split("training"), split("test"), False, split("validation"))


def draw_points(dim: int, points: int, seed: int) -> Data:
    """A true mean from N(0, I), and `points` from N(mean, 2I) for each split."""
    mean = stream(seed, "true mean", dim).standard_normal(dim)
    train, test, validation = (
        mean + math.sqrt(2) * stream(seed, split, dim).standard_normal((points, dim))
        for split in ("training points", "test points", "validation points")
    )
    return Data(train, test, False, validation)
