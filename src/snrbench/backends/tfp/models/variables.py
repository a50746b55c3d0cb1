"""Finding the variables of a user's TFP model, through its attributes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import tensorflow as tf
from tensorflow_probability.python.bijectors import Bijector
from tensorflow_probability.python.distributions import Distribution
from tensorflow_probability.python.util import DeferredTensor

from snrbench.backends.own_model import stored_name
from snrbench.core.models import Parameters

Tensors = dict[str, tf.Tensor]  # by the name of a parameter or a buffer

_HIDING = (DeferredTensor, Distribution, Bijector)


def holds_variables(value: Any) -> bool:
    return isinstance(value, tf.Module) or hasattr(value, "trainable_weights")


def find_variables(model: Any) -> Iterator[tuple[str, tf.Variable, bool]]:
    """Each variable once, named by its path of attributes, and whether it trains."""
    seen: set[int] = set()
    yield from _variables(model, "", seen)
    # Other names come last, so that a variable with a public path keeps that as its name.
    private = {k: one for k, one in getattr(model, "__dict__", {}).items() if k.startswith("_")}
    yield from (found for found in _variables(private, "", seen) if found[2])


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
    elif isinstance(value, _HIDING):
        # It keeps its variables in private attributes, and most often has just one.
        children = [(k, one) for k, one in vars(value).items() if not k.startswith("_")]
        children += [(i if value.variables[1:] else "", v) for i, v in enumerate(value.variables)]
        children += getattr(value, "parameters", {}).items()  # `variables` misses Keras 3's layers
    elif holds_variables(value) or (not path and hasattr(value, "__dict__")):
        children = [(name, one) for name, one in vars(value).items() if not name.startswith("_")]
        children += enumerate(getattr(value, "layers", ()) if hasattr(value, "weights") else ())
        weights = getattr(value, "weights", ())
        children += [(w.name.rpartition("/")[2].partition(":")[0], w) for w in weights]
    frozen = holds_variables(value) and not getattr(value, "trainable", True)
    for name, child in children:
        found = _variables(child, f"{path}.{name}".strip("."), seen)
        yield from ((name, one, trains and not frozen) for name, one, trains in found)


def find_layers(value: Any, seen: set[int]) -> Iterator[Any]:
    """The model, and each module or Keras layer that its attributes lead to."""
    if id(value) in seen:
        return
    is_root = not seen
    seen.add(id(value))
    children: Iterable[Any] = ()
    if isinstance(value, Mapping | list | tuple):
        children = value.values() if isinstance(value, Mapping) else value
    elif (is_root or holds_variables(value)) and not isinstance(value, _HIDING):
        yield value
        children = list(getattr(value, "__dict__", {}).values())
    for child in children:
        yield from find_layers(child, seen)


def find_seeds(model: Any) -> list[tf.Variable]:
    """The generators' states of its Keras layers that are random."""
    generators = (getattr(one, "seed_generator", None) for one in find_layers(model, set()))
    return [one.state.value for one in generators if one is not None]


def find_constraints(model: Any) -> list[tuple[tf.Variable, Callable[[tf.Tensor], tf.Tensor]]]:
    """What Keras's optimisers apply after a step. TFP's autoregressive masks are kept so."""
    layers = (one for one in find_layers(model, set()) if hasattr(one, "trainable_weights"))
    weights = (weight for one in layers for weight in one.trainable_weights)
    of_keras = {id(w._value): w for w in weights if hasattr(w, "_value")}
    trained = (one for _, one, trains in find_variables(model) if trains)
    pairs = ((one, of_keras.get(id(one), one).constraint) for one in trained)
    return [pair for pair in pairs if pair[1]]


def assign(variables: Tensors, values: Parameters) -> None:
    """Values from the other backend may have buffers that this one's model lacks."""
    for name in variables.keys() & values.keys():
        variables[name].assign(values[name].astype(variables[name].dtype.as_numpy_dtype))


@contextmanager
def restored(variables: Iterable[tf.Variable]) -> Iterator[None]:
    before = [(variable, tf.identity(variable)) for variable in variables]
    try:
        yield
    finally:
        for variable, value in before:
            variable.assign(value)
