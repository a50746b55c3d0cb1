"""An estimator as the loss of a caller's own training loop."""

from importlib import import_module
from typing import Any

from snrbench.backends import framework
from snrbench.backends.given import Given
from snrbench.backends.live import TURN, check_choice


def loss(
    model: Any,
    x: Any = None,
    estimator: Given = "dreg",
    M: int = 1,
    K: int = 8,
    kl_weight: Any = 1.0,
    sparse: bool = False,
) -> Any:
    """A scalar to minimise, for `.backward()` or a `GradientTape`.

    Its value is minus the estimator's bound, and its gradient minus the estimator's, both averaged
    over the rows of `x`. It draws from the framework's global generator. The first call on a model
    checks it, and so takes longer. If the model gives a row no density, the value is infinite.

    Args:
        model: As for `measure`.
        x: One batch.
        estimator: A built-in name, or your own function or class. One that has parameters of its
            own, such as `nvil`, trains them by one step in each call.
        M: The number of groups, whose bounds are averaged.
        K: The number of importance samples in a group.
        kl_weight: β in log w = log p(x|z) + β·(log p(z) − log q(z|x)). Any other than 1 needs the
            model's `p_z`. It may change in every call, and may be 0.
        sparse: Differentiates only the samples that matter, which is faster at a large K. The
            gradient keeps its mean, and gains little variance.
    """
    check_choice(estimator, M, K, sparse)
    live = import_module(f"snrbench.backends.{framework(model)}.loss")
    with TURN:
        return live.loss(model, x, estimator, int(M), int(K), kl_weight, bool(sparse))
