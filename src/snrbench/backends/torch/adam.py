"""One step of Adam."""

import torch
from torch import Tensor

from snrbench.backends.protocol import ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON


def adam(
    values: list[Tensor],
    gradients: list[Tensor],
    first: list[Tensor],
    second: list[Tensor],
    count: Tensor,
    rate: float | Tensor,
) -> None:
    """The kernel of torch.optim.Adam(fused=True). That package takes seconds to load."""
    torch._fused_adam_(
        values,
        gradients,
        first,
        second,
        [],
        [count] * len(values),
        lr=rate,
        beta1=ADAM_BETA1,
        beta2=ADAM_BETA2,
        eps=ADAM_EPSILON,
        weight_decay=0,
        amsgrad=False,
        maximize=False,
    )
