"""What the backends share about an estimator that has parameters of its own."""

import math
import random
from collections.abc import Mapping
from copy import deepcopy
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import Parameters
from snrbench.core.streams import stream, stream_key
from snrbench.plugins.calls import users_code
from snrbench.plugins.estimators import offered_to

SEED = stream_key(0, "estimator") % 2**32  # every run's estimator starts alike
MOST_FIT_STEPS = 10**6
NVIL_HIDDEN, NVIL_DECAY = 32, 0.9


class Settings(NamedTuple):
    """A class sets each as an attribute of this name."""

    learning_rate: float = 0.01  # of its own Adam
    fit_steps: int = 500  # before a measurement


def constructed(
    estimator: Estimator, built_in: Mapping[str, Any], features: int, shared: bool
) -> Any:
    """The estimator's object. A caller's own instance is copied, unless it is `shared`."""
    source: Any = estimator.own.function if estimator.own else built_in[estimator.name]
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with users_code(f"making {estimator.label}"):
            if not isinstance(source, type):
                return source if shared else deepcopy(source)
            random.seed(SEED)  # Keras's initialisers draw their seeds from it
            np.random.seed(SEED)  # noqa: NPY002
            return source(**offered_to(source, features), **estimator.options)
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002


def settings_of(label: str, instance: Any) -> Settings:
    rate, steps = (getattr(instance, *one) for one in Settings._field_defaults.items())
    if not isinstance(rate, Real) or not 0 <= float(rate) < math.inf:
        raise UserError(f"{label}'s learning_rate must be a number from 0 up, not {rate!r:.60}")
    if not isinstance(steps, Real) or steps not in range(MOST_FIT_STEPS + 1):
        raise UserError(
            f"{label}'s fit_steps must be a whole number from 0 to {MOST_FIT_STEPS:,}, "
            f"not {steps!r:.60}"
        )
    return Settings(float(rate), int(float(steps)))


def check_loss(label: str, shape: Any, reaches_parameters: bool) -> None:
    """`shape` is None if the loss is no tensor."""
    if shape is None or list(shape):
        raise UserError(f"{label}'s loss must return one number as a tensor, such as a mean")
    if not reaches_parameters:
        raise UserError(f"{label}'s loss depends on none of its parameters, so they can't train")


def nvil_start(features: int) -> Parameters:
    """NumPy makes them, so that both backends' baselines start alike: at zero for every x."""
    weight = stream(0, "nvil").normal(0, features**-0.5, (features, NVIL_HIDDEN))
    zeros = np.zeros(NVIL_HIDDEN)
    return {"weight": weight, "bias": zeros, "output": zeros}
