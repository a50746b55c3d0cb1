"""Adam steps for several runs at once. Each run is a replicate that has its own parameters."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from snrbench.backends.protocol import Choice, TrainingState
from snrbench.backends.torch.adam import adam
from snrbench.backends.torch.device import full_precision, is_on_host
from snrbench.backends.torch.estimators.weights import bounds, coefficients
from snrbench.backends.torch.gradients.graph import Graphed, graphs_wanted
from snrbench.backends.torch.gradients.network import Tensors
from snrbench.backends.torch.gradients.paths import forward
from snrbench.backends.torch.models.latents import seeds_from
from snrbench.core.models import Array, Model


class TorchStack:
    """Neighbours with the same choice share the work on their coefficients."""

    def __init__(
        self,
        tensor: Callable[[Array], Tensor],
        model: Model,
        states: Sequence[TrainingState],
        choices: Sequence[Choice],
    ):
        self.model, self._tensor, self.steps = model, tensor, states[0].step
        self._runs = len(states)
        alike = [(choice, len([*runs])) for choice, runs in groupby(choices)]
        self._choices, self._counts = map(list, zip(*alike, strict=True))
        self._score = any(one.estimator.record.needs_score for one in choices)
        # The parameters, and Adam's two moments. Each is a matrix with a row for each run.
        self._flat = [
            tensor(
                np.stack([np.concatenate([one[k].ravel() for k in model.shapes]) for one in part])
            )
            for part in zip(
                *((s.parameters, s.first_moment, s.second_moment) for s in states), strict=True
            )
        ]
        self.parameters = self._named(self._flat[0])
        self._count, self._rates = tensor(np.zeros(())).float(), tensor(np.zeros((len(states), 1)))
        self._last_rates: Sequence[float] = ()
        self._step: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = self._update
        users = model.runs_users_code(choices[0].estimator)
        if self._count.is_cuda and graphs_wanted() and not users:
            self._step = Graphed(self._update, self._flat)

    def _named(self, flat: Tensor) -> Tensors:
        shapes = self.model.shapes
        parts = zip(shapes, flat.split([*map(math.prod, shapes.values())], 1), strict=True)
        return {name: part.view(self._runs, *shapes[name]) for name, part in parts}

    @torch.inference_mode()
    @full_precision()
    def step(
        self, x: Sequence[Tensor], eps: Sequence[Tensor], rates: Sequence[float], seed: int
    ) -> tuple[Tensor, Tensor]:
        self.steps += 1
        self._count.fill_(self.steps)
        if rates != self._last_rates:
            self._last_rates = rates
            self._rates.copy_(self._tensor(np.array(rates)[:, None]))
        with seeds_from(None if is_on_host(self._count) else seed):
            return self._step(torch.stack(list(x)), torch.cat(list(eps)))

    def _update(self, x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        one_pass = forward(self.model, self.parameters, x, eps, score=self._score)
        results = []
        for (estimator, M, K), log_w in zip(
            self._choices, one_pass.log_w.split(self._counts), strict=True
        ):
            log_w = log_w.unflatten(-1, (M, K))
            found, short = coefficients([estimator], log_w, eps.dtype)
            left_out = short.sum((1, 2, 3), dtype=torch.float64)
            share = 1 - left_out / short[0].numel()
            bound = bounds(log_w).masked_fill_(short[:, 0], 0).sum((1, 2)) / (share * M)
            results.append((found.div_(share.view(-1, 1, 1, 1)).movedim(1, 0), bound, left_out))
        found, bound, left_out = map(torch.cat, zip(*results, strict=True))
        a, p, s = found.unbind(1)
        parts = one_pass.contract(a, p, s, {})
        gradient = torch.cat([parts[name][:, 0] for name in self.model.shapes], 1)

        # Adam's kernel takes one rate. So it gives the step for a rate of 1, which is then scaled.
        values, first, second = self._flat
        adam([change := torch.zeros_like(values)], [gradient], [first], [second], self._count, -1)
        values.addcmul_(change, self._rates)
        return bound, left_out

    def states(self) -> list[TrainingState]:
        parts = [self._named(flat.cpu()) for flat in self._flat]

        def of_run(i: int) -> TrainingState:
            values, first, second = (
                {k: v[i].numpy().copy() for k, v in one.items()} for one in parts
            )
            return TrainingState(values, first, second, self.steps)

        return [*map(of_run, range(self._runs))]
