"""The layer path: per-replicate gradients of any model, from what its layers saw.

The replicates run as one batch on one set of parameters, and the decoder is run backwards once.
A parameter that is used outside a known layer takes the general path.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from snrbench.backends.torch.gradients.general import GeneralPass
from snrbench.backends.torch.gradients.layers import Catching, Caught
from snrbench.backends.torch.gradients.linear import Kept, distinct
from snrbench.backends.torch.gradients.paths import ForwardPass
from snrbench.backends.torch.models.adapter import Asked
from snrbench.backends.torch.models.latents import validating
from snrbench.backends.torch.models.module import adapter_of
from snrbench.backends.torch.models.state import Tensors
from snrbench.backends.torch.seeds import generators_kept, random_state
from snrbench.core.errors import UserError
from snrbench.core.models import Model
from snrbench.core.streams import stream

_TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-9}  # of the check, for each tensor
_WORTH_A_PASS = 2**16  # parameters


class LayerPass:
    """q's rows are (sample, replicate, point), and log p's are (replicate, sample, point)."""

    locs: list[Tensor]

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __init__(
        self,
        model: Model,
        parameters: Tensors,
        names: Collection[str],
        x: Tensor,
        eps: Tensor,
        kl_weight: float,
    ):
        """`names` are the parameters to catch."""
        self.model = model
        self._general = partial(GeneralPass, model, parameters, x, eps, False, kl_weight=kl_weight)
        r, n, s, _ = self._shape = eps.shape
        self._own = {k: parameters[k].detach().requires_grad_() for k in model.shapes if k in names}
        self._in_q = Catching(self._own, [(s, r * n), (s * r * n,), (r * n,)])
        self._in_p = Catching(self._own, [(r * s * n,), (r * s, n)])
        x, eps = x.clone(), eps.clone().flatten(0, 1)
        asked = Asked(eps[:1, :1, :1], not model.traits.no_score, kl_weight=kl_weight)
        adapter = adapter_of(model)
        # The modes go outside `holding`, so that they see the tensors that it swaps in.
        with validating(False), generators_kept(eps) as before:
            with self._in_q, adapter.holding(parameters | self._own):
                self._q = adapter.infer(x.expand(r, n, -1).flatten(0, 1), eps, asked)
            self._cut = [
                _swapped(z.detach(), s, r).requires_grad_(z.requires_grad) for z in self._q.z
            ]
            rows = x if x.dim() == 2 else x.repeat(1, s, 1).flatten(0, 1)
            with self._in_p, adapter.holding(parameters | self._own):
                self._log_p = adapter.joint(rows, self._cut, self._q.single, asked).log_p
            drew = not all(map(torch.equal, random_state(eps), before))
        # The general path seeds each replicate's own draws, and mends a log p of −∞.
        self.usable = not drew and bool(self._log_p.isfinite().all())
        log_q = self._q.log_q.detach().view(s, r, n).permute(1, 2, 0)
        self.log_w = (self._log_p.detach().view(r, s, n).mT.double() - log_q).contiguous()

    @torch.inference_mode(False)
    def by_layers(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> Tensors:
        """The gradient of each parameter that only known layers used."""
        (r, _, S, _), found, elsewhere = self._shape, dict[str, Tensor](), set[str]()

        def pull(terms: list[tuple[Tensor, Tensor]], at: Sequence[Any]) -> list[Tensor | None]:
            if not (live := [term for term in terms if term[0].requires_grad]):
                return [None] * len(at)
            outputs, weights = zip(*live, strict=True)
            wanted = [*at, *self._own.values()]
            slopes = torch.autograd.grad(outputs, wanted, weights, True, allow_unused=True)
            pairs = zip(self._own, slopes[len(at) :], strict=True)
            elsewhere.update(name for name, slope in pairs if slope is not None)
            return [*slopes[: len(at)]]

        moving = [(z, cut) for z, cut in zip(self._q.z, self._cut, strict=True) if z.requires_grad]
        at = [*(cut for _, cut in moving), *(one.output for one in self._in_p.caught)]
        slopes = pull([(self._log_p, torch.ones_like(self._log_p))], at)
        firsts, places = distinct(a)
        by_row = a[:, firsts].mT.flatten(2)
        of_p = _gradients(self._in_p.caught, slopes[len(moving) :], by_row, kept, _by_replicate(r))
        at_z = [
            (z, _swapped(slope, r, S))
            for (z, _), slope in zip(moving, slopes, strict=False)
            if slope is not None
        ]

        of_q, edges = [], [one.output for one in self._in_q.caught]
        points = _by_point(r, self._shape[1])
        for path, score in zip(
            *(c.permute(1, 3, 0, 2).flatten(1) for c in (p, p + s)), strict=True
        ):
            # ∇ log q is the path's term plus h, so P = ∇(log p − log q) + h.
            terms = [(z, path.view(-1, *[1] * (z.dim() - 1)) * slope) for z, slope in at_z]
            terms = [*terms, (self._q.log_q, -path)] if path.any() else []
            terms += [(self._q.score, score.clone())] if score.any() else []
            of_q.append(_gradients(self._in_q.caught, pull(terms, edges), None, kept, points))

        for name in (name for name in self._own if name not in elsewhere):
            size = len(kept[name]) if name in kept else self._own[name].numel()
            total = of_p[name][:, places] if name in of_p else a.new_zeros(r, len(places), size)
            for e, one in enumerate(of_q):
                if name in one:
                    total[:, e : e + 1] += one[name]
            found[name] = total
        return found

    def contract(self, a: Tensor, p: Tensor, s: Tensor, kept: Kept) -> Tensors:
        found = self.by_layers(a, p, s, kept)
        if rest := self.model.shapes.keys() - found.keys():
            found |= self._general(only=rest).contract(a, p, s, kept)
        return found


def _swapped(rows: Tensor, first: int, second: int) -> Tensor:
    """Rows in the order (first, second, point), as (second, first, point)."""
    return rows.unflatten(0, (first, second, -1)).transpose(0, 1).flatten(0, 2)


def _by_replicate(r: int) -> Callable[[Tensor], Tensor]:
    return lambda rows: rows.unflatten(0, (r, -1))


def _by_point(r: int, n: int) -> Callable[[Tensor], Tensor]:
    return lambda rows: rows.unflatten(0, (-1, r, n)).transpose(0, 1).flatten(1, 2)


def _gradients(
    calls: list[Caught],
    slopes: Sequence[Tensor | None],
    weights: Tensor | None,
    kept: Kept,
    arranged: Callable[[Tensor], Tensor],
) -> Tensors:
    """Summed over the calls. `arranged` gives a call's rows as [r, T, ...]."""
    found: Tensors = {}
    for call, slope in zip(calls, slopes, strict=True):
        if slope is None:
            continue
        slope, inputs = (arranged(v.flatten(0, call.lead - 1)) for v in (slope, call.inputs))
        a = slope.new_ones(len(slope), 1, slope.shape[1]) if weights is None else weights
        for name, rule in call.rules.items():
            part = rule(a, slope, inputs, kept.get(name))
            found[name] = found[name] + part if name in found else part
    return found


class LayerPath:
    """Makes a block's pass. The first block decides which parameters take the layer path."""

    def __init__(self, model: Model, parameters: Tensors, kept: Kept, kl_weight: float):
        self.model, self.parameters, self.kept = model, parameters, kept
        self._layers = partial(LayerPass, model, parameters, kl_weight=kl_weight)
        self._general = partial(GeneralPass, model, parameters, scoring=False, kl_weight=kl_weight)
        # Replicates can share a batch where runs can share a step, if the rows are all alike.
        self.names: set[str] | None = None if model.stackable and model.points is None else set()

    def forward(self, x: Tensor, eps: Tensor, first: Tensor | None) -> ForwardPass:
        if self.names is None:
            self.names = self._agreeing(x, eps)
        if self.names and (found := self._layers(self.names, x, eps)).usable:
            return found
        return self._general(x, eps, first=first)

    def _agreeing(self, x: Tensor, eps: Tensor) -> set[str]:
        """Those on which the paths agree, for two replicates with random coefficients."""
        x, eps = (x if x.dim() == 2 else x[0])[:5], eps[0, :5, :1]
        random = stream(0, "layer check")
        eps = eps.new_tensor(random.normal(size=(2, len(x), 3, eps.shape[-1])))
        a, p, s = eps.new_tensor(random.normal(size=(3, 2, 1, len(x), 3)))
        s = -p if self.model.traits.no_score else s
        general = self._general(x, eps)
        try:
            caught = self._layers(self.model.shapes, x, eps)
            found = caught.by_layers(a, p, s, self.kept) if caught.usable else {}
        except (RuntimeError, TypeError, UserError):  # the general path has run it, so it's sound
            return set()
        expected, tolerance = general.contract(a, p, s, self.kept), _TOLERANCES[eps.dtype]
        names = {
            name
            for name, values in found.items()
            if (values - expected[name]).norm() < tolerance * expected[name].norm()
        }
        # Any other parameter costs a second forward pass, which pays only if most are spared.
        spared = sum(self.parameters[name].numel() for name in names)
        most = spared > max(self.model.parameter_count / 2, _WORTH_A_PASS)
        return names if most or len(names) == len(self.model.shapes) else set()
