"""How a model runs: from a batch and noise to the log weights and their parts.

module.py has the adapter of an `nn.Module`, and pyro/adapter.py that of a Pyro program.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from snrbench.backends.live import require_form
from snrbench.backends.torch.models.copies import Copies, Work
from snrbench.backends.torch.models.latents import Drawing, LatentSampler, validating
from snrbench.backends.torch.models.state import Tensors, stacked
from snrbench.core.models import Traits


class Asked(NamedTuple):
    """What a pass needs, besides q's samples and the densities."""

    first: Tensor  # the noise of the block's first sample. It seeds what all its pieces share
    score: bool = True
    centres: bool = False
    drawn: bool = False
    held: bool = False  # of a Pyro guide: z as it comes out when the sampled sites are held fixed
    given: Sequence[Tensor] | None = None  # the `drawn` of an earlier pass, to replay
    kl_weight: float = 1
    drawing: Drawing | None = None  # with one, `score` sums what it gives as such
    apart: bool = False  # the prior and the likelihood, even of a log_joint


class Inferred(NamedTuple):
    """s samples of n points, as s·n rows in which the points vary fastest."""

    log_q: Tensor  # times any KL weight. It reaches φ directly and through z
    score: Tensor  # log q itself, with z held fixed
    z: list[Tensor]
    single: bool  # whether q is one distribution, not a tuple
    sampler: LatentSampler
    centres: list[Tensor]  # q's mean in each layer, if that was asked for
    drawn: list[Tensor]  # the samples before any transform, if those were

    @property
    def tensors(self) -> list[Tensor]:
        return [self.log_q, self.score, *self.z, *self.centres, *self.drawn]

    def with_tensors(self, tensors: Iterable[Tensor]) -> "Inferred":
        log_q, score = islice(rest := iter(tensors), 2)
        z, centres, drawn = ([*islice(rest, len(v))] for v in (self.z, self.centres, self.drawn))
        return Inferred(log_q, score, z, self.single, self.sampler, centres, drawn)


class Joint(NamedTuple):
    """log p(x, z) for each row, and its two parts if the model gives them."""

    log_p: Tensor  # in which the prior has any KL weight
    likelihood: Tensor | None = None  # log p(x|z)
    prior: Tensor | None = None  # log p(z)


@dataclass(eq=False, kw_only=True)
class Adapter:
    """`snrbench.loss` runs the model as it is. Other callers run it while `holding` copies."""

    modules: Mapping[str, nn.Module]  # all of the model's
    traits: Traits = field(default_factory=Traits)
    copies: Copies | None = None
    scale: float = 1  # a KL weight that the model itself applies, as q's last run showed
    bare: bool = False  # as in `Traits`, as the last run showed

    def weigh(self, x: Tensor, eps: Tensor, asked: Asked) -> tuple[Inferred, Joint]:
        """The parts of the log weights, for x [n, features] and the noise eps [n, s, L].

        A caller that cuts the gradient at z calls the two halves itself.
        """
        q = self.infer(x, eps, asked)
        return q, self.joint(x, q.z, q.single, asked)

    def infer(self, x: Tensor, eps: Tensor, asked: Asked) -> Inferred:
        found = self._infer(x, eps.transpose(0, 1), asked)
        if self.copies is None:  # a caller's model may have changed since it was checked
            require_form(self.traits, found.sampler.form)
        weight = self.kl_weight(asked)
        return found if weight == 1 else found._replace(log_q=weight * found.log_q)

    def joint(self, x: Tensor, z: Sequence[Tensor], single: bool, asked: Asked) -> Joint:
        """For each of the latents' s·n rows."""
        first, *rest = self._log_p(x, z, single, asked)
        if not rest:
            return Joint(first)
        # A sample outside the prior's support has no weight, even where the KL has none.
        prior, weight = rest[0], self.kl_weight(asked)
        weighted = prior if weight == 1 else torch.where(prior.isneginf(), prior, weight * prior)
        return Joint(first + weighted, first, prior)

    def kl_weight(self, asked: Asked) -> float:
        """A job or a measurement asks for the model's `scale` itself, since a score has none."""
        return asked.kl_weight * (1 if self.copies else self.scale)

    def unit_kl(self, x: Tensor, eps: Tensor, q: Inferred | None = None) -> Tensor:
        """As in `Scorer`, with eps [n, 1, L]. A `q` of one latent need not be found again."""
        raise NotImplementedError

    def q(self, x: Tensor) -> Any:
        """q as the model gives it, for a surrogate objective."""
        raise NotImplementedError

    def _infer(self, x: Tensor, eps: Tensor, asked: Asked) -> Inferred:
        """Sample q from the noise eps [s, n, L]."""
        raise NotImplementedError

    def _log_p(
        self, x: Tensor, z: Sequence[Tensor], single: bool, asked: Asked
    ) -> Sequence[Tensor]:
        """The likelihood and the prior, or log p(x, z) alone."""
        raise NotImplementedError

    def _reading(self, tensors: Tensors) -> AbstractContextManager[Any]:
        """Within this, the model reads `tensors` in place of its own."""
        raise NotImplementedError

    @contextmanager
    def holding(self, values: Tensors) -> Iterator[None]:
        """Run on `values`, and on the `copies` for any tensor that they lack."""
        assert self.copies
        with self.copies.in_use(self.modules, values) as tensors, self._reading(tensors):
            yield

    def over_replicates(
        self,
        key: object,
        work: Work,
        own: Tensors,
        *inputs: Tensor,
        fixed: Tensors | None = None,
        stack: bool = False,
    ) -> Sequence[Tensor]:
        """`work(*inputs)` for each replicate, `holding` its `own` values and the `fixed` ones.

        The other tensors have a first axis of replicates. `key` names the work.
        """

        def one(parameters: Tensors, *rows: Tensor) -> Sequence[Tensor]:
            with self.holding(parameters | (fixed or {})):
                return work(*rows)

        assert self.copies
        with validating(False):
            return self.copies.each_replicate(key, one, own, inputs, stack)

    def buffers(self) -> Tensors:
        """While `holding`: the copies of those that change, as running has left them."""
        assert self.copies
        return self.copies.buffers

    def released(self) -> Self:
        """Without the model and its tensors, so that remembering this doesn't keep them alive."""
        return replace(self, modules={}, copies=None)

    def _each_sample(self, key: str, work: Work, *inputs: Tensor) -> Sequence[Tensor]:
        """`work` on each slice of the inputs' first axis. `key` names the work."""
        if self.copies:
            return self.copies.each_sample(key, work, inputs, self._reading)
        # Only the first sample moves the running statistics, as one batch would.
        first, *rest = zip(*inputs, strict=True)
        results = [work(*first)]
        own = (one for module in self.modules.values() for one in module.buffers(recurse=False))
        after = [(one, one.clone()) for one in own]
        results += [work(*rows) for rows in rest]
        for buffer, value in after:
            buffer.data.copy_(value)  # unseen by autograd, which has saved it but won't read it
        return stacked(results)

    def _by_sample(self, eps: Tensor, infer: Callable[[Tensor], Inferred]) -> Inferred:
        """`infer` on the noise [1, n, L] of each sample in eps [s, n, L]."""
        last: list[Inferred] = []

        def one(noise: Tensor) -> list[Tensor]:
            last[:] = [infer(noise[None])]
            return last[0].tensors

        found = self._each_sample("q", one, eps)
        return last[0].with_tensors(values.flatten(0, 1) for values in found)
