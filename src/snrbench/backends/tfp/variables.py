"""Finding the variables of a user's TFP model, through its attributes."""

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from snrbench.backends.own_model import stored_name


def holds_variables(value: Any) -> bool:
    return isinstance(value, tf.Module) or hasattr(value, "trainable_weights")


def find_variables(model: Any) -> Iterator[tuple[str, tf.Variable, bool]]:
    """Each variable once, named by its path of attributes, and whether it trains."""
    return _variables(model, "", set())


def _variables(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, tf.Variable, bool]]:
    variable = value if isinstance(value, tf.Variable) else getattr(value, "_value", None)
    key = id(variable if isinstance(variable, tf.Variable) else value)
    if key in seen:
        return
    seen.add(key)
    children: list[tuple[Any, Any]] = []
    if isinstance(variable, tf.Variable):  # Keras 3 keeps the tf.Variable in `_value`
        yield stored_name(path), variable, value.trainable and variable.dtype.is_floating
    elif isinstance(value, Mapping):
        children = list(value.items())
    elif isinstance(value, list | tuple):
        children = list(enumerate(value))
    elif holds_variables(value) or (not path and hasattr(value, "__dict__")):
        children = [(name, one) for name, one in vars(value).items() if not name.startswith("_")]
        children += enumerate(getattr(value, "layers", ()) if hasattr(value, "weights") else ())
        weights = getattr(value, "weights", ())
        children += [(w.name.rpartition("/")[2].partition(":")[0], w) for w in weights]
    frozen = holds_variables(value) and not getattr(value, "trainable", True)
    for name, child in children:
        found = _variables(child, f"{path}.{name}".lstrip("."), seen)
        yield from ((name, one, trains and not frozen) for name, one, trains in found)
