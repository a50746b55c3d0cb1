"""Differentiating a surrogate."""

import tensorflow as tf

from snrbench.architectures import Architecture
from snrbench.backends.tfp.estimators import Surrogate
from snrbench.backends.tfp.models import Weights


def differentiate(
    tape: tf.GradientTape, objective: Surrogate, model: Architecture, weights: Weights
) -> Weights:
    """The gradient of each role's objective, summed over its points, for that role's weights."""
    if objective.theta is objective.phi:
        return dict(tape.gradient(objective.theta, weights))
    gradients: Weights = {}
    for role, target in objective._asdict().items():
        sources = {name: value for name, value in weights.items() if model.role(name) == role}
        gradients |= tape.gradient(target, sources)
    return gradients
