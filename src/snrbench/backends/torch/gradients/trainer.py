"""Adam steps, on the same gradient code that the SNR jobs measure.

Each run of a stack is a replicate that has its own parameters.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby

import numpy as np
import torch
from torch import Tensor

from snrbench.backends.protocol import Choice, Manner, TrainingState
from snrbench.backends.sparse import PIECE, may_skip
from snrbench.backends.torch.adam import adam
from snrbench.backends.torch.device import full_precision, is_on_host
from snrbench.backends.torch.estimators.built_in import bounds
from snrbench.backends.torch.estimators.learner import with_learner
from snrbench.backends.torch.estimators.weights import coefficients
from snrbench.backends.torch.gradients.general import advance_buffers, replicated
from snrbench.backends.torch.gradients.graph import Graphed, Step, graphs_wanted
from snrbench.backends.torch.gradients.paths import forward
from snrbench.backends.torch.gradients.sparse import Sparsity, gathered
from snrbench.backends.torch.gradients.surrogate import Draw, surrogate_gradients
from snrbench.backends.torch.models.latents import validating
from snrbench.backends.torch.models.module import adapter_of
from snrbench.backends.torch.models.state import Tensors, gradient_hooks
from snrbench.backends.torch.seeds import seeded, seeds_from
from snrbench.core.models import Array, Model
from snrbench.plugins.calls import users_code


class TorchTrainer:
    def __init__(
        self,
        tensor: Callable[[Array], Tensor],
        model: Model,
        states: Sequence[TrainingState],
        choices: Sequence[Choice],
        manner: Manner = Manner(),  # noqa: B008
    ):
        samples, self._manner = choices[0].M * choices[0].K, manner
        self._sparsities = defaultdict[int, Sparsity](partial(Sparsity, samples))
        self._sparse = manner.sparse and may_skip(model, samples)
        self.model, self._tensor, self._steps = model, tensor, states[0].step
        self.estimator = with_learner(choices[0].estimator, model.features, tensor(np.zeros(())))
        if states[0].estimator:
            self.estimator.learner.load(states[0].estimator)
        choices = [choices[0]._replace(estimator=self.estimator), *choices[1:]]
        # Neighbours with the same choice share the work on their coefficients.
        self._alike = [(choice, len([*some])) for choice, some in groupby(choices)]
        self._objectives = any(one.estimator.surrogate for one in choices)
        self._score = any(one.estimator.record.needs_score for one in choices)
        # The parameters with any buffers, and Adam's two moments. Each has a first axis of runs.
        buffers = [name for name in model.buffers if name in states[0].parameters]
        values, first, second = zip(*(one.arrays for one in states), strict=True)
        self._parts = [
            {
                k: tensor(np.stack([one[k] for one in part])).contiguous()
                for k in (*model.shapes, *more)
            }
            for part, more in ((values, buffers), (first, []), (second, []))
        ]
        self._adam = [[part[name] for name in model.shapes] for part in self._parts]
        # A lone run's pass does without that axis, since plain matrices have faster kernels.
        self._state = {name: value.squeeze(0) for name, value in self._parts[0].items()}
        self._count, self._rates = tensor(np.zeros(())).float(), tensor(np.zeros(len(states)))
        self._last_rates: Sequence[float] = ()
        self._step: Step = self._update
        # A user's code may wait for the device or draw random numbers, which a graph can't replay.
        own = model.runs_users_code(self.estimator)
        replayable = not (own or self.estimator.learns or self._objectives or self._sparse)
        if self._count.is_cuda and graphs_wanted() and replayable and self.estimator.kl_weight == 1:
            self._step = Graphed(self._update, [*chain(*self._adam)])

    @torch.inference_mode()
    @full_precision()
    def step(
        self,
        x: Sequence[Tensor],
        eps: Sequence[Tensor],
        rates: Sequence[float],
        seed: int = 0,
        kl_weight: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        self._steps += 1
        self._kl_weight = self.estimator.kl_weight if kl_weight is None else kl_weight
        self._count.fill_(self._steps)
        if rates != self._last_rates:
            self._last_rates = rates
            for held, rate in zip(self._rates, rates, strict=True):
                held.fill_(rate)  # a copy from the host would wait for the device
        with seeds_from(None if is_on_host(self._count) else seed):
            return self._step(torch.stack([*x]) if x[1:] else x[0], _joined(eps))

    def _update(self, x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        groups = self._alike[0][0][1:]  # M and K, for what only a lone run has
        # Runs with coefficients share one pass. Those of each objective have their own.
        passes, start = [], 0
        for _, some in groupby(self._alike, lambda one: one[0].estimator.surrogate and one[0]):
            alike, state, points, noise = [*some], self._state, x, eps
            runs = slice(start, start := start + sum(count for _, count in alike))
            if len(alike) < len(self._alike):
                state = {name: value[runs] for name, value in state.items()}
                points, noise = x[runs], eps[runs]
            passes.append(self._gradients(alike, state, points, noise, runs.start))
        each, log_ws, *rest = zip(*passes, strict=True)
        (log_w, *_), (bound, short), gradients = log_ws, map(_joined, rest), each[0]
        if each[1:]:
            gradients = {
                k: torch.cat([one[k].flatten(1) for one in each]) for k in self.model.shapes
            }
        if self.estimator.learns:  # only now, so that its gradient didn't depend on these samples
            self._learn(x, eps.unflatten(2, groups), log_w.view(1, -1, *groups))
        if self.model.buffers:
            advance_buffers(self.model, self._state, x, eps)
        if self.model.traits.hooked:
            self._apply_hooks(gradients, len(x))
        self._climb([gradients[name] for name in self.model.shapes], eps.shape[1])
        return bound, short

    def _gradients(
        self, alike: list[tuple[Choice, int]], state: Tensors, x: Tensor, eps: Tensor, first: int
    ) -> tuple[Tensors, Tensor, Tensor, Tensor]:
        """With the log weights, each run's summed bound, and its number of short groups."""
        (estimator, M, K), weight = alike[0][0], self._kl_weight
        if estimator.surrogate:
            estimator, eps = replace(estimator, kl_weight=weight), eps.unflatten(2, (M, K))
            gradients, log_w = surrogate_gradients(self.model, estimator, state, x, eps, {}, True)
            return gradients, log_w, bounds(log_w).mean(2).sum(1), log_w.new_zeros(len(eps))
        run = partial(forward, self.model, state, x, first=eps, score=self._score, kl_weight=weight)
        sparsity = self._sparsities[first] if self._sparse else None
        if twice := bool(sparsity and sparsity.pays):
            count = -(-eps[..., 0].numel() * self.model.units // PIECE) if is_on_host(eps) else 1
            pieces = eps.tensor_split(min(count, -(-eps.shape[2] // 16)), 2)
            log_w = torch.cat([run(piece, True).log_w for piece in pieces], -1)
        else:
            log_w = (one_pass := run(eps)).log_w
        parts = log_w.split([count for _, count in alike])
        each = (_weighed(one, some, x, weight) for (one, _), some in zip(alike, parts, strict=True))
        *found, bound, short = map(_joined, zip(*each, strict=True))
        if sparsity:
            stacked, kept = sparsity.thinned(torch.stack(found)[:, :, 0], eps)
            if twice:
                stacked, one_pass = stacked.take_along_dim(kept[None], -1), run(gathered(eps, kept))
            found = [*stacked[:, :, None]]
        return one_pass.contract(found[0], found[1], found[2], {}), log_w, bound, short

    def _climb(self, gradients: list[Tensor], points: int) -> None:
        values, first, second = self._adam
        gradients = [
            g.reshape(v.shape).contiguous() for g, v in zip(gradients, values, strict=True)
        ]
        _, decay, most = self._manner
        if most:
            norms = torch.stack([one.reshape(len(one), -1).norm(dim=1) for one in gradients])
            factors = (most / (norms.norm(dim=0) / points + 1e-6)).clamp(max=1)
            gradients = [one * _by_run(factors, one) for one in gradients]
        for value in values if decay else ():
            value.mul_(_by_run(1 - decay * self._rates, value))
        if len(self._rates) == 1 and not isinstance(self._step, Graphed):
            adam(values, gradients, first, second, self._count, -self._last_rates[0])
            return
        # Adam's kernel takes one rate. So it gives the step for a rate of 1, which is then scaled.
        adam(changes := [*map(torch.zeros_like, values)], gradients, first, second, self._count, -1)
        for value, change in zip(values, changes, strict=True):
            value.addcmul_(change, _by_run(self._rates, value))

    def _apply_hooks(self, gradients: Tensors, points: int) -> None:
        """A parameter's hook expects the gradient of a mean loss."""
        for name, shape in self.model.shapes.items():
            for hook in gradient_hooks(self.model.adapter.copies.originals[name]).values():
                with users_code(f"the hook on {name}"):
                    if (changed := hook(gradients[name].reshape(shape) / -points)) is not None:
                        gradients[name] = (changed * -points).to(self._rates)

    @torch.inference_mode(False)
    def _learn(self, x: Tensor, eps: Tensor, log_w: Tensor) -> None:
        learner = self.estimator.learner
        with seeded(eps), validating(False):
            if not self.estimator.surrogate:
                learner.learn(*learner.inputs(log_w, x))
                return
            adapter, own = adapter_of(self.model), replicated(self._state, 1)
            with adapter.holding({name: value[0] for name, value in own.items()}):
                learner.learn(Draw(adapter, x.clone(), eps[0].clone()))

    def states(self) -> list[TrainingState]:
        parts = [{name: one.cpu().numpy() for name, one in part.items()} for part in self._parts]
        own = self.estimator.learner.state() if self.estimator.learns else None

        def of_run(i: int) -> TrainingState:
            values, first, second = ({k: np.array(v[i]) for k, v in one.items()} for one in parts)
            return TrainingState(values, first, second, self._steps, own)

        return [*map(of_run, range(len(self._rates)))]


def _by_run(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 1))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([*parts]) if parts[1:] else parts[0]


def _weighed(choice: Choice, log_w: Tensor, x: Tensor, weight: float) -> tuple[Tensor, ...]:
    """For runs with one choice: a, p and s, the summed bound and the number of short groups."""
    log_w = log_w.unflatten(-1, (choice.M, choice.K))
    estimator = choice.estimator
    estimator = estimator if weight == estimator.kl_weight else replace(estimator, kl_weight=weight)
    found, short = coefficients([estimator], log_w, x.dtype, x)
    left_out = short.sum((1, 2, 3), dtype=torch.float64)
    share = 1 - left_out / short.shape[1:].numel()
    bound = bounds(log_w).masked_fill_(short[:, 0], 0).sum((1, 2)) / (share * choice.M)
    return *found.div_(share.view(-1, 1, 1, 1)), bound, left_out
