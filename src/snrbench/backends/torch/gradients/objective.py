"""An estimator as one scalar, whose backward pass is the caller's own."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from snrbench.backends.live import weighted
from snrbench.backends.torch.device import is_on_host, may_hold
from snrbench.backends.torch.estimators.built_in import bounds
from snrbench.backends.torch.estimators.weights import coefficients, own_bounds
from snrbench.backends.torch.gradients.surrogate import Draw, objectives
from snrbench.backends.torch.models.adapter import Adapter, Asked
from snrbench.backends.torch.models.latents import validating
from snrbench.backends.torch.models.state import values_kept, without_hooks, without_reentry
from snrbench.backends.torch.seeds import seeds_from
from snrbench.core.estimators import Estimator
from snrbench.core.models import ROLES, Model

Term = tuple[Tensor, Tensor]  # a tensor, and the gradient of the objective with respect to it


class _WithSlopes(torch.autograd.Function):
    """Has the given value and gradients. Σ slope · tensor would be NaN where log p is −∞."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, slopes: list[Tensor], *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*slopes)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("snrbench's loss has a gradient, but no second derivative")
        return None, None, *(upstream * slope for slope in ctx.saved_tensors)


def _with_slopes(value: Tensor, terms: Iterable[Term]) -> Tensor:
    live = [term for term in terms if term[0].requires_grad]
    found: Tensor = _WithSlopes.apply(value, [slope for _, slope in live], *(t for t, _ in live))
    return found


def mean_bound(
    model: Model,
    adapter: Adapter,
    x: Tensor,
    eps: Tensor,
    estimator: Estimator,
    parameters: Callable[[], Mapping[str, Tensor]],
    shown: Callable[[], Tensor],
    factors: Tensor | None = None,
) -> Tensor:
    """The estimator's bound with the gradient Δ, both averaged over x. eps is [n, M, K, L].

    A surrogate objective needs the `parameters` by name, and is `shown` a matrix as `draw.x`. An
    estimator that learns is shown it too, and takes its own step unless gradients are off.
    Each row's bound is multiplied by its entry of `factors`.
    """
    dtype = torch.promote_types(eps.dtype, torch.float32)
    factors = eps.new_ones((1, 1), dtype=dtype) if factors is None else factors.to(dtype)[:, None]
    seed = None if is_on_host(eps) else int(torch.randint(2**62, (), device="cpu"))
    # Validation waits for the device.
    with validating(False), seeds_from(seed), without_reentry():
        if not estimator.surrogate:
            return _from_coefficients(model, adapter, x, eps, estimator, shown, factors)
        draw = Draw(adapter, x, eps)
        draw.x = shown()
        targets = objectives(model, estimator, draw)
        weighted(model, estimator, adapter.scale * estimator.kl_weight)  # a user's can have none
        together, values = targets[0] is targets[1], targets[0].detach()
        if estimator.own:
            values = bounds(draw._given_log_weights())
        elif estimator.name == "gumbel":  # its value at a soft z is no bound
            buffers = (one for module in adapter.modules.values() for one in module.buffers(False))
            with torch.no_grad(), values_kept(buffers):
                values = objectives(model, replace(estimator, name="st", given=()), draw)[0]
        if estimator.learns and torch.is_grad_enabled():
            estimator.learner.learn(draw)
    value, targets = _mean(values, factors), [_mean(one, factors) for one in targets]
    if together or not torch.is_grad_enabled():
        return _with_slopes(value, [(targets[0], torch.ones_like(value))])
    terms, named = list[Term](), parameters()
    for role, target in zip(ROLES, targets, strict=True):
        own = [named[name] for name in model.moved_by(role)]
        with without_hooks(own):
            terms += zip(own, _slopes_at(own, target, None), strict=True)
    return _with_slopes(value, terms)


def _mean(values: Tensor, factors: Tensor) -> Tensor:
    """Of values [n, M]. A row whose factor is zero counts as zero, even if its value is −∞."""
    return (values.masked_fill(factors == 0, 0) * factors).mean().to(factors.dtype)


def _slopes_at(inputs: Sequence[Tensor], output: Tensor, slope: Tensor | None) -> Sequence[Tensor]:
    if not (inputs and output.requires_grad):
        return [*map(torch.zeros_like, inputs)]
    return torch.autograd.grad(output, inputs, slope, retain_graph=True, materialize_grads=True)


def _from_coefficients(
    model: Model,
    adapter: Adapter,
    x: Tensor,
    eps: Tensor,
    estimator: Estimator,
    shown: Callable[[], Tensor],
    factors: Tensor,
) -> Tensor:
    (n, M, K, _), record = eps.shape, estimator.record
    score = record.needs_score and not model.traits.no_score and torch.is_grad_enabled()
    asked = Asked(eps[:1, :1, :1], score, kl_weight=estimator.kl_weight)
    found = adapter.infer(x, eps.flatten(1, 2), asked)
    estimator = weighted(model, estimator, adapter.kl_weight(asked))
    # log p is weighted by a for θ and by p at z. Where p shrinks with a, one backward pass does
    # both, with a rescaling at z. Otherwise a may have rounded to zero, and z gets its own pass.
    own_pass = estimator.own is not None or (record.pools_groups and M > 1)
    moving = [record.needs_path and z.requires_grad for z in found.z]
    cuts = [
        z.view_as(z) if moves and not own_pass else z.detach().requires_grad_(moves)
        for z, moves in zip(found.z, moving, strict=True)
    ]
    log_p = adapter.joint(x, cuts, found.single, asked).log_p
    log_w = (log_p.detach().double() - found.log_q.detach()).view(M, K, n).permute(2, 0, 1)
    log_w = log_w.contiguous()
    terms = list[Term]()
    if is_on_host(log_p) and log_p.amax() == -math.inf:  # no row has a gradient
        log_p, terms = log_p.detach(), [(z, torch.zeros_like(z)) for z in found.z]
    elif _may_be_dead(model, log_p):
        # The gradient where log p is −∞ may be NaN, so the best sample is decoded in its place.
        live = torch.where(
            log_p.isneginf(), log_p.argmax(), torch.arange(n * M * K, device=x.device)
        )
        log_p = adapter.joint(x[live % n], [z[live] for z in cuts], found.single, asked).log_p

    points = shown() if estimator.learns else None
    stacked, ((short,),) = coefficients([estimator], log_w[None], factors.dtype, points)
    if estimator.learns and torch.is_grad_enabled():
        estimator.learner.learn(*estimator.learner.inputs(log_w[None], points))
    # The gradient leaves the short groups out. The value doesn't, or it would gain by them.
    groups = (n * M - short.sum()).clamp(min=1)
    a, p, s = (stacked[:, 0, 0] * (factors * M / groups)).transpose(1, 2).flatten(1)
    values = own_bounds(estimator, log_w)
    value = _mean(values.masked_fill(short & ~values.isfinite(), -math.inf), factors)
    terms += [(log_p, a), (found.log_q, -p), (found.score, p + s)]
    paths = [(z, cut) for z, cut, moves in zip(found.z, cuts, moving, strict=True) if moves]
    if own_pass:
        slopes = _slopes_at([cut for _, cut in paths], log_p, p.to(log_p.dtype))
        terms += zip((z for z, _ in paths), slopes, strict=True)
    elif score:  # without it, p = −s = a
        ratio = torch.where(a == 0, 1, p / a)
        for _, cut in paths:
            cut.register_hook(partial(_rescaled, ratio))
    return _with_slopes(value, terms)


def _rescaled(ratio: Tensor, slope: Tensor | None) -> Tensor | None:
    if slope is None:
        return None
    return (slope * ratio.view(-1, *[1] * (slope.dim() - 1))).to(slope.dtype)


def _may_be_dead(model: Model, log_p: Tensor) -> bool:
    """A GPU can't be asked without a wait, so there it goes by what the model's check saw."""
    if model.traits.batch_p or model.points is not None or not log_p.requires_grad:
        return False  # no row can stand in for another
    return (is_on_host(log_p) or model.traits.has_zeros) and may_hold(log_p.amin() == -math.inf)
