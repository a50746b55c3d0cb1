"""Samples of `torch.distributions` from standard normals.

Noise that comes from outside can be addressed by position and shared between backends. A
distribution that isn't known here draws its own samples, from a generator that the noise seeds.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch import distributions as td
from torch.nn.functional import logsigmoid

from snrbench.backends.discrete import replaced
from snrbench.backends.torch.models.transforms import (
    has_path,
    held_log_density,
    log_density,
    unfolded,
)
from snrbench.core.models import BINARY, INDEX, ONE_HOT, SMOOTH, Kind, no_path

_BY_QUANTILE = (td.Cauchy, td.Exponential, td.Laplace, td.Uniform)


# How an estimator draws a discrete latent. From its log probabilities [..., classes] and a normal
# for each choice, it gives z [..., classes], and what stands for each choice's log q and its score.
Drawing: TypeAlias = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]


class Axes(NamedTuple):
    """Where a distribution's values have their samples and rows. The samples come first."""

    lead: tuple[int, ...]  # the axes that sampling puts before its batch shape
    row: int = 1

    def by_row(self, values: Tensor, count: int) -> Tensor:
        """As [count, units], where count is s·rows and the rows vary fastest."""
        return (values if self.row == 1 else values.movedim(self.row, 1)).reshape(count, -1)

    def arranged(self, values: Tensor, shape: Sequence[int]) -> Tensor:
        """The inverse of `by_row`, for a distribution whose batch and event shape is `shape`."""
        full = [*self.lead, *shape]
        if self.row == 1:
            return values.reshape(full)
        full.insert(1, full.pop(self.row))
        return values.reshape(full).movedim(1, self.row)


class Latent(NamedTuple):
    q: td.Distribution
    steps: list[Tensor]  # a sample of q's innermost distribution, then each transform's result
    axes: Axes


class LatentSampler:
    """Samples each latent from the next units of eps [s, rows, L].

    With `given`, it replays the `drawn` values of another sampler.
    """

    def __init__(
        self, eps: Tensor, given: Sequence[Tensor] | None = None, drawing: Drawing | None = None
    ):
        self.eps, self.used, self.drawing, self.kinds = eps, 0, drawing, list[Kind]()
        self.of_drawing: list[Tensor] = []  # its log q and score, if it drew the last latent
        self.count, self.axes = eps.shape[0] * eps.shape[1], Axes(eps.shape[:1])
        self.given, self.latents = given, list[Latent]()
        self.replay_failed = self.own_draws = False  # the second is as in `Traits`

    @property
    def drawn(self) -> list[Tensor]:
        """Each latent's innermost sample, as [s·rows, units]."""
        return [axes.by_row(steps[0], self.count) for _, steps, axes in self.latents]

    @property
    def form(self) -> tuple[str, ...]:
        """As in `Traits`."""
        return tuple(
            " ".join([*(type(one).__name__ for one in (base, *transforms)), str(q.has_rsample)])
            for q, *_ in self.latents
            for base, transforms in [unfolded(q)]
        )

    @property
    def no_path(self) -> str:
        """As in `Traits`."""
        for base in (unfolded(q)[0] for q, *_ in self.latents if not has_path(q)):
            with suppress(NotImplementedError, AttributeError):  # it need not give its support
                return no_path(type(base).__name__, base.support.is_discrete)  # type: ignore[union-attr]
            return no_path(type(base).__name__, False)
        return ""

    def take(self, shape: torch.Size) -> Tensor:
        """The next normals, as [*lead, *shape]."""
        start = self.used
        self.used += math.prod([*self.axes.lead, *shape]) // self.count
        if (lacking := self.used - self.eps.shape[-1]) > 0:  # as with a batch of longer sequences
            more = self.eps.new_empty((*self.eps.shape[:-1], lacking)).normal_()
            self.eps = torch.cat([self.eps, more], -1)
        return self.axes.arranged(self.eps[..., start : self.used], shape)

    def uniform(self, shape: torch.Size) -> Tensor:
        """The next normals as uniform numbers, in float64 so that none rounds to 0 or 1."""
        return torch.special.ndtr(self.take(shape).double())

    def steps(self, q: td.Distribution, axes: Axes) -> list[Tensor]:
        """A sample of q's innermost distribution, and then each transform's result. z is last."""
        self.axes, (base, transforms) = axes, unfolded(q)
        name, classes = _kind(q)
        before, self.of_drawing = self.used, []
        if self.drawing and classes:
            steps = [self._by_drawing(q, base, name, self.drawing)]
        elif self.given is None:
            steps = [self._sample(base, has_path(q))]
        else:
            shape = base.batch_shape + base.event_shape
            steps = [axes.arranged(self.given[len(self.latents)], shape)]
        for transform in transforms:
            steps.append(transform(steps[-1]))
        steps = steps if has_path(q) or self.of_drawing else [step.detach() for step in steps]
        self.latents.append(Latent(q, steps, axes))
        self.kinds.append(Kind(name, self.used - before, classes))
        return steps

    def _by_drawing(self, q: td.Distribution, base: Any, name: str, drawing: Drawing) -> Tensor:
        z, *terms = drawing(_log_chances(base), noise := self.take(base.batch_shape))
        shape = *self.axes.lead, *q.batch_shape, -1
        self.of_drawing = [one.expand_as(noise).reshape(shape).sum(-1) for one in terms]
        return z[..., 0] if name == BINARY else z if name == ONE_HOT else z.argmax(-1)

    def log_probs(
        self, q: td.Distribution, held: td.Distribution | None, steps: list[Tensor]
    ) -> list[Tensor]:
        """log q(z), and log held(z) with z fixed, for the last sample. Each is [s, rows, ...].

        Without `held`, the second has no gradient.
        """
        base, z = unfolded(q)[0], steps[-1]
        if self.drawing:  # only the discrete latents then have a score
            return self.of_drawing or [moving := log_density(q, steps), torch.zeros_like(moving)]
        if self.given is not None:
            return [self._replayed(q, steps)] * 2
        if type(base) is td.Normal and q.has_rsample and len(steps) == len(self.axes.lead) == 1:
            # Normal is the commonest q, and this takes a third of the passes of its own log_prob.
            self.used -= math.prod(z.shape[2:])
            moving = _normal_log_prob(self.take(z.shape[1:]), base.scale)
            if held is None:
                return [moving, moving.detach()]
            loc, scale = attrgetter("loc", "scale")(unfolded(held)[0])
            return [moving, _normal_log_prob((z.detach() - loc) * scale.reciprocal(), scale)]
        moving = log_density(q, steps)
        if q is held and not q.has_rsample:  # z has no gradient, so it is fixed already
            return [moving, moving]
        return [moving, moving.detach() if held is None else held_log_density(held, steps)]

    def _replayed(self, q: td.Distribution, steps: list[Tensor]) -> Tensor:
        try:
            return log_density(q, steps)
        except Exception:  # a flow of the user's may know the density of its last sample only
            self.replay_failed = True
            return self.eps.new_zeros([*self.axes.lead, *q.batch_shape])

    def _sample(self, q: td.Distribution, path: bool) -> Tensor:
        """z as [*lead, ...]. A subclass that overrides sampling isn't treated as its parent."""
        rsample, sample, shape = type(q).rsample, type(q).sample, q.batch_shape + q.event_shape
        if rsample is td.Independent.rsample:
            return self._sample(q.base_dist, path)  # type: ignore[attr-defined]
        if isinstance(q, td.TransformedDistribution) and _inherits(q, td.TransformedDistribution):
            z = self._sample(q.base_dist, path)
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
        if isinstance(q, td.Bernoulli) and sample is td.Bernoulli.sample:
            return (self.uniform(shape) < q.probs).to(self.eps.dtype)
        if isinstance(q, td.Categorical | td.OneHotCategorical):
            edges = q.probs.double().cumsum(-1)
            index = (self.uniform(q.batch_shape)[..., None] * edges[..., -1:] > edges).sum(-1)
            classes = torch.arange(edges.shape[-1], device=edges.device)
            return (index[..., None] == classes).to(self.eps.dtype) if q.event_shape else index
        self.used, self.own_draws = self.used + 2, True  # two are enough to seed a generator
        return (q.rsample if path else q.sample)(torch.Size(self.axes.lead))


def _kind(q: td.Distribution) -> tuple[str, int]:
    """Its name and its classes, as in `Kind`."""
    base, transforms = unfolded(q)
    if not transforms and isinstance(base, td.Categorical | td.OneHotCategorical):
        return ONE_HOT if base.event_shape else INDEX, base.param_shape[-1]
    if not transforms and type(base).sample is td.Bernoulli.sample:
        return BINARY, 2
    return SMOOTH if has_path(q) else "", 0


def _log_chances(q: Any) -> Tensor:
    """Of a discrete distribution. A Bernoulli unit is two classes, of which the first is 1."""
    binary = isinstance(q, td.Bernoulli)
    found: Tensor = logsigmoid(torch.stack([q.logits, -q.logits], -1)) if binary else q.logits
    return found.clamp(min=-1e4)


def linear_one_hots() -> AbstractContextManager[None]:
    """PyTorch's own density takes z's argmax, which would hide a relaxed z from the prior."""

    def log_prob(self: td.OneHotCategorical, value: Tensor) -> Tensor:
        return torch.where(value == 0, self.logits.clamp(min=-1e4), self.logits).mul(value).sum(-1)

    return replaced(td.OneHotCategorical, "log_prob", log_prob)


def _normal_log_prob(standard: Tensor, scale: Tensor) -> Tensor:
    squares = standard.reshape(*standard.shape[:2], -1).square().sum(-1)
    return squares / -2 - (scale.log() + math.log(2 * math.pi) / 2).reshape(len(scale), -1).sum(-1)


def _inherits(q: td.Distribution, *distributions: type[td.Distribution]) -> bool:
    return any(type(q).rsample is distribution.rsample for distribution in distributions)


def centre(q: td.Distribution, z: Tensor, axes: Axes) -> Tensor:
    """q's mean for each of its samples z, or z where there is no formula for it."""
    while isinstance(q, td.Independent):
        q = q.base_dist
    with suppress(NotImplementedError):
        mean = q.probs if isinstance(q, td.Categorical) else q.mean
        z = mean.expand(*axes.lead, *mean.shape)
    return z


def unit_kl(latent: Latent, prior: td.Distribution, rows: int, alone: bool) -> Tensor:
    """log q − log p of each unit [rows, units], or its mean if that has a formula.

    The formula needs the latent to be `alone`. A flow mixes its units, which count as one.
    """

    def of_units(one: Any) -> Any:
        while isinstance(one, td.Independent):
            one = one.base_dist
        normal = isinstance(one, td.MultivariateNormal | td.LowRankMultivariateNormal)
        return td.Normal(one.mean, one.stddev) if normal else one

    q, p = of_units(latent.q), of_units(prior)
    terms = log_density(q, latent.steps), p.log_prob(latent.steps[-1])
    shape = min((one.shape for one in terms), key=len)
    of_q, of_p = (one.reshape(*shape, -1).sum(-1) for one in terms)
    gap = of_q - of_p
    if alone and _kind(q)[1] and _kind(q) == _kind(p):  # PyTorch's own formula doesn't broadcast
        own = _log_chances(q)
        gap = (own.exp() * (own - _log_chances(p))).sum(-1).expand_as(gap)
    elif alone and terms[0].shape == terms[1].shape:
        with suppress(NotImplementedError):
            gap = td.kl_divergence(q, p).expand_as(gap)
    return latent.axes.by_row(gap, rows)


def usual_prior(q: td.Distribution, like: Tensor) -> td.Distribution:
    while isinstance(q, td.Independent):
        q = q.base_dist
    if isinstance(q, td.Categorical | td.OneHotCategorical):
        return type(q)(logits=like.new_zeros(q.param_shape[-1]), validate_args=False)
    if isinstance(q, td.Bernoulli):
        return td.Bernoulli(logits=like, validate_args=False)
    return td.Normal(like, 1, validate_args=False)


@contextmanager
def validating(on: bool) -> Iterator[None]:
    """Switch the distributions' validation. It breaks vmap, and raises on a diverged run."""
    before = td.Distribution._validate_args
    td.Distribution.set_default_validate_args(on)
    try:
        yield
    finally:
        td.Distribution.set_default_validate_args(before)
