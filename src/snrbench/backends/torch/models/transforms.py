"""The density of a transformed q, from the values that its sample passed through.

PyTorch's own `log_prob` inverts the transforms. A flow may have no inverse, and a tanh that has
rounded to 1 has lost it.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch import distributions as td

from snrbench.core.errors import UserError

_WIDEST_JACOBIAN = 256  # each of a flow's units takes one more pass through it


def unfolded(q: td.Distribution) -> tuple[td.Distribution, list[td.Transform]]:
    """The innermost distribution, and the transforms that make q of it, in their order."""
    kind = type(q)
    for known in (td.Independent, td.TransformedDistribution):
        if kind.rsample is known.rsample and kind.log_prob is known.log_prob:
            base, transforms = unfolded(q.base_dist)  # type: ignore[attr-defined]
            return base, [*transforms, *_parts(getattr(q, "transforms", ()))]
    return q, []


def has_path(q: td.Distribution) -> bool:
    """It goes by q itself: `RelaxedBernoulli` has the flag that its base lacks, and Pyro's users
    turn it off. A straight-through distribution has it, but with a biased gradient.
    """
    return q.has_rsample and not isinstance(unfolded(q)[0], td.OneHotCategorical)


def _parts(transforms: Sequence[td.Transform]) -> Iterator[td.Transform]:
    for one in transforms:
        if isinstance(one, td.ComposeTransform):
            yield from _parts(one.parts)
        elif isinstance(one, td.IndependentTransform):
            yield from _parts([one.base_transform])
        else:
            yield one


def log_density(q: td.Distribution, steps: Sequence[Tensor]) -> Tensor:
    """log q of `steps[-1]`. `steps` has the innermost sample, and each transform's result."""
    base, transforms = unfolded(q)
    if transforms and not has_path(q):
        return held_log_density(q, steps)
    terms = [*map(log_shrink, transforms, steps, steps[1:])]
    return _summed(q, steps[-1], [base.log_prob(steps[0]), *terms])


def held_log_density(q: td.Distribution, steps: Sequence[Tensor]) -> Tensor:
    """The same value, with the gradient that it has when z is held fixed."""
    (base, transforms), y, terms = unfolded(q), steps[-1].detach(), []
    for transform, before in zip(transforms[::-1], steps[-2::-1], strict=True):
        x = _inverse(transform, y, before.detach())
        terms.append(log_shrink(transform, x, y))
        y = x
    return _summed(q, steps[-1], [base.log_prob(y), *terms])


def log_shrink(transform: td.Transform, x: Tensor, y: Tensor) -> Tensor:
    shape = x.shape[: x.dim() - transform.domain.event_dim]
    return x.new_zeros(shape) - transform.log_abs_det_jacobian(x, y)


def _summed(q: td.Distribution, z: Tensor, terms: list[Tensor]) -> Tensor:
    """The terms' sum, in the shape of `q.log_prob(z)`."""
    axes = z.dim() - len(q.event_shape)
    first, *rest = (t.flatten(axes).sum(-1) if t.dim() > axes else t for t in terms)
    return sum(rest, first)


def _inverse(transform: td.Transform, y: Tensor, x: Tensor) -> Tensor:
    """The inverse at y, whose value is known to be x.

    Only its first derivatives are needed, and x + J⁻¹(y − T(x)) has those, where J = ∂T/∂x.
    """
    event = x.shape[x.dim() - transform.domain.event_dim :]
    if event:
        with suppress(NotImplementedError, KeyError):  # Pyro's flows raise the second
            return transform.inv(y)
    if (units := math.prod(event)) > _WIDEST_JACOBIAN or x.shape != y.shape:
        raise UserError(f"{type(transform).__name__} has no inverse, and is too wide to solve for")

    def column(direction: Tensor) -> Tensor:
        slope: Tensor = torch.func.jvp(transform, (x.clone(),), (direction + 0 * x,))[1]
        return slope.detach()

    directions = torch.eye(units, dtype=x.dtype, device=x.device).view(units, *event)
    jacobian = torch.stack([*map(column, directions)], -1)
    gap = y - transform(x)
    gap = gap - gap.detach()
    if not event:  # a slope that has rounded to zero is that of a saturated tanh or sigmoid
        return x + gap / torch.where(jacobian == 0, 1, jacobian)[..., 0]
    solved = torch.linalg.solve_ex(jacobian.reshape(-1, units, units), gap.reshape(-1, units, 1))
    return x + solved.result.reshape(x.shape)
