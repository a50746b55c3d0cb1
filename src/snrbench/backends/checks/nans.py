"""Finding the operation in a user's code that first makes a NaN, in a value or in a gradient."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from snrbench.core.models import Array
from snrbench.plugins.calls import is_library

# From outputs, inputs and the outputs' slopes to the inputs' slopes, with None for no slope.
Pull = Callable[[list[Any], list[Any], list[Any] | None], Sequence[Any]]
_CAUSES = (
    "The usual causes are the log or root of a negative number, and 0 / 0",
    "The usual causes are a root or a norm at 0, and a log of 0 or a NaN that `where` hides",
)


class Operation(NamedTuple):
    """Its inputs and outputs are tensors of real numbers."""

    said: str  # what it is, and where the user's code calls it
    inputs: list[Any]
    outputs: list[Any]


def operation(name: str, inputs: list[Any], outputs: list[Any]) -> Operation:
    """The one that is running now. Its place is among the frames under our call of the model."""
    frames = traceback.StackSummary.extract(traceback.walk_stack(None), lookup_lines=False)
    ours = next((i for i, one in enumerate(frames) if one.name in ("_call", "call")), 0)
    if own := [one for one in frames[:ours] if not is_library(one.filename)]:
        line = f"{Path(own[0].filename).name}, line {own[0].lineno}"
        return Operation(f"{name}, which {own[-1].name} calls at {line}", inputs, outputs)
    return Operation(f"{name}, in the density of a distribution that it returns", inputs, outputs)


def first_nan(
    operations: list[Operation], total: Any, values: Callable[[Any], Array], pull: Pull
) -> str:
    """`total` is the sum of the log weights that the `operations` led to."""

    def backward() -> Iterator[Operation]:
        made = [one for *_, outputs in operations for one in outputs]
        slopes = dict(zip(map(id, made), pull([total], made, None), strict=True))
        for said, inputs, outputs in reversed(operations):
            if inputs and (reached := [one for one in outputs if slopes[id(one)] is not None]):
                pulled = pull(reached, inputs, given := [slopes[id(one)] for one in reached])
                yield Operation(
                    f"the derivative of {said}", given, [one for one in pulled if one is not None]
                )

    def has(test: Callable[[Array], Array], tensors: list[Any]) -> bool:
        return any(test(values(one)).any() for one in tensors)

    forward, infinite = operations if has(np.isnan, [total]) else [], ""
    for said, inputs, outputs in chain(forward, backward()):
        if has(np.isnan, outputs) and not has(np.isnan, inputs):
            if infinite and has(np.isinf, inputs):
                return f"The first NaN comes from {said}. It meets an ∞ from {infinite}."
            return f"The first NaN comes from {said}. {_CAUSES[not forward]}."
        if has(np.isinf, outputs) and not has(np.isinf, inputs):
            infinite = said
    return ""
