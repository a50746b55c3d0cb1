"""Samples of `torch.distributions` from standard normals.

Noise that comes from outside can be addressed by position and shared between backends. A
distribution that isn't known here draws its own samples, from a generator that the noise seeds.
"""

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor
from torch import distributions as td

_BY_QUANTILE = (td.Cauchy, td.Exponential, td.Laplace, td.Uniform)


class LatentSampler:
    """Samples each latent from the next units of eps [s, rows, L], and notes if any is discrete."""

    def __init__(self, eps: Tensor):
        self.eps, self.used, self.discrete = eps, 0, False

    def take(self, shape: torch.Size) -> Tensor:
        """The next normals, as [s, *shape]. `shape` starts with the rows."""
        start, self.used = self.used, self.used + math.prod(shape[1:])
        return self.eps[..., start : self.used].reshape(len(self.eps), *shape)

    def uniform(self, shape: torch.Size) -> Tensor:
        """The next normals as uniform numbers, in float64 so that none rounds to 0 or 1."""
        return torch.special.ndtr(self.take(shape).double())

    def log_probs(self, q: td.Distribution, held: td.Distribution, z: Tensor) -> list[Tensor]:
        """log q(z) and log held(z) with z fixed, for the last sample. Each is [s, rows, ...]."""
        while type(q) is td.Independent and type(held) is td.Independent:
            q, held = q.base_dist, held.base_dist
        if type(q) is td.Normal and type(held) is td.Normal:
            # Normal is the commonest q, and this takes a third of the passes of its own log_prob.
            self.used -= math.prod(z.shape[2:])
            standard = self.take(z.shape[1:]), (z.detach() - held.loc) * held.scale.reciprocal()
            return [*map(_normal_log_prob, standard, (q.scale, held.scale))]
        fixed = held.log_prob(z.detach())
        # If z has no gradient, the two log densities are the same function of φ.
        return [q.log_prob(z) if q.has_rsample or q is not held else fixed, fixed]

    def sample(self, q: td.Distribution) -> Tensor:
        """z as [s, rows, ...]. A subclass that overrides sampling isn't treated as its parent."""
        rsample, sample, shape = type(q).rsample, type(q).sample, q.batch_shape + q.event_shape
        if rsample is td.Independent.rsample:
            return self.sample(q.base_dist)  # type: ignore[attr-defined]
        if isinstance(q, td.TransformedDistribution) and _inherits(q, td.TransformedDistribution):
            z = self.sample(q.base_dist)
            for transform in q.transforms:
                z = transform(z)
            return z
        if isinstance(q, td.Normal) and _inherits(q, td.Normal):
            return q.loc + q.scale * self.take(shape)
        if _inherits(q, td.MultivariateNormal, td.LowRankMultivariateNormal):
            return q.mean + (q.scale_tril @ self.take(shape)[..., None])[..., 0]  # type: ignore[attr-defined]
        if _inherits(q, *_BY_QUANTILE):
            edge = torch.finfo(self.eps.dtype).eps
            return q.icdf(self.uniform(shape).clamp(edge, 1 - edge).to(self.eps.dtype))

        # A straight-through distribution is discrete too: its rsample has a biased gradient.
        discrete = not q.has_rsample or isinstance(q, td.OneHotCategorical)
        self.discrete |= discrete
        if isinstance(q, td.Bernoulli) and sample is td.Bernoulli.sample:
            return (self.uniform(shape) < q.probs).to(self.eps.dtype)
        if isinstance(q, td.Categorical | td.OneHotCategorical):
            edges = q.probs.double().cumsum(-1)
            index = (self.uniform(q.batch_shape)[..., None] * edges[..., -1:] > edges).sum(-1)
            classes = torch.arange(edges.shape[-1], device=edges.device)
            return (index[..., None] == classes).to(self.eps.dtype) if q.event_shape else index
        self.used += 2  # enough to seed a generator
        return (q.sample if discrete else q.rsample)(self.eps.shape[:1])


def _normal_log_prob(standard: Tensor, scale: Tensor) -> Tensor:
    squares = standard.reshape(*standard.shape[:2], -1).square().sum(-1)
    return squares / -2 - (scale.log() + math.log(2 * math.pi) / 2).reshape(len(scale), -1).sum(-1)


def _inherits(q: td.Distribution, *distributions: type[td.Distribution]) -> bool:
    return any(type(q).rsample is distribution.rsample for distribution in distributions)


def centre(q: td.Distribution, z: Tensor) -> Tensor:
    """q's mean as [s, rows, units], or the samples z where there is no formula for it."""
    while isinstance(q, td.Independent):
        q = q.base_dist
    with suppress(NotImplementedError):
        mean = q.probs if isinstance(q, td.Categorical) else q.mean
        z = mean.expand(len(z), *mean.shape)
    return z.reshape(*z.shape[:2], -1)


@contextmanager
def seeded(eps: Tensor) -> Iterator[None]:
    """Seed the global generator of eps's device from eps, and put it back afterwards."""
    seed = zlib.crc32(eps.flatten()[:8].float().cpu().numpy().tobytes())
    with torch.random.fork_rng([eps.device] if eps.is_cuda else []):
        global_generator(eps).manual_seed(seed)
        yield


def global_generator(eps: Tensor) -> torch.Generator:
    return (
        torch.cuda.default_generators[eps.device.index] if eps.is_cuda else torch.default_generator
    )


@contextmanager
def validating(on: bool) -> Iterator[None]:
    """Switch the distributions' validation. It breaks vmap, and raises on a diverged run."""
    before = td.Distribution._validate_args
    td.Distribution.set_default_validate_args(on)
    try:
        yield
    finally:
        td.Distribution.set_default_validate_args(before)
