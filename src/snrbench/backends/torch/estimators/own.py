"""A user's function from log weights to coefficients, and its twin by autograd."""

import torch
from torch import Tensor

from snrbench.backends.blocks import spans
from snrbench.backends.needs import points_at_once
from snrbench.backends.torch.estimators.built_in import Coefficients
from snrbench.backends.torch.estimators.need import coefficients_need
from snrbench.core.estimators import Estimator
from snrbench.plugins.calls import call_estimator


def own_coefficients(estimator: Estimator, log_w: Tensor, x: Tensor | None = None) -> Coefficients:
    """a, p and s, in the shape of log_w. A function that needs much memory gets it in parts."""
    if estimator.learns:
        return _call(estimator, log_w, x)
    r, n, M, K = log_w.shape
    size = points_at_once(coefficients_need(estimator, M, K, log_w.device), M * K)
    if size is None or size >= r * n:
        return _coefficients(estimator, log_w)
    # Filled in place: small results between large temporaries would fragment the heap.
    points, found = log_w.reshape(1, r * n, M, K), log_w.new_empty((3, 1, r * n, M, K))
    for some in spans(r * n, size):
        found[:, :, some] = torch.stack(_coefficients(estimator, points[:, some]))
    return Coefficients(*found.view(3, r, n, M, K))


def _coefficients(estimator: Estimator, log_w: Tensor) -> Coefficients:
    assert estimator.own is not None
    if not estimator.own.derived:
        return _call(estimator, log_w)
    with torch.inference_mode(False), torch.enable_grad():
        log_w = log_w.clone().requires_grad_()
        a, p, s = _call(estimator, log_w)
        slope = torch.zeros_like(log_w)
        # Groups are independent, so one backward pass gives ∂s_k/∂log w_k in all of them.
        for k in range(log_w.shape[-1]) if s.requires_grad else ():
            (column,) = torch.autograd.grad(s[..., k].sum(), log_w, retain_graph=True)
            slope[..., k] = column[..., k]
    return Coefficients(a.detach(), p.detach() + slope, torch.zeros_like(slope))


def _call(estimator: Estimator, log_w: Tensor, x: Tensor | None = None) -> Coefficients:
    # A copy, since the other estimators read the same log weights.
    found = call_estimator(estimator, log_w.clone(), Tensor, x)
    return Coefficients(
        *(
            value.to(log_w).expand_as(log_w)
            if isinstance(value, Tensor)
            else torch.full_like(log_w, value)
            for value in found
        )
    )
