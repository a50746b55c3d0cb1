"""The loss that a user wrote, run on the user's own model for an audit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from snrbench.backends.checks.inspector import Drawn
from snrbench.backends.tfp.models.variables import Tensors, restored
from snrbench.core.errors import UserError
from snrbench.core.models import Array


@dataclass(frozen=True)
class TheirLoss:
    """It isn't seeded, since TensorFlow's global seed can't be put back."""

    loss: Callable[[], tf.Tensor]
    trained: Tensors
    buffers: Tensors

    def differentiate(self, seed: int, kept: dict[str, Array]) -> tuple[float, Array]:
        with restored(self.buffers.values()):
            with tf.GradientTape() as tape:
                value = self.loss()
            if not tf.is_tensor(value) or value.shape.num_elements() != 1:
                raise UserError(f"the loss must return one number as a tensor, not {value!r:.60}")
            slopes = tape.gradient(value, self.trained, unconnected_gradients="zero")
        parts = [
            tf.convert_to_tensor(slopes[k]).numpy().ravel()[index] for k, index in kept.items()
        ]
        return value.numpy().item(), np.concatenate(parts).astype(np.float64)

    def same_normals(self, sample: int, K: int) -> list[Drawn]:
        return []
