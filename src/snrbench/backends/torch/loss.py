"""`snrbench.loss` on a caller's PyTorch model, with its own parameters and its own batch."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from snrbench.backends.given import Given, batch_data, given_weight
from snrbench.backends.live import memory_of, weighted
from snrbench.backends.own_model import borrowed
from snrbench.backends.protocol import Backend
from snrbench.backends.torch.backend import TorchBackend
from snrbench.backends.torch.gradients.objective import mean_bound
from snrbench.backends.torch.gradients.sparse import Sparsity
from snrbench.backends.torch.models.callers import (
    has_missing,
    live_batch,
    state_of,
    tensor_like,
    unwrapped,
)
from snrbench.core.batches import count_rows, named_arrays
from snrbench.core.models import Own
from snrbench.plugins.pyro import as_pair


# One compiled graph around z and log p would lose the hook at z, and so dreg's gradient.
@torch.compiler.disable
def loss(
    model: Any, x: Any, estimator: Given, M: int, K: int, kl_weight: Any, sparse: bool
) -> Tensor:
    if isinstance(model, nn.parallel.DistributedDataParallel):
        return _through(
            model, x, lambda batch: loss(model.module, batch, estimator, M, K, kl_weight, sparse)
        )
    if unwrapped(model) is not model:  # it is compiled, and may hold a parallel one
        return loss(model._orig_mod, x, estimator, M, K, kl_weight, sparse)
    like, kl_weight = tensor_like(model, x), given_weight(kl_weight)
    x = live_batch(x, like)
    if pair := as_pair(model):
        from snrbench.backends.torch.pyro.loss import remembered

        return -remembered(pair).bound(x, estimator, M, K, kl_weight, sparse)[0]

    modules, memory = dict(model.named_modules()), memory_of(model)

    def examine(check: bool) -> tuple[Backend, Own]:
        backend = TorchBackend.beside(model, x)
        with borrowed(backend, model, batch_data(x), check) as (_, own):
            return backend, own

    def bound(backend: Backend, own: Own) -> Tensor:
        rows = torch.arange(count_rows(x), device=like.device)[:, None]
        shown = partial(_matrix, x, rows)
        chosen = memory.estimator(backend, own, estimator, M, K, lambda: shown().shape[1])
        chosen = weighted(own, chosen, kl_weight)
        own.require_batch(len(rows))
        adapter = replace(own.adapter, model=model, modules=modules, batch=x, all_rows=rows)
        eps = torch.randn(len(rows), M, K, own.noise_units, dtype=like.dtype, device=like.device)
        sparsity = memory.sparsity(Sparsity, chosen, M, K) if sparse else None
        return mean_bound(
            own, adapter, rows, eps, chosen, partial(state_of, model), shown, sparsity
        )

    structure = has_missing(x), *map(type, modules.values())
    trains = (one.requires_grad for one in model.parameters())
    mode = like.device, like.dtype, *(one.training for one in modules.values()), *trains
    return -memory.call(bound, examine, structure, mode)


def _matrix(batch: Any, rows: Tensor) -> Tensor:
    """The batch's tensors side by side."""
    tensors = [one for one in named_arrays(batch).values() if isinstance(one, Tensor)]
    return torch.cat([one.reshape(len(one), -1) for one in tensors or [rows]], 1)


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
