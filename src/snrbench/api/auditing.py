"""Checking the loss that a caller has already."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from snrbench.measurement.auditing import audit_loss
from snrbench.report.audit_text import AuditResult


def audit(
    model: Any,
    x: Any,
    my_loss: Callable[[Any, Any], Any],
    K: int = 8,
    *,
    M: int | None = None,
    replicates: int = 10_000,
    tolerance: float = 0.1,
    seed: int = 0,
) -> xr.Dataset:
    """Test whether the gradient of your loss is an unbiased estimate of ∇L_K.

    L_K is the importance-weighted bound with K samples. The audit runs on the model's own device,
    and leaves the model and its `.grad` as they were.

    Args:
        model: As for `measure`.
        x: One batch.
        my_loss: Called as `my_loss(model, x)`. It draws its own samples, and returns a scalar to
            minimise.
        K: The number of samples in the bound that the loss should follow.
        M: The number of groups in the built-in estimators that the loss is compared with. The
            default is the loss's own number, if the audit can find it, and otherwise 1.
        replicates: The most gradients to draw from the loss.
        tolerance: The bias to rule out, as a share of the length of ∇L_K.
        seed: Seeds the audit's noise.

    Returns:
        A dataset that prints as sentences and a table. It has a `verdict` for θ, for φ and for
            each tensor, along `part`. The verdict is `biased` if a bias was found, `unbiased` if a
            bias of `tolerance` was ruled out, and otherwise `unresolved`. `matches` names a
            built-in estimator with the same mean as your gradient.
    """
    found = audit_loss(model, x, my_loss, M, K, replicates, tolerance, seed)
    return AuditResult(found.data_vars, found.coords, found.attrs)
