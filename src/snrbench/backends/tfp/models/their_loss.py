"""The loss that a user wrote, run on the user's own model for an audit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_callbacks  # there is no public way to see a draw

from snrbench.backends.auditing import Call, Drawn
from snrbench.backends.tfp.models.variables import Tensors, restored
from snrbench.core.models import Array
from snrbench.plugins.calls import one_number

_NORMAL = ("RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2")
_UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")


@contextmanager
def uncompiled() -> Iterator[None]:
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextmanager
def _watching() -> Iterator[list[Drawn]]:
    def note(kind: Any, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
        kind = tf.compat.as_str(kind)
        if kind in (*_NORMAL, *_UNIFORM) and not tf.is_symbolic_tensor(outputs[0]):
            drawn.append(Drawn(np.array(outputs[0], float), kind in _UNIFORM))

    drawn = list[Drawn]()
    op_callbacks.add_op_callback(note)
    try:
        yield drawn
    finally:
        op_callbacks.remove_op_callback(note)


@dataclass(frozen=True)
class TheirLoss:
    """It isn't seeded, since TensorFlow's global seed can't be put back."""

    loss: Callable[[], tf.Tensor]
    trained: Tensors
    buffers: Tensors
    steady = staticmethod(uncompiled)

    def call(self, seed: int, kept: dict[str, Array]) -> Call:
        with restored(self.buffers.values()):
            with tf.GradientTape() as tape, _watching() as drawn:
                found = self.loss()
            value = one_number(found.numpy() if tf.is_tensor(found) else found)
            slopes = tape.gradient(found, self.trained) if kept and tf.is_tensor(found) else {}
        some = any(one is not None for one in slopes.values())
        return Call(value, kept_entries(slopes, kept) if some else None, drawn, {})


def kept_entries(slopes: Tensors, kept: dict[str, Array]) -> Array:
    def entries(slope: Any, index: Array) -> Array:
        return 0 * index if slope is None else np.ravel(tf.convert_to_tensor(slope))[index]

    return np.concatenate([entries(slopes[k], index) for k, index in kept.items()], dtype=float)
