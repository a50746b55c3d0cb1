"""The choice of gradient path: a fast one where the family has it, and else the general one."""

from typing import Any, Protocol

from torch import Tensor

from snrbench.backends.torch.gradients.fast_gaussian import GaussianPass
from snrbench.backends.torch.gradients.fast_vae import VaePass
from snrbench.backends.torch.gradients.general import GeneralPass
from snrbench.backends.torch.gradients.linear import Kept
from snrbench.backends.torch.models.state import Tensors
from snrbench.core.models import Model


class ForwardPass(Protocol):
    """A model's forward pass on one block of noise."""

    log_w: Tensor  # [r, n, s], in float64
    locs: list[Tensor]  # if scoring, q's mean in each layer, broadcastable to [r, n, s, units]

    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> Tensors:
        """Each parameter's flat gradient [r, E, C], from coefficients [r, E, n, s]."""


# Backward passes that are written by hand. The tests hold each to the general path.
FAST_PATHS: dict[str, Any] = {"gaussian": GaussianPass, "vae": VaePass}


def forward(
    model: Model,
    parameters: Tensors,
    x: Tensor,
    eps: Tensor,
    scoring: bool = False,
    *,
    first: Tensor | None = None,
    score: bool = True,
    kl_weight: float = 1,
) -> ForwardPass:
    """Run the model on x [n, features] or [r, n, features], with eps [r, n, s, L].

    A pass for `scoring` need not be able to contract, and one without `score` only where p = −s.
    If eps is a later piece of a block, `first` is the first piece.
    """
    if model.family not in FAST_PATHS or kl_weight != 1:
        return GeneralPass(model, parameters, x, eps, scoring, first, score, kl_weight=kl_weight)
    fast: ForwardPass = FAST_PATHS[model.family](model, parameters, x, eps)
    return fast
