"""Counting the arrays that a user's estimator makes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from snrbench.backends.needs import Need, estimate_need
from snrbench.core.estimators import Estimator
from snrbench.core.streams import stream
from snrbench.plugins.calls import call_estimator


class Sizes(TorchFunctionMode):
    """Notes in `found` the size of each result of a PyTorch function, for one of the points."""

    def __init__(self, found: list[int], points: int = 1):
        super().__init__()
        self.found, self.points = found, points

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        parts = result if isinstance(result, tuple | list) else [result]
        self.found += [one.numel() // self.points for one in parts if isinstance(one, Tensor)]
        return result

    def leave_out(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        count, result = len(self.found), function(*args, **kwargs)
        del self.found[count:]
        return result


@lru_cache(1024)
def coefficients_need(estimator: Estimator, M: int, K: int, device: torch.device) -> Need:
    def trial(m: int, k: int, found: list[int]) -> None:
        log_w = torch.tensor(stream(0, "trial weights").normal(size=(1, 1, m, k)))
        log_w = log_w.to(device, non_blocking=True)  # this may run in a training step
        with Sizes(found):
            call_estimator(estimator, log_w, Tensor)

    return estimate_need(estimator.label, trial, M, K)
