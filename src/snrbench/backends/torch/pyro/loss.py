"""An estimator as the loss of a Pyro program, on the parameters in Pyro's store."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import pyro
import torch
from pyro.poutine import runtime
from torch import Tensor
from torch.utils._pytree import tree_leaves

from snrbench.backends.given import Given, batch_data
from snrbench.backends.live import Memory, weighted
from snrbench.backends.own_model import borrowed
from snrbench.backends.protocol import Backend
from snrbench.backends.torch.backend import TorchBackend
from snrbench.backends.torch.gradients.objective import mean_bound
from snrbench.backends.torch.gradients.sparse import Sparsity
from snrbench.backends.torch.models.callers import has_missing, tensor_like
from snrbench.backends.torch.models.latents import validating
from snrbench.backends.torch.pyro.adapter import PyroAdapter
from snrbench.backends.torch.pyro.inspector import Called, whole_adapter
from snrbench.backends.torch.pyro.sites import Outdated
from snrbench.backends.torch.pyro.survey import Arguments, Rows, Survey, arguments_of, subsampling
from snrbench.backends.torch.seeds import generators_kept
from snrbench.core.errors import UserError
from snrbench.core.models import Own
from snrbench.plugins.pyro import PyroPair

_NO_DATA = batch_data(None)
_MOST_SHAPES = 256
# Handlers around a step see each site only after we have used it. These need no more than that,
# or are applied by `_outer_factors`.
_OUTER = {f"{name}Messenger" for name in ("Trace", "Block", "Seed", "Substitute", "Scale", "Mask")}


class LiveProgram:
    def __init__(self, pair: PyroPair):
        self.pair, self._stored, self._memory = pair, set[str](), Memory()
        # For arguments of each shape: the adapter, and how many rows the batch stands for.
        self._surveys: dict[Hashable, tuple[PyroAdapter, float]] = {}

    def bound(
        self, batch: Any, estimator: Given, M: int, K: int, kl_weight: float, sparse: bool
    ) -> tuple[Tensor, float]:
        """The estimator's bound as a mean over the rows, and how many rows the whole plate has."""
        arguments = batch if isinstance(batch, Arguments) else arguments_of(self.pair, batch)
        like, store = tensor_like(self.pair, arguments), pyro.get_param_store()
        if not all(name in store for name in self._stored):  # it was cleared, for a new fit
            self._memory, self._surveys = Memory(), {}
        adapter, _ = self._surveyed(arguments, like)

        def examine(check: bool) -> tuple[Backend, Own]:
            backend = TorchBackend.beside(self.pair, arguments)
            called = Called(self.pair.model, self.pair.guide, arguments)
            self._surveys.clear()
            # SVI would take the check's copies for parameters to train.
            with pyro.poutine.block(), borrowed(backend, called, _NO_DATA, check) as (_, own):
                return backend, own

        def work(backend: Backend, own: Own) -> tuple[Tensor, float]:
            attempt = partial(
                self._bound, backend, own, arguments, like, estimator, M, K, kl_weight, sparse
            )
            try:
                return attempt()
            except Outdated:  # as when the data have grown
                self._surveys.clear()
            return attempt()

        mode = like.device, like.dtype, *(one.training for one in adapter.modules.values())
        found = self._memory.call(work, examine, (adapter.structure, has_missing(arguments)), mode)
        self._stored = set(store.keys())
        return found

    def _bound(
        self,
        backend: Backend,
        own: Own,
        arguments: Arguments,
        like: Tensor,
        estimator: Given,
        M: int,
        K: int,
        kl_weight: float,
        sparse: bool,
    ) -> tuple[Tensor, float]:
        (adapter, points), checked = self._surveyed(arguments, like), own.adapter
        if adapter.structure != checked.structure:
            raise UserError("the Pyro model has other sites or plates than it had before")
        adapter = replace(
            adapter, traits=checked.traits, broadcasts=checked.broadcasts, arguments=arguments
        )
        size, count = (adapter.rows.size, adapter.rows.full_size) if adapter.rows else (1, 1)
        matrix = partial(_matrix, arguments, count, like)
        chosen = self._memory.estimator(backend, own, estimator, M, K, lambda: matrix().shape[1])
        order = torch.randperm if size < count else torch.arange
        rows = order(count, device=like.device)[:size, None]
        eps = torch.randn(size, M, K, own.noise_units, dtype=like.dtype, device=like.device)
        with validating(False), pyro.validation_enabled(False):
            found = mean_bound(
                own,
                adapter,
                rows,
                eps,
                weighted(own, chosen, kl_weight),
                lambda: self._survey(arguments, like).tensors,
                lambda: matrix()[rows[:, 0]] if chosen.learns else rows,
                self._memory.sparsity(Sparsity, chosen, M, K) if sparse else None,
                _outer_factors(adapter.rows, like),
            )
        return found, points

    def _survey(self, arguments: Arguments, like: Tensor) -> Survey:
        with pyro.poutine.block(), generators_kept(like):
            (survey := Survey()).run(self.pair, arguments)
        return survey

    def _surveyed(self, arguments: Arguments, like: Tensor) -> tuple[PyroAdapter, float]:
        """A short last batch has another plate. It is found by one more run, with no check."""
        key = tuple(map(_shape_of, tree_leaves(arguments)))
        if key not in self._surveys:
            if len(self._surveys) == _MOST_SHAPES:
                del self._surveys[next(iter(self._surveys))]
            survey = self._survey(arguments, like)
            adapter = whole_adapter(self.pair, _NO_DATA, survey, like.new_zeros(1, 1), arguments)
            self._surveys[key] = (
                replace(adapter, parameters=None, arguments=None, outlines=survey.outlines),
                adapter.rows.size * subsampling(survey.sites[-1]) if adapter.rows else 1,
            )
        return self._surveys[key]


def _outer_factors(rows: Rows | None, like: Tensor) -> Tensor:
    """What a scale or a mask around the step makes of each row's bound, outside the log."""
    for name in {type(one).__name__ for one in runtime._PYRO_STACK} - _OUTER:
        raise UserError(f"the step is inside a {name}. Put that around the model or the guide")
    site = runtime._inspect()
    factors = site["scale"] * (1 if site["mask"] is None else site["mask"])
    if not isinstance(factors, Tensor):
        return like.new_full([1], factors, dtype=torch.float64)
    by_row = rows and [*factors.shape[rows.dim :]] == [rows.size] + [1] * (-1 - rows.dim)
    if factors.numel() > 1 and not (by_row and rows and factors.numel() == rows.size):
        raise UserError("a scale or a mask around the step must be one value, or one for each row")
    return factors.flatten().to(like.device)


def _matrix(arguments: Arguments, count: int, like: Tensor) -> Tensor:
    """The arguments that have a row for each of the plate's, side by side. Zeros if none has."""
    tensors = (one for one in tree_leaves(arguments) if isinstance(one, Tensor))
    fields = [one.reshape(count, -1).to(like) for one in tensors if one.shape[:1] == (count,)]
    return torch.cat(fields or [like.new_zeros(count, 1)], 1)


def _shape_of(value: Any) -> Hashable:
    """What of an argument may decide a plate's size."""
    if isinstance(value, int | str | range):
        return value
    return tuple(value.shape) if hasattr(value, "shape") else type(value).__name__


# `from_pyro` may be called anew in each step, so a program is known by its two functions.
remembered = lru_cache(8)(LiveProgram)
