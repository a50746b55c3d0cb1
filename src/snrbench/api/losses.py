"""An estimator as the loss of a caller's own training loop."""

from importlib import import_module
from typing import Any

from snrbench.backends import framework
from snrbench.backends.given import Given
from snrbench.backends.live import check_choice


def loss(model: Any, x: Any = None, estimator: Given = "dreg", M: int = 1, K: int = 8) -> Any:
    """A scalar to minimise, for `.backward()` or a `GradientTape`.

    Its value is minus the estimator's bound, and its gradient minus the estimator's, both averaged
    over the rows of `x`. `model`, `x` and `estimator` are as for `measure`. It draws from the
    framework's global generator. The first call on a model checks it, and so takes longer.

    An estimator with parameters of its own, such as `nvil`, trains them by one step in each call.
    """
    check_choice(estimator, M, K)
    live = import_module(f"snrbench.backends.{framework(model)}.live")
    return live.loss(model, x, estimator, int(M), int(K))
