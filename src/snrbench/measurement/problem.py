"""What is measured: a model at fixed parameters, a batch, the entries to keep, and the cells."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from snrbench.core.models import ROLES, SHARED, Array, Model, Parameters
from snrbench.core.streams import stream
from snrbench.data import Data
from snrbench.training.recipe import Recipe

KEPT_PER_TENSOR = 1024


def kept_coordinates(model: Model, seed: int) -> dict[str, Array]:
    """Sorted row-major indices: all of a small tensor, and a seeded sample of a large one."""
    kept = {}
    for name, shape in model.shapes.items():
        size = math.prod(shape)
        random = stream(seed, "coordinates", name)
        kept[name] = np.sort(random.choice(size, min(size, KEPT_PER_TENSOR), replace=False))
    return kept


class Cell(NamedTuple):
    M: int
    K: int
    replicates: int
    precision: float | None = None  # stop sooner, once each role's mean SNR is known this well


class Origin(NamedTuple):
    """The checkpoint that a problem's parameters come from."""

    backend: str
    recipe: Recipe
    epoch: int
    declined: bool  # its estimator couldn't train the model, so the parameters are NaN


@dataclass(frozen=True)
class Problem:
    """A model at fixed parameters, a fixed batch x [N, features], and the entries to measure.

    `fresh` gives r replicates their own batches [r, N, features], for the total SNR.
    """

    model: Model
    parameters: Parameters
    x: Array
    kept: dict[str, Array]
    fresh: Callable[[slice], Array] | None = None
    seed: int = 0  # of the noise
    origin: Origin | None = None

    @classmethod
    def on(
        cls,
        model: Model,
        parameters: Parameters,
        data: Data,
        batch_size: int | None,
        seed: int,
        origin: Origin | None = None,
    ) -> "Problem":
        """On a batch from `data`. It has fresh batches if it is trained, or if they can differ."""
        model.require(parameters)
        x = data.fixed_batch(batch_size, seed)
        model.require_batch(len(x))
        varies = origin or data.binarize or len(x) < len(data.train)
        fresh = partial(data.fresh_batches, len(x), seed) if varies else None
        return cls(model, parameters, x, kept_coordinates(model, seed), fresh, seed, origin)

    @cached_property
    def names(self) -> Array:
        """Each coordinate's parameter."""
        return np.array([name for name, index in self.kept.items() for _ in index])

    @cached_property
    def roles(self) -> Array:
        return np.array([self.model.role(name) for name in self.names])

    @cached_property
    def parts(self) -> dict[str, Array]:
        """The coordinates of each role, and then of each parameter. θ or φ may have none."""
        by_role = {role: np.flatnonzero(self.roles == role) for role in (*ROLES, SHARED)}
        if not len(by_role[SHARED]):
            del by_role[SHARED]
        return by_role | {name: np.flatnonzero(self.names == name) for name in self.kept}

    def flatten(self, values: Parameters) -> Array:
        return np.concatenate([values[name].ravel()[index] for name, index in self.kept.items()])
