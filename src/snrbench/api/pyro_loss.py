"""An estimator as the loss of Pyro's `SVI`."""

from collections.abc import Callable
from typing import Any

import torch
from pyro.infer import ELBO
from torch import Tensor

from snrbench.backends.given import Given, given_weight
from snrbench.backends.live import TURN, check_choice
from snrbench.backends.torch.pyro.loss import remembered
from snrbench.backends.torch.pyro.survey import Arguments
from snrbench.plugins.estimators import parse_estimator
from snrbench.plugins.pyro import PyroPair


class PyroLoss(ELBO):
    """An estimator for `pyro.infer.SVI`, to use in place of `Trace_ELBO()`.

    The loss is minus the estimator's bound. Each row of the plate that holds every site has a bound
    of its own. Those are summed over the whole plate, as in Pyro's own losses.

    Args:
        estimator: A built-in name or a function of your own.
        M: The number of groups, which are averaged outside the log.
        K: The number of importance samples in a group.
        kl_weight: The weight of the latent sites' densities. To change it, set this attribute.
        sparse: As for `loss`.
    """

    def __init__(
        self,
        estimator: Given = "dreg",
        M: int = 1,
        K: int = 8,
        kl_weight: Any = 1.0,
        sparse: bool = False,
    ):
        check_choice(estimator, M, K, sparse)
        if isinstance(estimator, str):
            parse_estimator(estimator)
        super().__init__(num_particles=M * K)
        self.estimator, self.M, self.K, self.sparse = estimator, M, K, sparse
        self.kl_weight = given_weight(kl_weight)

    @torch.compiler.disable
    def differentiable_loss(
        self, model: Callable[..., Any], guide: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Tensor:
        with TURN:
            program = remembered(PyroPair(model, guide))
            choice = self.estimator, self.M, self.K, given_weight(self.kl_weight), self.sparse
            bound, points = program.bound(Arguments(args, kwargs), *choice)
        return -points * bound

    @torch.no_grad()
    def loss(
        self, model: Callable[..., Any], guide: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> float:
        return float(self.differentiable_loss(model, guide, *args, **kwargs))

    def loss_and_grads(
        self, model: Callable[..., Any], guide: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> float:
        value = self.differentiable_loss(model, guide, *args, **kwargs)
        if value.requires_grad:
            value.backward(retain_graph=self.retain_graph)
        return float(value.detach())

    def _get_trace(self, model: Any, guide: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError("PyroLoss makes no traces")
