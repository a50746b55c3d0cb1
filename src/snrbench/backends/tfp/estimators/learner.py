"""An estimator's own variables, and the steps that train them."""

from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from snrbench.backends import learning
from snrbench.backends.protocol import TrainingState
from snrbench.backends.tfp.adam import Adam
from snrbench.backends.tfp.estimators.built_in import SURROGATES
from snrbench.backends.tfp.models.variables import assign, find_variables
from snrbench.core.estimators import Estimator
from snrbench.plugins.calls import users_code


def with_learner(estimator: Estimator, features: int, shared: bool = False) -> Estimator:
    """The estimator with a new `Learner`, if it needs one and has none."""
    if not estimator.learns or estimator.learner:
        return estimator
    return replace(estimator, learner=Learner(estimator, features, shared))


class Learner:
    """A caller's `shared` instance is itself trained, and not a copy of it."""

    def __init__(self, estimator: Estimator, features: int, shared: bool):
        self.label, self.features = estimator.label, features
        self.module = learning.constructed(estimator, SURROGATES, features, shared)
        self.settings = learning.settings_of(self.label, self.module)
        found = list(find_variables(self.module))
        self._variables = {name: variable for name, variable, _ in found}
        self._adam = Adam({name: variable for name, variable, trains in found if trains})
        self.dtype = next((one.dtype for one in self._adam.variables.values()), tf.float64)

    def inputs(self, log_w: tf.Tensor, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """log_w [r, n, M, K], and its points as [r, n, features]."""
        shape = [*tf.unstack(tf.shape(log_w)[:2]), self.features]
        return tf.stop_gradient(log_w), tf.broadcast_to(tf.cast(x, self.dtype), shape)

    def __call__(self, *inputs: tf.Tensor) -> Any:
        return self.module(*inputs)

    def learn(self, *inputs: tf.Tensor) -> None:
        trained = self._adam.variables
        with tf.GradientTape() as tape, users_code(f"{self.label}'s loss"):
            loss = self.module.loss(*inputs)
        learning.check_loss(self.label, loss.shape if tf.is_tensor(loss) else None, True)
        found = tape.gradient(loss, trained) if trained else {}
        gradients = {k: tf.convert_to_tensor(g) for k, g in found.items() if g is not None}
        learning.check_loss(self.label, (), bool(gradients) or not trained)
        self._adam.descend(gradients, self.settings.learning_rate)

    def state(self) -> TrainingState:
        values = {name: np.asarray(one.numpy()) for name, one in self._variables.items()}
        return TrainingState(values, *self._adam.moments(), int(self._adam.steps))

    def load(self, state: TrainingState) -> None:
        assign(self._variables, state.parameters)
        self._adam.load(state)
