"""An estimator as one scalar, whose backward pass is the caller's own."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from snrbench.backends.discrete import rows_of
from snrbench.backends.live import weighted
from snrbench.backends.sparse import may_skip, require_room
from snrbench.backends.torch.device import is_on_host, may_hold
from snrbench.backends.torch.estimators.built_in import bounds
from snrbench.backends.torch.estimators.weights import coefficients, own_bounds
from snrbench.backends.torch.gradients.pieces import Pieces
from snrbench.backends.torch.gradients.sparse import Sparsity, gathered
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
    sparsity: Sparsity | None,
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
    if not estimator.surrogate:
        return _from_coefficients(model, adapter, x, eps, estimator, shown, factors, sparsity, seed)
    rows = len(x) * rows_of(estimator, model, eps.shape[1] * eps.shape[2])
    require_room(rows * model.units, f"{estimator.label} takes all its samples at once")
    with _running(seed):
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


@contextmanager
def _running(seed: int | None) -> Iterator[None]:
    # Validation waits for the device.
    with validating(False), seeds_from(seed), without_reentry():
        yield


def _mean(values: Tensor, factors: Tensor) -> Tensor:
    """Of values [n, M]. A row whose factor is zero counts as zero, even if its value is −∞."""
    return (values.masked_fill(factors == 0, 0) * factors).mean().to(factors.dtype)


def _slopes_at(inputs: Sequence[Tensor], output: Tensor, slope: Tensor | None) -> Sequence[Tensor]:
    if not (inputs and output.requires_grad):
        return [*map(torch.zeros_like, inputs)]
    return torch.autograd.grad(output, inputs, slope, retain_graph=True, materialize_grads=True)


class _Piece(NamedTuple):
    """Some samples of every point."""

    log_w: Tensor  # [n, s]
    weighted: list[Tensor]  # log p, log q and the score, if there is a graph
    paths: list[tuple[Tensor, Tensor]]  # each z, and its copy that log p reads


def _from_coefficients(
    model: Model,
    adapter: Adapter,
    x: Tensor,
    eps: Tensor,
    estimator: Estimator,
    shown: Callable[[], Tensor],
    factors: Tensor,
    sparsity: Sparsity | None,
    seed: int | None,
) -> Tensor:
    (n, M, K, _), record, trains = eps.shape, estimator.record, torch.is_grad_enabled()
    score = record.needs_score and not model.traits.no_score
    asked, eps = Asked(eps[:1, :1, :1], kl_weight=estimator.kl_weight), eps.flatten(1, 2)
    # log p is weighted by a for θ and by p at z. Where p shrinks with a, one backward pass does
    # both, with a rescaling at z. Otherwise a may have rounded to zero, and z gets its own pass.
    own_pass = estimator.own is not None or (record.pools_groups and M > 1)

    @_running(seed)
    def weigh(noise: Tensor) -> _Piece:
        graph = torch.is_grad_enabled()
        q = adapter.infer(x, noise, asked._replace(score=score and graph))
        moving = [record.needs_path and z.requires_grad for z in q.z]
        cuts = [
            z.view_as(z) if moves and not own_pass else z.detach().requires_grad_(moves)
            for z, moves in zip(q.z, moving, strict=True)
        ]
        log_p = adapter.joint(x, cuts, q.single, asked).log_p
        log_w = (log_p.detach().double() - q.log_q.detach()).view(-1, n).T
        if not graph:
            return _Piece(log_w, [], [])
        if is_on_host(log_p) and log_p.amax() == -math.inf:  # no row has a gradient
            log_p = log_p.detach()
        elif _may_be_dead(model, log_p):
            # The gradient where log p is −∞ may be NaN, so the best sample is decoded in its place.
            rows = torch.arange(len(log_p), device=x.device)
            live = torch.where(log_p.isneginf(), log_p.argmax(), rows)
            log_p = adapter.joint(x[live % n], [z[live] for z in cuts], q.single, asked).log_p
        paths = [(z, cut) for z, cut, moves in zip(q.z, cuts, moving, strict=True) if moves]
        return _Piece(log_w, [log_p, q.log_q, q.score], paths)

    sparsity = sparsity if trains and may_skip(model, M * K) else None
    twice, passes = bool(sparsity and sparsity.pays), Pieces(model, adapter)
    with torch.set_grad_enabled(trains and not twice):
        pieces = passes.map(weigh, eps)
    log_w = torch.cat([one.log_w for one in pieces], 1).contiguous().view(n, M, K)
    estimator = weighted(model, estimator, adapter.kl_weight(asked))
    points = shown() if estimator.learns else None
    with _running(seed):
        stacked, ((short,),) = coefficients([estimator], log_w[None], factors.dtype, points)
        if estimator.learns and trains:
            estimator.learner.learn(*estimator.learner.inputs(log_w[None], points))
    values = own_bounds(estimator, log_w)
    value = _mean(values.masked_fill(short & ~values.isfinite(), -math.inf), factors)
    if not trains:
        return value
    # The gradient leaves the short groups out. The value doesn't, or it would gain by them.
    stacked = stacked[:, 0] * (factors * M / (n * M - short.sum()).clamp(min=1))
    if sparsity:
        stacked, kept = sparsity.thinned(stacked, eps[None])
        if twice:
            stacked = stacked.take_along_dim(kept[None], -1)
            pieces = passes.map(weigh, gathered(eps, kept[0]))
    parts, terms = stacked[:, 0].split([one.log_w.shape[1] for one in pieces], -1), list[Term]()
    for (_, (log_p, log_q, held), paths), part in zip(pieces, parts, strict=True):
        a, p, s = part.transpose(1, 2).flatten(1)
        terms += [(log_p, a), (log_q, -p), (held, p + s)]
        if own_pass or not log_p.requires_grad:
            slopes = _slopes_at([cut for _, cut in paths], log_p, p.to(log_p.dtype))
            terms += zip((z for z, _ in paths), slopes, strict=True)
        elif score:  # without it, p = −s = a
            for _, cut in paths:
                cut.register_hook(partial(_rescaled, torch.where(a == 0, 1, p / a)))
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
