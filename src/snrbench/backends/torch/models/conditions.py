"""What `checks/conditions.py` asks about a `torch.distributions` q."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch import distributions as td

from snrbench.backends.checks.inspector import Change
from snrbench.backends.own_model import TRIAL_ROWS
from snrbench.backends.torch.models.latents import Latent, LatentSampler
from snrbench.backends.torch.models.transforms import has_path, log_shrink, unfolded
from snrbench.core.models import Array


def support_edges(sampler: LatentSampler) -> list[Array]:
    found = (edge for q, steps, _ in sampler.latents for edge in _edges(q, steps[0]))
    return [edge.detach().cpu().numpy() for edge in found]


def beyond_edges(sampler: LatentSampler, z: list[Tensor]) -> Iterator[list[Tensor]]:
    """The samples z, with one latent moved just past one edge of its support."""
    for q, steps, axes in (latent for latent in sampler.latents if has_path(latent.q)):
        rows = axes.by_row(steps[-1], sampler.count).flatten()
        for i in (i for i, one in enumerate(z) if torch.equal(one.flatten(), rows)):
            for edge in _edges(q, steps[0]):
                if edge.shape == steps[-1].shape and edge.isfinite().any():
                    past = edge + (edge - steps[-1]).sign() * 1e-3 * (1 + edge.abs())
                    moved = axes.by_row(torch.where(edge.isfinite(), past, steps[-1]), len(z[i]))
                    yield [*z[:i], moved.view_as(z[i]), *z[i + 1 :]]


def _edges(q: Any, like: Tensor) -> list[Tensor]:
    """A plain transformed q reports its last codomain, so its base's edges are carried through."""
    if isinstance(q, td.Independent):
        return _edges(q.base_dist, like)
    if type(q).support is not td.TransformedDistribution.support:
        with suppress(NotImplementedError):
            return _bounds(q.support, like)
        return []
    edges = _edges(q.base_dist, like)
    for transform in unfolded(q)[1][len(unfolded(q.base_dist)[1]) :]:
        for bound in _bounds(transform.domain, like) if not _ends(transform.codomain) else ():
            # A logit sends 0 to −∞, but PyTorch's gives a finite number.
            edges = [edge.masked_fill(edge == bound, torch.nan) for edge in edges]
        edges = [transform(edge) for edge in edges if edge.isfinite().any()]
        like = transform(like)
        edges += _bounds(transform.codomain, like)
    return edges


def _ends(constraint: Any) -> list[Any]:
    if inner := getattr(constraint, "base_constraint", None):
        return _ends(inner)
    return [
        getattr(constraint, k) for k in ("lower_bound", "upper_bound") if hasattr(constraint, k)
    ]


def _bounds(constraint: Any, like: Tensor) -> list[Tensor]:
    """In `like`'s shape, unless they have another, as those of a mixture's components do."""
    ends = [torch.as_tensor(end, device=like.device).to(like) for end in _ends(constraint)]
    with suppress(RuntimeError):
        ends = [end.expand_as(like) for end in ends]
    return ends


def changes(latent: Latent, count: int) -> Iterator[Change]:
    def rows(values: Tensor) -> Array:
        return latent.axes.by_row(values.detach(), count)[:TRIAL_ROWS].double().cpu().numpy()

    def pulled(x: Tensor, y: Tensor, direction: Array) -> Array:
        each = y.new_tensor(direction).expand(count, -1)
        slope = latent.axes.arranged(each, y.shape[len(latent.axes.lead) :])
        return rows(torch.autograd.grad(y, x, slope, retain_graph=True, materialize_grads=True)[0])

    for transform, step in zip(unfolded(latent.q)[1], latent.steps, strict=False):
        if not step.is_floating_point():
            continue
        y = transform(x := step.detach().clone().requires_grad_())
        if y.requires_grad and x.numel() == y.numel():
            named = transform.inv if type(transform).__name__ == "_InverseTransform" else transform
            claimed = -rows(log_shrink(transform, x, y)).sum(1)
            yield Change(type(named).__name__, claimed, x.numel() // count, partial(pulled, x, y))
