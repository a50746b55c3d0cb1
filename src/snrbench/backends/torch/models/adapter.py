"""Sampling and scoring a model that is given as `q(x)` and `log_joint(x, z)`.

The model sees flat batches, as an ordinary module expects: a row for each sample of each point.
Where that would change its batch statistics or its dropout, it sees one sample at a time.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple, Protocol

from torch import Tensor
from torch.distributions import Distribution

from snrbench.backends.torch.gradients.network import Tensors
from snrbench.backends.torch.models.latents import (
    Axes,
    LatentSampler,
    centre,
    random_state,
    seeded,
    set_random_state,
)
from snrbench.core.errors import UserError
from snrbench.core.models import Traits
from snrbench.plugins.calls import check_log_density, check_rows


class Asked(NamedTuple):
    """What a pass needs of q, besides its samples and their density."""

    first: Tensor  # the noise of the block's first sample. It seeds what all its pieces share
    score: bool = True
    centres: bool = False
    drawn: bool = False
    held: bool = False  # of a Pyro guide: z as it comes out when the sampled sites are held fixed
    given: Sequence[Tensor] | None = None  # the `drawn` of an earlier pass, to replay


class Inferred(NamedTuple):
    """s samples of n points, as s·n rows in which the points vary fastest."""

    log_q: Tensor  # reaches φ directly and through z
    score: Tensor  # the same values, with z held fixed
    z: list[Tensor]
    single: bool  # whether q is one distribution, not a tuple
    sampler: LatentSampler
    centres: list[Tensor]  # q's mean in each layer, if that was asked for
    drawn: list[Tensor]  # the samples before any transform, if those were

    @property
    def tensors(self) -> list[Tensor]:
        return [self.log_q, self.score, *self.z, *self.centres, *self.drawn]

    def holding(self, tensors: Iterable[Tensor]) -> "Inferred":
        """With others in place of `tensors`."""
        log_q, score = islice(rest := iter(tensors), 2)
        z, centres, drawn = ([*islice(rest, len(v))] for v in (self.z, self.centres, self.drawn))
        return Inferred(log_q, score, z, self.single, self.sampler, centres, drawn)


class Densities(Protocol):
    """A model at given parameters, as the general path runs it. x is [n, features]."""

    def buffers(self) -> Tensors:
        """Its own copies, as running it has left them."""

    def q(self, x: Tensor) -> Any: ...

    def infer(self, x: Tensor, eps: Tensor, asked: Asked) -> Inferred:
        """Sample q from the noise eps [n, s, L]."""

    def log_p(self, x: Tensor, z: Sequence[Tensor], single: bool, first: Tensor) -> Tensor:
        """log p(x, z) for each of the latents' s·n rows."""


EachSample = Callable[..., Sequence[Tensor]]


def by_sample(
    each_sample: EachSample, eps: Tensor, infer: Callable[[Tensor], Inferred]
) -> Inferred:
    """`infer` on the noise [1, n, L] of each sample in eps [s, n, L]."""
    last: list[Inferred] = []

    def one(noise: Tensor) -> list[Tensor]:
        last[:] = [infer(noise[None])]
        return last[0].tensors

    found = each_sample("q", one, eps)
    return last[0].holding(values.flatten(0, 1) for values in found)


class Plain:
    """The `Densities` of a subclass's `q` and `log_joint`."""

    traits, has_rows = Traits(), True  # without data, q's batch shape has no rows
    each_sample: EachSample

    def buffers(self) -> Tensors:
        return {}

    def q(self, x: Tensor) -> Any:
        """A distribution, or a tuple of them. A later one may be a function of the latents."""
        raise NotImplementedError

    def log_joint(self, x: Tensor, z: Any) -> Tensor:
        raise NotImplementedError

    def infer(self, x: Tensor, eps: Tensor, asked: Asked) -> Inferred:
        eps = eps.transpose(0, 1)
        with seeded(asked.first, "q") if self.traits.random_q else nullcontext():
            found = self.q(x)
        if isinstance(found, tuple | list) and any(map(_is_function, found)) and len(eps) > 1:
            # A layer that depends on a sample needs a row of x for each.
            if self.traits.random_q or self.traits.batch_q:
                return by_sample(self.each_sample, eps, lambda one: self._draw(found, one, asked))
            found, eps = self.q(x.repeat(len(eps), 1)), eps.flatten(0, 1)[None]
        return self._draw(found, eps, asked)

    def _draw(self, found: Any, eps: Tensor, asked: Asked) -> Inferred:
        single = not isinstance(found, tuple | list)
        sampler, latents, means = LatentSampler(eps, asked.given), list[Tensor](), []
        log_q = score = eps.new_zeros(())
        for layer in [found] if single else found:
            q, held = self._distributions(layer, latents, eps, asked.score)
            if not isinstance(q, Distribution):
                raise UserError(
                    f"q must return a torch.distributions object, or a tuple of them, not a "
                    f"{type(q).__name__}. For a mean and a scale, return Normal(mean, scale)"
                )
            has_rows = self.has_rows or _is_function(layer)
            if has_rows:
                check_rows(q.batch_shape, q.event_shape, eps.shape[1])
            steps = sampler.steps(q, axes := Axes(eps.shape[: 1 if has_rows else 2]))
            moving, fixed = (
                axes.by_row(values, sampler.count).sum(1)
                for values in sampler.log_probs(q, held, steps)
            )
            log_q, score = log_q + moving, score + fixed
            latents.append(steps[-1].flatten(0, 1))
            if asked.centres:
                means.append(axes.by_row(centre(q, steps[-1], axes), sampler.count).to(eps.dtype))
        return Inferred(
            log_q, score, latents, single, sampler, means, sampler.drawn if asked.drawn else []
        )

    def _distributions(
        self, layer: Any, latents: list[Tensor], eps: Tensor, score: bool
    ) -> list[Any]:
        """The layer's distribution, and for the `score` the same with the latents held fixed."""
        if not _is_function(layer):
            return [layer, layer if score else None]
        before = random_state(eps) if self.traits.random_q else None
        q = layer(*latents)
        if score and before is not None:  # both must have one dropout mask
            set_random_state(eps, before)
        return [q, layer(*(z.detach() for z in latents)) if score else None]

    def log_p(self, x: Tensor, z: Sequence[Tensor], single: bool, first: Tensor) -> Tensor:
        def at(rows: Tensor, *latents: Tensor) -> Tensor:
            log_p = self.log_joint(rows, latents[0] if single else latents)
            check_log_density(log_p.shape if isinstance(log_p, Tensor) else None, len(rows))
            return log_p

        if not self.traits.batch_p:
            return at(x.repeat(len(z[0]) // len(x), 1), *z)
        samples = (latent.unflatten(0, (-1, len(x))) for latent in z)
        return self.each_sample("p", lambda *one: [at(x, *one)], *samples)[0].flatten()


def _is_function(layer: Any) -> bool:
    return callable(layer) and not isinstance(layer, Distribution)  # Pyro's can be called
