"""Counting the arrays that a user's estimator makes."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from snrbench.backends.needs import Need, estimate_need
from snrbench.backends.torch.gradients.network import Tensors
from snrbench.backends.torch.gradients.surrogate import Draw, surrogate_gradients
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model
from snrbench.core.streams import stream
from snrbench.plugins.calls import call_estimator, run_estimator


class _Sizes(TorchFunctionMode):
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
        with _Sizes(found):
            call_estimator(estimator, log_w, Tensor)

    return estimate_need(estimator.label, trial, M, K)


def surrogate_need(model: Model, estimator: Estimator, state: Tensors, M: int, K: int) -> Need:
    """Beyond the model's own passes, which a block's footprint has already."""
    own, like = estimator.own, next(iter(state.values()))
    assert own
    n = 1 + model.traits.whole_batch  # one row has no statistics

    def trial(m: int, k: int, found: list[int]) -> None:
        sizes = _Sizes(found, n)

        def counted(draw: Draw, **_: float) -> Any:
            for name in ("log_weights", "q", "log_joint"):
                setattr(draw, name, partial(sizes.leave_out, getattr(draw, name)))
            with sizes:
                return run_estimator(estimator, draw)

        x, eps = like.new_zeros(n, model.features), like.new_zeros(1, n, m, k, model.noise_units)
        watched = replace(estimator, own=replace(own, function=counted))
        surrogate_gradients(model, watched, state, x, eps, {})

    return estimate_need(estimator.label, trial, M, K)
