"""`snrbench.loss` on a caller's PyTorch model, with its own parameters and its own batch."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snrbench.backends.given import Given, batch_data
from snrbench.backends.live import Known, memory_of, require_form
from snrbench.backends.own_model import borrowed
from snrbench.backends.torch.backend import TorchBackend
from snrbench.backends.torch.gradients.objective import has_missing, in_turn, mean_bound
from snrbench.backends.torch.models.adapter import Asked, Inferred
from snrbench.backends.torch.models.callers import live_batch, state_of, tensor_like, unwrapped
from snrbench.backends.torch.models.inspector import texts_at
from snrbench.backends.torch.models.module import Members
from snrbench.core.batches import count_rows, map_arrays, named_arrays
from snrbench.plugins.pyro import as_pair


class _LiveMembers(Members):
    """Its x holds the numbers of rows, so that the batch keeps its dtypes and its graph."""

    def hold(self, batch: Any, like: Tensor) -> Tensor:
        self._batch = batch
        self._rows = torch.arange(count_rows(batch), device=like.device)[:, None]
        return self._rows

    def batch(self, x: Tensor) -> Any:
        if x is self._rows:
            return self._batch

        def rows(_: str, values: Any) -> Any:
            if isinstance(values, Tensor):
                return values.index_select(0, x[:, 0])
            return texts_at(np.array(values), x[:, 0])

        return map_arrays(rows, self._batch)

    def matrix(self) -> Tensor:
        tensors = [one for one in named_arrays(self._batch).values() if isinstance(one, Tensor)]
        return torch.cat([one.reshape(len(one), -1) for one in tensors or [self._rows]], 1)

    def infer(self, x: Tensor, eps: Tensor, asked: Asked) -> Inferred:
        found = super().infer(x, eps, asked)
        require_form(self.traits, found.sampler.form)
        return found


# One compiled graph around z and log p would lose the hook at z, and so dreg's gradient.
@torch.compiler.disable
def loss(model: Any, x: Any, estimator: Given, M: int, K: int) -> Tensor:
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return _through(model, x, lambda batch: loss(model.module, batch, estimator, M, K))
    if unwrapped(model) is not model:  # it is compiled, and may hold a parallel one
        return loss(model._orig_mod, x, estimator, M, K)
    like = tensor_like(model, x)
    x = live_batch(x, like)
    if pair := as_pair(model):
        from snrbench.backends.torch.pyro.loss import remembered

        return -remembered(pair).bound(x, estimator, M, K)[0]

    modules, memory = list(model.modules()), memory_of(model)

    def examine(check: bool) -> Known:
        backend, data = TorchBackend.beside(model, x), batch_data(x)
        with borrowed(backend, model, data, check) as (_, own):
            return Known(backend, own, data.layout)

    def bound(known: Known) -> Tensor:
        chosen, facts = known.estimator(estimator, M, K, 0), known.facts
        densities = _LiveMembers(model, known.more, facts.traits, (), partial(in_turn, modules))
        rows = densities.hold(x, like)
        facts.require_batch(len(rows))
        if chosen.learns:
            chosen = memory.learning(known, estimator, M, K, densities.matrix().shape[1])
        eps = torch.randn(len(rows), M, K, facts.noise_units, dtype=like.dtype, device=like.device)
        state = partial(state_of, model)
        return mean_bound(facts, densities, rows, eps, chosen, state, densities.matrix)

    structure = has_missing(x), *(type(one) for one in modules)
    trains = (one.requires_grad for one in model.parameters())
    mode = like.device, like.dtype, *(one.training for one in modules), *trains
    return -memory.call(bound, examine, structure, mode)


def _through(parallel: nn.parallel.DistributedDataParallel, x: Any, forward: Any) -> Tensor:
    """Run as the wrapper's forward pass. Otherwise it would not average the gradients."""
    attributes = vars(parallel.module)
    before, attributes["forward"] = attributes.get("forward"), forward
    try:
        found: Tensor = parallel(x)
        return found
    finally:
        del attributes["forward"]
        attributes.update({"forward": before} if before else {})
