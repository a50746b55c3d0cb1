"""Checking the loss that a caller has already."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from snrbench.measurement.audit import audit_loss
from snrbench.report.audit_text import AuditResult

Loss = Callable[[Any, Any], Any]


def audit(
    model: Any,
    x: Any,
    my_loss: Loss | tuple[Loss, Loss],
    K: int | tuple[int, int] | None = None,
    kl_weight: float = 1.0,
    *,
    M: int | None = None,
    replicates: int = 10_000,
    tolerance: float = 0.1,
    seed: int = 0,
) -> xr.Dataset:
    """Find what your loss trains, and whether that is what you asked for.

    The audit runs on the model's own device, and leaves the model and its `.grad` as they were.

    Args:
        model: As for `measure`.
        x: One batch.
        my_loss: Called as `my_loss(model, x)`. It draws its own samples, and returns a scalar to
            minimise. A pair is θ's loss and φ's. If it has no gradient, only its value is checked.
        K: The number of samples in the bound L_K that the loss should follow, or a pair for θ and
            φ. The default is the loss's own.
        kl_weight: The weight that the KL should have.
        M: The number of groups in the built-in estimators that the loss is compared with. The
            default gives them as many samples as the loss has.
        replicates: The most gradients to draw from the loss.
        tolerance: The bias to rule out: a share of the length of ∇L_K, and nats of the value.
        seed: Seeds the audit's noise.

    Returns:
        A dataset that prints as sentences and a table. `fitted_K`, `fitted_M`, `fitted_kl_weight`,
            `scale` and `offset` say what the loss is. It has a `verdict` for θ, for φ and for each
            tensor, along `part`: `biased` if a bias was found, `unbiased` if one of `tolerance` was
            ruled out, and otherwise `unresolved`.
    """
    found = audit_loss(model, x, my_loss, M, K, kl_weight, replicates, tolerance, seed)
    return AuditResult(found.data_vars, found.coords, found.attrs)
