"""What both backends need for the estimators that draw discrete latents in a way of their own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import product
from typing import Any

import numpy as np

from snrbench.core.estimators import Estimator
from snrbench.core.limits import STATES
from snrbench.core.models import BINARY, INDEX, SMOOTH, Array, Kind, Model


@lru_cache(8)
def all_states(kinds: Sequence[Kind]) -> Array:
    """[states, noise units]: each choice's class in every state, and −1 for a smooth unit."""
    ranges = (range(one.classes) or [-1] for one in kinds for _ in range(one.units))
    return np.array([*product(*ranges)])


def rows_of(estimator: Estimator, model: Model, samples: int) -> int:
    """How many values of z it decodes for a point."""
    if estimator.record.draws != "summed":
        return samples
    return int(model.states) * (samples if any(one.name == SMOOTH for one in model.kinds) else 1)


def unfit(model: Model, estimator: Estimator, samples: int) -> str:
    """Why it can't draw this model's latents, or "" if it can."""
    names, draws = [one.name for one in model.kinds], estimator.record.draws
    if "" in names or set(names) == {SMOOTH}:
        return "it needs Bernoulli or categorical latents, and a path through any others"
    if draws == "antithetic":
        alone = "it needs one layer of Bernoulli latents" * (names != [BINARY])
        return alone or "it needs M·K ≥ 2" * (samples < 2)
    if draws == "summed":
        return f"it sums over at most {STATES:,} states, and these latents have more" * (
            model.states > STATES
        )
    if INDEX in names:
        return "it needs a relaxed z, and a Categorical gives an index. Use OneHotCategorical"
    return f"it needs a relaxed z, and {model.traits.hard_only}" * bool(model.traits.hard_only)


@contextmanager
def replaced(owner: type, name: str, method: Any) -> Iterator[None]:
    before = vars(owner)[name]
    setattr(owner, name, method)
    try:
        yield
    finally:
        setattr(owner, name, before)
