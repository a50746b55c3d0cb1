"""What was read from the data, in words, so that a misreading can be seen."""

from collections.abc import Mapping

import numpy as np

from snrbench.core.batches import Layout, named_arrays
from snrbench.core.models import Array
from snrbench.data import is_grey

_USES = {"validation": "validate", "test": "test"}
_SHOWN = 8  # values of each field


def preview(layout: Layout, splits: Mapping[str, Array], divided: bool) -> str:
    """Each split has its points in the order in which the user gave them."""
    train = splits["train"]
    point = named_arrays(layout.unpack(np.asarray(train[:1]), np.reshape, np.astype))
    values = "; ".join(
        f"{name} = " * (len(point) > 1) + _listed(array.ravel()) for name, array in point.items()
    )
    columns = _counted(sum(array.size for array in point.values()), "column")
    uses = ((splits[k], use) for k, use in _USES.items() if k in splits)
    held = "".join(f", and {_counted(len(one), 'row')} to {use} on" for one, use in uses)
    after = ", after divide_by," * divided
    return (
        f"{_counted(len(train), 'row')} of {columns}{held}. The first point{after} is {values}."
    ) + _flips(layout, is_grey(layout, train))


def image_preview(layout: Layout, count: int, grey: bool) -> str:
    """Of a published set, whose sizes are known without reading it."""
    return f"{_counted(count, 'training image')}." + _flips(layout, grey)


def _flips(layout: Layout, grey: bool) -> str:
    if not (grey and (names := [field.name for field in layout.fields if field.pixels])):
        return ""
    whose = f" of {' and '.join(names)}" * (len(layout.fields) > 1)
    return f" Each value{whose} is drawn as a coin flip: it is the chance of a 1."


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _listed(values: Array) -> str:
    shown = [
        f"{value:.7g}" if values.dtype.kind == "f" else str(value) for value in values[:_SHOWN]
    ]
    return f"[{', '.join(shown + ['…'] * (len(values) > _SHOWN))}]"
