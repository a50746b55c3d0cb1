"""What the PyTorch backend asks of a model."""

from typing import Protocol

from torch import Tensor

from snrbench.architectures import Architecture, Gaussian, Vae
from snrbench.backends.torch.gaussian import GaussianDraw
from snrbench.backends.torch.general import GeneralDraw
from snrbench.backends.torch.linear import Kept
from snrbench.backends.torch.network import Tensors
from snrbench.backends.torch.plain import runner
from snrbench.backends.torch.vae import VaeDraw


class Draw(Protocol):
    """A model's forward pass on one block of noise."""

    log_w: Tensor  # [r, n, s], in float64
    locs: list[Tensor]  # if scoring, q's mean in each layer, broadcastable to [r, n, s, units]

    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> Tensors:
        """Each parameter's flat gradient [r, E, C], from coefficients [r, E, n, s]."""


def draw(
    model: Architecture, parameters: Tensors, x: Tensor, eps: Tensor, scoring: bool = False
) -> Draw:
    """Run the model on x [n, features] or [r, n, features], with eps [r, n, s, L].

    A draw for `scoring` need not be able to contract.
    """
    if isinstance(model, Gaussian):
        return GaussianDraw(model, parameters, x, eps)
    if isinstance(model, Vae):
        return VaeDraw(model, parameters, x, eps)
    return GeneralDraw(model, runner(model), parameters, x, eps, scoring)
