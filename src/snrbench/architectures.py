"""Each model's parameters: names, shapes, roles and starting values.

The densities are not here: each backend writes its own.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from snrbench.streams import stream

Array: TypeAlias = NDArray[Any]
Parameters: TypeAlias = dict[str, Array]
Shapes: TypeAlias = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Gaussian:
    """z ~ N(mu, I), x|z ~ N(z, I), and q(z|x) = N(Ax + b, variance · I)."""

    latent: int
    variance: float = 2 / 3
    offset: float = 0.01

    @property
    def shapes(self) -> Shapes:
        return {"mu": (self.latent,), "A": (self.latent, self.latent), "b": (self.latent,)}

    @property
    def units(self) -> int:
        """The activations that one sample holds."""
        return self.latent

    def role(self, parameter: str) -> str:
        return "theta" if parameter == "mu" else "phi"

    def optimum(self, train: Array) -> Parameters:
        """Of every bound, for the points `train` [N, D]."""
        mu = train.mean(0)
        return {"mu": mu, "A": np.eye(self.latent) / 2, "b": mu / 2}

    def initial(self, train: Array, seed: int) -> Parameters:
        """The optimum, with every entry moved by N(0, offset²)."""
        return {
            name: value + self.offset * stream(seed, "initial", name).standard_normal(value.shape)
            for name, value in self.optimum(train).items()
        }


@dataclass(frozen=True)
class Vae:
    """A tanh encoder to a diagonal Gaussian, and its mirror image to Bernoulli logits."""

    features: int
    latent: int
    hidden: tuple[int, ...]

    @property
    def shapes(self) -> Shapes:
        """Weights are [outputs, inputs]."""
        up, down = (self.features, *self.hidden), (self.latent, *reversed(self.hidden))
        depth = range(len(self.hidden))
        layers = {
            **{f"encoder.{i}": (up[i + 1], up[i]) for i in depth},
            "encoder.loc": (self.latent, up[-1]),
            "encoder.log_scale": (self.latent, up[-1]),
            **{f"decoder.{i}": (down[i + 1], down[i]) for i in depth},
            "decoder.logits": (self.features, down[-1]),
        }
        shapes: Shapes = {}
        for layer, shape in layers.items():
            shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
        return shapes

    @property
    def units(self) -> int:
        """The activations that one sample holds."""
        return self.features + sum(self.hidden) + self.latent

    def role(self, parameter: str) -> str:
        return "theta" if parameter.startswith("decoder") else "phi"

    def initial(self, train: Array, seed: int) -> Parameters:
        """Glorot weights, and an output bias at the logit of the mean of `train` [N, features]."""
        values: Parameters = {name: np.zeros(shape) for name, shape in self.shapes.items()}
        for name, shape in self.shapes.items():
            if name.endswith("weight"):
                limit = math.sqrt(6 / sum(shape))
                values[name] = stream(seed, "initial", name).uniform(-limit, limit, shape)
        # A pixel that is never on would have an infinite logit.
        mean = train.mean(0, dtype=np.float64).clip(1e-3, 1 - 1e-3)
        return values | {"decoder.logits.bias": np.log(mean / (1 - mean))}


Architecture: TypeAlias = Gaussian | Vae


def parameter_count(architecture: Architecture) -> int:
    return sum(math.prod(shape) for shape in architecture.shapes.values())
