"""Exact values, for the models that have them. NumPy and SciPy only."""

from snrbench.architectures import Architecture, Array, Gaussian, Gmm, Parameters
from snrbench.theory.gaussian import GaussianTheory
from snrbench.theory.mixture import MixtureTheory


def exact_theory(
    model: Architecture, parameters: Parameters, x: Array
) -> GaussianTheory | MixtureTheory | None:
    if isinstance(model, Gaussian):
        return GaussianTheory(model, parameters, x)
    return MixtureTheory(parameters, x) if isinstance(model, Gmm) else None
