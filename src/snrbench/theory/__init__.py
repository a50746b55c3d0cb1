"""Exact values, for the models that have them. NumPy and SciPy only."""

from collections.abc import Callable
from typing import Any

from snrbench.core.models import Array, Model, Parameters
from snrbench.theory.gaussian import GaussianTheory
from snrbench.theory.mixture import MixtureTheory
from snrbench.theory.moments import Theory

THEORIES: dict[str, Callable[[Any, Parameters, Array], Theory]] = {
    "gaussian": GaussianTheory,
    "gmm": MixtureTheory,
}


def exact_theory(model: Model, parameters: Parameters, x: Array) -> Theory | None:
    """The solution for the batch x, if the model's family has one."""
    return THEORIES[model.family](model, parameters, x) if model.family in THEORIES else None
