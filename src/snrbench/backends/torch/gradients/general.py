"""The general path: any model's per-sample terms, by autograd.

Each replicate has its own view of the parameters, so one backward pass gives each its own gradient.
The decoder is run backwards once for z, and once for each distinct row of a. The encoder is run
backwards once for each estimator.
"""

from collections.abc import Collection, Sequence
from functools import partial

import torch
from torch import Tensor

from snrbench.backends.torch.device import may_be_dead, may_hold
from snrbench.backends.torch.gradients.linear import Kept, distinct, select
from snrbench.backends.torch.models.adapter import Asked
from snrbench.backends.torch.models.module import adapter_of
from snrbench.backends.torch.models.state import Tensors, stacked
from snrbench.core.models import ROLES, Model


def is_stack(model: Model, parameters: Tensors) -> bool:
    name, shape = next(iter(model.shapes.items()))
    return parameters[name].dim() > len(shape)


def replicated(parameters: Tensors, r: int, stack: bool = False) -> Tensors:
    return {
        name: value.detach().expand(r, *value.shape[stack:]).requires_grad_()
        for name, value in parameters.items()
    }


def pull_back(terms: Sequence[tuple[Tensor, Tensor]], own: Tensors, kept: Kept) -> Tensors:
    """Each parameter's gradient [r, C] of Σ output · slope, over the (output, slope) `terms`."""
    live = [pair for pair in terms if pair[0].requires_grad and own]
    found: Sequence[Tensor]
    if live:
        outputs, slopes = zip(*live, strict=True)
        found = torch.autograd.grad(
            outputs, list(own.values()), slopes, retain_graph=True, materialize_grads=True
        )
    else:
        found = [torch.zeros_like(value) for value in own.values()]
    return {
        name: select(gradient.reshape(len(gradient), -1), kept.get(name))
        for name, gradient in zip(own, found, strict=True)
    }


def added(theta: Tensors, phi: Tensors) -> Tensors:
    """Both roles' gradients. A shared parameter is in both, and gets their sum."""
    return theta | phi | {name: theta[name] + phi[name] for name in theta.keys() & phi.keys()}


def advance_buffers(model: Model, state: Tensors, x: Tensor, eps: Tensor) -> None:
    """Change the buffers in `state` as one pass over x would, with one sample of each point."""

    def run(x: Tensor, eps: Tensor) -> list[Tensor]:
        adapter.weigh(x, eps, Asked(eps, score=False))
        return [adapter.buffers()[name] for name in model.buffers]

    adapter = adapter_of(model)
    with torch.inference_mode(False), torch.no_grad():
        inputs = replicated(state, 1), x.clone()[None], eps[:, :, :1].clone()
        changed = adapter.over_replicates("buffers", run, *inputs)
    for name, (value,) in zip(model.buffers, changed, strict=True):
        state[name].copy_(value)


class GeneralPass:
    """Rows are (sample, point) pairs, with the points varying fastest."""

    def __init__(
        self,
        model: Model,
        parameters: Tensors,
        x: Tensor,
        eps: Tensor,
        scoring: bool,
        first: Tensor | None = None,
        score: bool = True,
        only: Collection[str] | None = None,
        kl_weight: float = 1,
    ):
        """`only` names the parameters to differentiate. In a stack, each has a first axis of r."""
        r, n, s, _ = eps.shape
        self.model, self.adapter, self.single = model, adapter_of(model), True
        stack = is_stack(model, parameters)
        self._asked = partial(Asked, kl_weight=kl_weight)
        score = score and not scoring and not model.traits.no_score
        with torch.inference_mode(False), torch.set_grad_enabled(not scoring):
            self._names = [name for name in model.shapes if only is None or name in only]
            fixed = {k: parameters[k] for k in model.shapes.keys() - self._names}
            self._over = partial(self.adapter.over_replicates, fixed=fixed, stack=stack)
            own = {name: value for name, value in parameters.items() if name not in fixed}
            self.own, self.eps = replicated(own, r, stack), eps.clone()
            self.first = (eps if first is None else first)[:, :1, :1].clone()

            def encode(x: Tensor, first: Tensor, eps: Tensor) -> list[Tensor]:
                found = self.adapter.infer(x, eps, self._asked(first, score, centres=scoring))
                self.single, self.latents = found.single, len(found.z)
                return [found.log_q, found.score, *found.z, *found.centres]

            x = x.clone().expand(r, n, -1)
            self.log_q, self.score, *rest = self._over(
                "q", encode, self.own, x, self.first, self.eps
            )
            self.z = rest[: self.latents]
            self.locs = [self._by_point(mean) for mean in rest[self.latents :]]
            log_p = self._decode(x, self.z)
            self.log_w = self._by_point(log_p.detach().double() - self.log_q.detach()).contiguous()
            self.lost: Tensor | None = None
            # A row can stand in for another only if the rows are independent, and all alike.
            free = not model.traits.batch_p and model.points is None
            if not scoring and not model.full_support and free and may_be_dead(log_p):
                self._replace_dead(log_p.isneginf(), x.repeat(1, s, 1))

    def _by_point(self, rows: Tensor) -> Tensor:
        return rows.unflatten(1, (-1, self.eps.shape[1])).transpose(1, 2)

    def _decode(self, rows: Tensor, latents: Sequence[Tensor]) -> Tensor:
        self.cut = [z.detach().requires_grad_(z.requires_grad) for z in latents]

        def decode(x: Tensor, *rest: Tensor) -> list[Tensor]:
            return [self.adapter.joint(x, rest[:-2], self.single, self._asked(rest[-2])).log_p]

        (self.log_p,) = self._over("p", decode, self.own, rows, *self.cut, self.first, self.eps)
        return self.log_p

    def _replace_dead(self, dead: Tensor, rows: Tensor) -> None:
        """Decode again, with the best sample in place of each one whose log p is −∞.

        The gradient at such a sample may be NaN, which a coefficient of zero doesn't remove.
        """
        r, count = dead.shape
        replicate, row = (torch.arange(size, device=dead.device) for size in (r, count))
        live = replicate[:, None], torch.where(dead, self.log_p.argmax(1, keepdim=True), row)
        self._decode(rows[live], [z[live] for z in self.z])
        self.lost = dead.all(1)

    @torch.inference_mode(False)
    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> Tensors:
        a, p, s = (c.transpose(2, 3).flatten(2).clone() for c in (a, p, s))
        moving = [(z, cut) for z, cut in zip(self.z, self.cut, strict=True) if z.requires_grad]

        def at_z(weights: Tensor) -> list[Tensor]:
            """The slope of Σ weights · log p at each latent that has a path."""
            if not (moving and self.log_p.requires_grad and may_hold(p.any())):
                return [torch.zeros_like(z) for z, _ in moving]
            cuts = [cut for _, cut in moving]
            found = torch.autograd.grad(
                self.log_p, cuts, weights, retain_graph=True, materialize_grads=True
            )
            return [*map(self._without_lost, found)]

        # Where the rows are independent, one pass through the decoder serves every estimator.
        unweighted = [] if self.model.traits.coupled else at_z(torch.ones_like(self.log_p))
        of_theta, of_phi = (
            {k: self.own[k] for k in self.model.moved_by(role) if k in self.own} for role in ROLES
        )
        rows: list[Tensors] = []
        firsts, places = distinct(a)
        thetas = [pull_back([(self.log_p, a[:, e])], of_theta, kept) for e in firsts]
        for e, theta in enumerate(thetas[place] for place in places):
            # ∇ log q is the path's term plus h, so P = ∇(log p − log q) + h.
            slopes = [p[:, e].view(*p[:, e].shape, *[1] * (g.dim() - 2)) * g for g in unweighted]
            slopes = slopes or at_z(p[:, e])
            terms = [*zip((z for z, _ in moving), slopes, strict=True), (self.log_q, -p[:, e])]
            terms = terms if may_hold(p[:, e].any()) else []
            on_score = p[:, e] + s[:, e]
            terms += [(self.score, on_score)] if may_hold(on_score.any()) else []
            phi = pull_back(terms, of_phi, kept)
            rows.append(added({name: self._without_lost(g) for name, g in theta.items()}, phi))
        columns = stacked(([row[name] for name in self._names] for row in rows), 1)
        return dict(zip(self._names, columns, strict=True))

    def _without_lost(self, values: Tensor) -> Tensor:
        """`values`, but zero in the replicates where every log p of this block is −∞."""
        if self.lost is None:
            return values
        return values.masked_fill(self.lost.view(-1, *[1] * (values.dim() - 1)), 0)
