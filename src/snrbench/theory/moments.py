"""What a theory gives."""

from typing import NamedTuple

from snrbench.architectures import Parameters


class Unsolved(Exception):
    """Why there is no exact value."""


class GradientMoments(NamedTuple):
    mean: Parameters
    std: Parameters  # NaN where only the mean is known
