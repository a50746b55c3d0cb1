"""Per-replicate gradients of every estimator, from the same noise."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise, starmap

import torch
from torch import Tensor

from snrbench.backends.discrete import rows_of
from snrbench.backends.needs import points_at_once
from snrbench.backends.protocol import BlockResult, Footprint, Pieces
from snrbench.backends.torch.device import full_precision
from snrbench.backends.torch.estimators.learner import with_learner
from snrbench.backends.torch.estimators.weights import coefficients, weight_summary
from snrbench.backends.torch.gradients import paths
from snrbench.backends.torch.gradients.layer_path import LayerPath
from snrbench.backends.torch.gradients.linear import PRODUCT_ADVANTAGE
from snrbench.backends.torch.gradients.paths import ForwardPass
from snrbench.backends.torch.gradients.surrogate import surrogate_gradients, surrogate_need
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model, Parameters


class TorchSampler:
    def __init__(
        self,
        tensor: Callable[[Array], Tensor],
        model: Model,
        parameters: Parameters,
        estimators: Sequence[Estimator],
        M: int,
        K: int,
        kept: dict[str, Array],
    ):
        self.model, self.M, self.K = model, M, K
        self.parameters = {name: tensor(parameters[name]) for name in kept}
        like = next(iter(self.parameters.values()))
        self.estimators = [with_learner(one, model.features, like) for one in estimators]
        self._state = self.parameters | {
            k: tensor(parameters[k]) for k in model.buffers if k in parameters
        }
        self.kept = {
            name: torch.as_tensor(kept[name], device=value.device)
            for name, value in self.parameters.items()
            if len(kept[name]) < value.numel()
        }
        edges = [0, *accumulate(map(len, kept.values()))]
        self._columns = dict(zip(kept, starmap(slice, pairwise(edges)), strict=True))
        self._coordinates = edges[-1]
        self.footprint = self._footprint(self._coordinates)
        self._kl_weight = estimators[0].kl_weight
        self._layers = LayerPath(model, self._state, self.kept, self._kl_weight)

    def _footprint(self, C: int) -> Footprint:
        E, units = len(self.estimators), self.model.units
        size = next(iter(self.parameters.values())).element_size()
        fast = paths.FAST_PATHS.get(self.model.family)
        if fast is None or any(one.surrogate for one in self.estimators):
            # A sample's cost must not depend on E: a gamma q seeds its draws anew for each block.
            return Footprint(
                sample=size * (4 * units + 40) + 32,
                point=size * 4 * units + self._surrogate_bytes(),
                replicate=24 * E * C + 3 * size * self.model.parameter_count,
            )
        gathered = max(map(len, self.kept.values()), default=0)
        whole = PRODUCT_ADVANTAGE * gathered
        sample = fast.sample_values(self.model, E, gathered)
        largest = max(math.prod(shape) for shape in self.model.shapes.values())
        return Footprint(
            sample=size * (sample + 4 * E) + 32,
            point=size * E * (2 * units + gathered),
            replicate=24 * E * C + 2 * size * min(E * largest, whole),
        )

    def _forward(self, x: Tensor, eps: Tensor, first: Tensor | None) -> ForwardPass:
        if self.model.family in paths.FAST_PATHS:
            return paths.forward(
                self.model, self._state, x, eps, first=first, kl_weight=self._kl_weight
            )
        return self._layers.forward(x, eps, first)

    def _surrogate_bytes(self) -> int:
        """What the hungriest objective adds for a point, if that is more than usual."""
        M, K, surrogates = self.M, self.K, [one for one in self.estimators if one.surrogate]
        needs = [
            surrogate_need(self.model, one, self._state, M, K) for one in surrogates if one.own
        ]
        usual, units = M * K * self.model.units, self.model.units
        drawn = [24 * units * rows_of(one, self.model, M * K) for one in surrogates if not one.own]
        return max(
            [0, *drawn, *(int(8 * one.total) for one in needs if points_at_once(one, usual))]
        )

    @torch.inference_mode()
    @full_precision()
    def gradients(self, x: Tensor, noise: Pieces) -> BlockResult:
        def run() -> Iterable[tuple[slice, ForwardPass]]:
            first = None
            for piece, eps in noise:
                yield piece, self._forward(x, eps, first)
                first = eps if first is None else first

        passes: Iterable[tuple[slice, ForwardPass]]
        if len(noise) == 1:
            passes = list(run())
            log_w = passes[0][1].log_w
        else:
            # The samples don't fit at once. One pass finds the weights, and a second uses them.
            log_w = x.new_empty((1, x.shape[-2], self.M * self.K), dtype=torch.float64)
            for piece, one_pass in run():
                log_w[..., piece] = one_pass.log_w
            passes = run()

        log_w = log_w.unflatten(-1, (self.M, self.K))
        shape = (len(log_w), len(self.estimators))
        total = log_w.new_empty((*shape, self._coordinates))
        short = log_w.new_zeros(shape, dtype=torch.int64)
        rows = [e for e, one in enumerate(self.estimators) if not one.surrogate]
        if rows:
            chosen = [self.estimators[e] for e in rows]
            (a, p, s), left_out = coefficients(chosen, log_w, x.dtype, x)
            place = rows if len(rows) < shape[1] else slice(None)
            short[:, place] = left_out.sum((2, 3))
            for piece, one_pass in passes:
                parts = one_pass.contract(a[..., piece], p[..., piece], s[..., piece], self.kept)
                for name, columns in self._columns.items():
                    part = parts[name] + total[:, place, columns] if piece.start else parts[name]
                    total[:, place, columns] = part.double() if place is rows else part
        for e in (e for e in range(shape[1]) if e not in rows):
            eps = torch.cat([eps for _, eps in noise], 2).unflatten(2, (self.M, self.K))
            parts, _ = surrogate_gradients(
                self.model, self.estimators[e], self._state, x, eps, self.kept
            )
            total[:, e] = torch.cat([parts[name] for name in self.parameters], -1)
        return BlockResult(
            *(values.cpu().numpy() for values in (total, weight_summary(log_w), short))
        )
