"""What a GPU needs: no waiting for its results, and no short cuts in its arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def is_on_host(value: Tensor) -> bool:
    """Whether the value can be read at once. A GPU would first have to finish its queued work."""
    return value.is_cpu


def may_hold(condition: Tensor) -> bool:
    """`condition` on a CPU. On a GPU it is always true, so it may only guard harmless work."""
    return not is_on_host(condition) or bool(condition)


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32, whose 10-bit products would be measured as the gradient's noise.

    It is on by default for convolutions, and a user's file or notebook may turn it on for the rest.
    """
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    switches: list[Any] = [matmul, cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]
    before = [one.fp32_precision for one in switches]
    # PyTorch has an old and a new form of each switch, and raises where it finds them at odds.
    matmul.allow_tf32 = cudnn.allow_tf32 = False
    for one in switches:
        one.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before[0] == "tf32", before[1] == "tf32"
        for one, value in zip(switches, before, strict=True):
            one.fp32_precision = value
