"""An estimator's own parameters and state, and the steps that train them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from snrbench.backends import learning
from snrbench.backends.protocol import TrainingState
from snrbench.backends.torch.adam import adam
from snrbench.backends.torch.estimators.built_in import COEFFICIENTS
from snrbench.backends.torch.models.state import slots_of, substituted
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.plugins.calls import users_code


def with_learner(
    estimator: Estimator, features: int, like: Tensor, shared: bool = False
) -> Estimator:
    """The estimator with a new `Learner`, if it needs one and has none."""
    if not estimator.learns or estimator.learner:
        return estimator
    return replace(estimator, learner=Learner(estimator, features, like, shared))


class Learner:
    """It has `like`'s device and dtype. A caller's `shared` instance stays as it is, and trains."""

    @torch.inference_mode(False)
    def __init__(self, estimator: Estimator, features: int, like: Tensor, shared: bool):
        self.label, self.features = estimator.label, features
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(learning.SEED)
            self.module: Any = learning.constructed(estimator, COEFFICIENTS, features, shared)
        if not isinstance(self.module, nn.Module):
            raise UserError(f"{self.label} has a loss, so it must be a torch.nn.Module")
        if not estimator.own or self.module is not estimator.own.function:
            self.module.to(like.device, like.dtype)
        self.settings = learning.settings_of(self.label, self.module)
        self._trained = {k: v for k, v in self.module.named_parameters() if v.requires_grad}
        self._first, self._second = (
            {name: torch.zeros_like(value) for name, value in self._trained.items()}
            for _ in range(2)
        )
        self.dtype = next(iter(self._trained.values()), like).dtype
        self.steps, self._count = 0, like.new_zeros((), dtype=torch.float32)

    def _tensors(self) -> dict[str, Tensor]:
        return dict(self.module.named_parameters()) | dict(self.module.named_buffers())

    def inputs(self, log_w: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """Copies of log_w [r, n, M, K], and of its points as [r, n, features]."""
        return log_w.clone(), x.detach().to(self.dtype).expand(len(log_w), -1, -1).clone()

    def __call__(self, *inputs: Any) -> Any:
        """It runs on copies. So it can't change its state, nor a later step change its gradient."""
        held = {name: value.detach().clone() for name, value in self._tensors().items()}
        with substituted(slots_of(self.module, self._tensors()), held):
            return self.module.eval()(*inputs)

    def learn(self, *inputs: Any) -> None:
        """One step on its loss. The caller must be outside inference mode."""
        values = list[Tensor](self._trained.values())
        with torch.enable_grad(), users_code(f"{self.label}'s loss"):
            loss = self.module.train().loss(*inputs)
            learning.check_loss(self.label, loss.shape if isinstance(loss, Tensor) else None, True)
            wanted = values and loss.requires_grad
            found = torch.autograd.grad(loss, values, allow_unused=True) if wanted else ()
        self.steps += 1
        if not values:  # it has only state
            return
        learning.check_loss(self.label, (), any(one is not None for one in found))
        pairs = zip(found, values, strict=True)
        gradients = [torch.zeros_like(v) if g is None else g.contiguous() for g, v in pairs]
        first, second = (list(part.values()) for part in (self._first, self._second))
        with torch.no_grad():
            count, rate = self._count.fill_(self.steps), self.settings.learning_rate
            adam(values, gradients, first, second, count, rate)

    def state(self) -> TrainingState:
        values, first, second = (
            {name: value.detach().cpu().numpy().copy() for name, value in part.items()}
            for part in (self._tensors(), self._first, self._second)
        )
        return TrainingState(values, first, second, self.steps)

    @torch.no_grad()
    def load(self, state: TrainingState) -> None:
        parts = self._tensors(), self._first, self._second
        for own, values in zip(parts, state.arrays, strict=True):
            for name, value in own.items():
                value.copy_(torch.tensor(values[name]))
        self.steps = state.step
