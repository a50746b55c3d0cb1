"""Per-replicate gradients of every estimator from one draw."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from snrbench.architectures import Architecture, Array, Gaussian, Parameters
from snrbench.backends import Footprint, Pieces
from snrbench.backends.torch.estimators import coefficients, weight_summary
from snrbench.backends.torch.linear import PRODUCT_ADVANTAGE
from snrbench.backends.torch.models import Draw, draw
from snrbench.estimators import Estimator


class TorchSampler:
    def __init__(
        self,
        tensor: Callable[[Array], Tensor],
        model: Architecture,
        parameters: Parameters,
        estimators: Sequence[Estimator],
        M: int,
        K: int,
        kept: dict[str, Array],
    ):
        self.tensor, self.model, self.estimators, self.M, self.K = tensor, model, estimators, M, K
        self.parameters = {name: tensor(parameters[name]) for name in kept}
        self.kept = {
            name: torch.as_tensor(kept[name], device=value.device)
            for name, value in self.parameters.items()
            if len(kept[name]) < value.numel()
        }
        self.footprint = self._footprint(sum(len(index) for index in kept.values()))

    def _footprint(self, C: int) -> Footprint:
        E, units = len(self.estimators), self.model.units
        size = next(iter(self.parameters.values())).element_size()
        gathered = max(map(len, self.kept.values()), default=0)
        sample = 2 * units if isinstance(self.model, Gaussian) else (4 + E) * units + 2 * gathered
        largest = max(math.prod(shape) for shape in self.model.shapes.values())
        return Footprint(
            sample=size * (sample + 5 * E) + 32,
            point=size * E * (2 * units + gathered),
            replicate=24 * E * C + 2 * size * min(E * largest, PRODUCT_ADVANTAGE * gathered),
        )

    @torch.inference_mode()
    def gradients(self, x: Array, noise: Pieces) -> tuple[Array, Array]:
        points = self.tensor(x)

        def forward() -> Iterable[tuple[slice, Draw]]:
            return ((piece, draw(self.model, self.parameters, points, eps)) for piece, eps in noise)

        draws: Iterable[tuple[slice, Draw]]
        if len(noise) == 1:
            draws = list(forward())
            log_w = draws[0][1].log_w
        else:
            # The samples don't fit at once. One pass finds the weights, and a second uses them.
            log_w = points.new_empty((1, 1, self.M * self.K), dtype=torch.float64)
            for piece, drawn in forward():
                log_w[..., piece] = drawn.log_w
            draws = forward()

        log_w = log_w.unflatten(-1, (self.M, self.K))
        a, p, s = coefficients(self.estimators, log_w, points.dtype)
        total = None
        for piece, drawn in draws:
            parts = drawn.contract(a[..., piece], p[..., piece], s[..., piece], self.kept)
            flat = torch.cat([parts[name] for name in self.parameters], -1).double()
            total = flat if total is None else total.add_(flat)
        assert total is not None
        return total.cpu().numpy(), weight_summary(log_w).cpu().numpy()
