"""The loss that a user wrote, run on the user's own model for an audit."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from snrbench.backends.checks.inspector import Drawn
from snrbench.backends.torch.models.state import (
    Tensors,
    attributes_kept,
    values_kept,
    without_hooks,
    without_recomputing,
)
from snrbench.backends.torch.seeds import random_state, seed_generators
from snrbench.core.errors import UserError
from snrbench.core.models import Array

_MOST_GROUPS, _MOST_NORMALS = 64, 10**7  # that a loss is tried for


@dataclass(frozen=True)
class TheirLoss:
    loss: Callable[[], Tensor]
    originals: Tensors
    start: Tensors  # the values from which each call starts, of those that a call may change
    modules: Iterable[nn.Module]  # those that hold them
    like: Tensor

    def differentiate(self, seed: int, kept: dict[str, Array]) -> tuple[float, Array]:
        own = [self.originals[name] for name in kept]
        with self._from_the_start(), without_hooks(own):
            seed_generators(self.like, seed)
            value = self.loss()
            if not isinstance(value, Tensor) or value.numel() != 1:
                raise UserError(f"the loss must return one number as a tensor, not {value!r:.60}")
            if not value.requires_grad:
                raise UserError("the loss has no gradient. Return it without detach() or item()")
            slopes = torch.autograd.grad(value, own, materialize_grads=True)
        pairs = zip(slopes, kept.values(), strict=True)
        parts = [one.to_dense().flatten().cpu().double().numpy()[index] for one, index in pairs]
        return value.item(), np.concatenate(parts)

    def same_normals(self, sample: int, K: int) -> list[Drawn]:
        like = self.like

        def normals(sizes: list[int], seed: int) -> Tensor:
            seed_generators(like, seed)
            return torch.cat([like.new_empty(size).normal_() for size in sizes])

        with self._from_the_start():
            seed_generators(like, 0)
            self.loss()
        after = random_state(like)[-1]
        found: list[Drawn] = []
        for M in range(1, min(_MOST_GROUPS, _MOST_NORMALS // (K * sample)) + 1):
            # A short array takes twice the random bits for each normal, so two ways may fit.
            if found and M * K * sample > 2 * len(found[0](0)):
                break
            for sizes in ([M * K * sample], [K * sample] * M, [sample] * (M * K)):
                values = normals(sizes, 0)
                fits = torch.equal(random_state(like)[-1], after)
                if fits and not any(torch.equal(values, one(0)) for one in found):
                    found.append(partial(normals, sizes))
        return found

    @contextmanager
    def _from_the_start(self) -> Iterator[None]:
        changing = [self.originals[name] for name in self.start]
        with attributes_kept(self.modules), values_kept(changing), without_recomputing():
            for own, value in zip(changing, self.start.values(), strict=True):
                own.data.copy_(value)
            yield
