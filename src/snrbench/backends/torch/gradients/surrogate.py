"""A surrogate objective, for what three coefficients can't express."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from snrbench.backends.needs import Need, estimate_need
from snrbench.backends.torch.estimators.discrete import objective
from snrbench.backends.torch.estimators.need import Sizes
from snrbench.backends.torch.gradients.general import is_stack, pull_back, replicated
from snrbench.backends.torch.gradients.linear import Kept
from snrbench.backends.torch.models.adapter import Adapter, Asked
from snrbench.backends.torch.models.module import adapter_of
from snrbench.backends.torch.models.state import Tensors
from snrbench.core.errors import UserError
from snrbench.core.estimators import Estimator
from snrbench.core.models import ROLES, SHARED, Model
from snrbench.plugins.calls import run_estimator


class LogWeights(NamedTuple):
    """Each is [N, M, K], in float64."""

    total: Tensor  # log w, with its whole gradient
    path: Tensor  # log w, with q's parameters held fixed inside log q
    log_q: Tensor  # with z held fixed


class Draw:
    """What a surrogate objective is given: N points, and their samples' noise [N, M, K, L]."""

    def __init__(self, adapter: Adapter, x: Tensor, noise: Tensor):
        self._adapter, self._rows, self.x, self.noise = adapter, x, x, noise
        self._given, self._first, self._log_w = noise, noise[:1, :1, :1], list[Tensor]()

    def log_weights(self, noise: Tensor | None = None) -> LogWeights:
        noise = self.noise if noise is None else noise
        N, M, K, _ = noise.shape
        q, p = self._adapter.weigh(self._rows, noise.flatten(1, 2), Asked(self._first))
        total, score = p.log_p.double() - q.log_q, q.score.double()
        rows = total, total + (score - score.detach()), score
        found_weights = LogWeights(*(values.view(M, K, N).permute(2, 0, 1) for values in rows))
        if noise is self._given and not self._log_w:
            self._log_w.append(found_weights.total.detach().clone())
        return found_weights

    @torch.no_grad()
    def _given_log_weights(self) -> Tensor:
        """log w at the original noise, for the bound. Most objectives have computed it already."""
        if not self._log_w:
            self.log_weights(self._given)
        return self._log_w[0]

    def q(self) -> Any:
        return self._adapter.q(self._rows)

    def log_joint(self, z: Any) -> Tensor:
        """[M, K, N], for z [M, K, N, ...] as `q().sample((M, K))` gives it, or a tuple of those."""
        single = isinstance(z, Tensor)
        latents = [z] if single else z
        M, K, N = latents[0].shape[:3]
        rows = [latent.flatten(0, 2) for latent in latents]
        return self._adapter.joint(self._rows, rows, single, Asked(self._first)).log_p.view(M, K, N)


def objectives(model: Model, estimator: Estimator, draw: Draw) -> list[Tensor]:
    """What θ climbs and what φ climbs, each [N, M]."""
    if not estimator.own:
        values = objective(model, draw._adapter, estimator, draw._rows, draw.noise.flatten(1, 2))
        return [values[:, None].expand(draw.noise.shape[:2])] * 2
    found = run_estimator(estimator, draw)
    pair = list(found) if isinstance(found, tuple | list) else [found, found]
    if [getattr(one, "shape", None) for one in pair] != [draw._given.shape[:2]] * 2:
        raise UserError(
            f"{estimator.label} must return an objective for each group, of shape [N, M], "
            "or a pair of them for θ and φ"
        )
    if pair[0] is not pair[1] and SHARED in map(model.role, model.shapes):
        raise UserError(
            f"{estimator.label} has an objective for each role, and neither is that of a "
            "shared parameter. Return one objective, or use coefficients"
        )
    return pair


@torch.inference_mode(False)
@torch.enable_grad()
def surrogate_gradients(
    model: Model,
    estimator: Estimator,
    parameters: Tensors,
    x: Tensor,
    eps: Tensor,
    kept: Kept,
    weighs: bool = False,
) -> tuple[Tensors, Tensor]:
    """Each parameter's gradient [r, C], summed over the points, for eps [r, n, M, K, L].

    If it `weighs`, also the log weights [r, n, M, K] of the usual samples.
    """
    (r, n, M), adapter, stack = eps.shape[:3], adapter_of(model), is_stack(model, parameters)

    def run(x: Tensor, eps: Tensor) -> list[Tensor]:
        found = objectives(model, estimator, draw := Draw(adapter, x, eps))
        return [*found, draw._given_log_weights() if weighs else eps[..., 0]]

    own, inputs = replicated(parameters, r, stack), (x.clone().expand(r, n, -1), eps.clone())
    *targets, log_w = adapter.over_replicates(
        estimator if estimator.own else estimator.name, run, own, *inputs, stack=stack
    )
    moved = [*map(model.moved_by, ROLES)] if estimator.own else [[*model.shapes]]
    gradients: Tensors = {}
    for names, target in zip(moved, targets, strict=False):
        of_role = {name: own[name] for name in names}
        gradients |= pull_back([(target, torch.full_like(target, 1 / M))], of_role, kept)
    return gradients, log_w


def surrogate_need(model: Model, estimator: Estimator, state: Tensors, M: int, K: int) -> Need:
    """Beyond the model's own passes, which a block's footprint has already."""
    own, like = estimator.own, next(iter(state.values()))
    assert own
    n = 1 + model.traits.whole_batch  # one row has no statistics

    def trial(m: int, k: int, found: list[int]) -> None:
        sizes = Sizes(found, n)

        def counted(draw: Draw, **_: float) -> Any:
            for name in ("log_weights", "q", "log_joint"):
                setattr(draw, name, partial(sizes.leave_out, getattr(draw, name)))
            with sizes:
                return run_estimator(estimator, draw)

        x, eps = like.new_zeros(n, model.features), like.new_zeros(1, n, m, k, model.noise_units)
        watched = replace(estimator, own=replace(own, function=counted))
        surrogate_gradients(model, watched, state, x, eps, {})

    return estimate_need(estimator.label, trial, M, K)
