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
    """Whether the gradient of `my_loss(model, x)` is an unbiased estimate of ∇L_K.

    Along `part`, `verdict` is `biased` if a bias was found, `unbiased` if one of `tolerance` times
    the length of ∇L_K was ruled out, and otherwise `unresolved`. `matches` names a built-in
    estimator with the same mean. The loss is called up to `replicates` times. `M` is the number of
    groups of the estimators that it is compared with: by default the loss's own, if that is found.

    The model is audited on its own device, and is left as it was, with its `.grad`.
    """
    found = audit_loss(model, x, my_loss, M, K, replicates, tolerance, seed)
    return AuditResult(found.data_vars, found.coords, found.attrs)
