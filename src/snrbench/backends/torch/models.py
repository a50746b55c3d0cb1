"""What the PyTorch backend asks of a model."""

from typing import Protocol

from torch import Tensor

from snrbench.architectures import Architecture, Gaussian
from snrbench.backends.torch.gaussian import GaussianDraw
from snrbench.backends.torch.linear import Kept
from snrbench.backends.torch.vae import VaeDraw


class Draw(Protocol):
    """A model's forward pass on one block of noise."""

    log_w: Tensor  # [r, n, s], in float64
    locs: list[Tensor]  # q's mean in each stochastic layer, broadcastable to [r, n, s, units]

    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> dict[str, Tensor]:
        """Each parameter's flat gradient [r, E, C], from coefficients [r, E, n, s]."""


def draw(model: Architecture, parameters: dict[str, Tensor], x: Tensor, eps: Tensor) -> Draw:
    """Run the model on x [n, features] or [r, n, features], with eps [r, n, s, L]."""
    if isinstance(model, Gaussian):
        return GaussianDraw(model, parameters, x, eps)
    return VaeDraw(model, parameters, x, eps)
