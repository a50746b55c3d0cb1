"""Adam steps, on the same gradient code that the SNR jobs measure."""

from collections.abc import Callable
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from snrbench.backends.protocol import TrainingState
from snrbench.backends.torch.adam import adam
from snrbench.backends.torch.device import full_precision, is_on_host
from snrbench.backends.torch.estimators.learner import with_learner
from snrbench.backends.torch.estimators.weights import bounds, coefficients
from snrbench.backends.torch.gradients.general import advance_buffers, replicated
from snrbench.backends.torch.gradients.graph import Graphed, graphs_wanted
from snrbench.backends.torch.gradients.paths import forward
from snrbench.backends.torch.gradients.surrogate import Draw, surrogate_gradients
from snrbench.backends.torch.models.built_in import runner_of
from snrbench.backends.torch.models.latents import seeded, seeds_from, validating
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array, Model
from snrbench.plugins.calls import users_code


class TorchTrainer:
    def __init__(
        self,
        tensor: Callable[[Array], Tensor],
        model: Model,
        state: TrainingState,
        estimator: Estimator,
        M: int,
        K: int,
    ):
        self.model, self.M, self.K = model, M, K
        self.estimator = with_learner(estimator, model.features, tensor(np.zeros(())))
        if state.estimator:
            self.estimator.learner.load(state.estimator)
        self.parameters, self.first, self.second = (
            {name: tensor(part[name]).contiguous() for name in model.shapes}
            for part in (state.parameters, state.first_moment, state.second_moment)
        )
        self.buffers = {
            k: tensor(state.parameters[k]) for k in model.buffers if k in state.parameters
        }
        self._state, self._score = self.parameters | self.buffers, estimator.record.needs_score
        self.steps, self._rate = state.step, 0.0
        self._adam = [list(part.values()) for part in (self.parameters, self.first, self.second)]
        # Adam's kernel takes its step count, and a graph its rate, in float32.
        self._count, self._graph_rate = (tensor(np.zeros(())).float() for _ in range(2))
        self._graphed = None
        # A user's code may wait for the device or draw random numbers, which a graph can't replay.
        replayable = not (model.runs_users_code(estimator) or estimator.learns)
        if self._count.is_cuda and graphs_wanted() and replayable:
            self._graphed = Graphed(self._update, list(chain(*self._adam)))

    @torch.inference_mode()
    @full_precision()
    def step(
        self, x: Tensor, eps: Tensor, learning_rate: float, seed: int = 0
    ) -> tuple[Tensor, Tensor]:
        self.steps, self._rate = self.steps + 1, -learning_rate  # negative, to climb
        self._count.fill_(self.steps)
        if self._graphed is None:
            with seeds_from(None if is_on_host(eps) else seed):
                return self._update(x, eps)
        self._graph_rate.fill_(self._rate)
        return self._graphed(x, eps)

    def _update(self, x: Tensor, eps: Tensor) -> tuple[Tensor, Tensor]:
        groups = self.M, self.K
        if self.estimator.surrogate:
            parts, log_w = surrogate_gradients(
                self.model, self.estimator, self._state, x, eps.unflatten(2, groups), {}
            )
            short = torch.zeros_like(log_w[0, ..., 0], dtype=torch.bool)
            share = log_w.new_ones(())
        else:
            one_pass = forward(self.model, self._state, x, eps, score=self._score)
            log_w = one_pass.log_w.unflatten(-1, groups)
            found, ((short,),) = coefficients([self.estimator], log_w, eps.dtype, x)
            share = 1 - short.double().mean()
            a, p, s = found.div_(share)
            parts = one_pass.contract(a, p, s, {})

        if self.estimator.learns:  # only now, so that its gradient didn't depend on these samples
            self._learn(x, eps, log_w)
        if self.buffers:
            advance_buffers(self.model, self._state, x, eps)
        values, first, second = self._adam
        parts = {name: parts[name].reshape(v.shape) for name, v in self.parameters.items()}
        for name, hook in runner_of(self.model).hooks:  # each expects the gradient of a mean loss
            with users_code(f"the hook on {name}"):
                if (changed := hook(parts[name] / -len(x))) is not None:
                    parts[name] = (changed * -len(x)).to(x)
        gradients = [part.contiguous() for part in parts.values()]
        rate = self._rate if self._graphed is None else self._graph_rate
        adam(values, gradients, first, second, self._count, rate)
        bound = bounds(log_w[0]).masked_fill_(short, 0).sum() / (share * self.M)
        return bound, short.sum(dtype=torch.float64)

    @torch.inference_mode(False)
    def _learn(self, x: Tensor, eps: Tensor, log_w: Tensor) -> None:
        learner = self.estimator.learner
        with seeded(eps), validating(False):
            if not self.estimator.surrogate:
                learner.learn(*learner.inputs(log_w, x))
                return
            inputs = x.clone(), eps[0].unflatten(1, (self.M, self.K)).clone()
            own = {name: value[0] for name, value in replicated(self._state, 1).items()}
            runner_of(self.model).bind(lambda model: learner.learn(Draw(model, *inputs)), own)

    def state(self) -> TrainingState:
        parameters, first, second = (
            {name: value.cpu().numpy().copy() for name, value in part.items()}
            for part in (self._state, self.first, self.second)
        )
        own = self.estimator.learner.state() if self.estimator.learns else None
        return TrainingState(parameters, first, second, self.steps, own)
