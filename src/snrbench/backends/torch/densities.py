"""Sampling and scoring a model that is given as `q(x)` and `log_joint(x, z)`.

The model sees flat batches, as an ordinary module expects: a row for each sample of each point.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor
from torch.distributions import Distribution

from snrbench.backends.torch.latents import LatentSampler, centre
from snrbench.core.errors import UserError
from snrbench.plugins.calls import check_log_density, check_rows


class Densities(Protocol):
    def q(self, x: Tensor) -> Any:
        """A distribution, or a tuple of them. A later one may be a function of the latents."""

    def log_joint(self, x: Tensor, z: Any) -> Tensor: ...


class Inferred(NamedTuple):
    """s samples of n points, as s·n rows in which the points vary fastest."""

    log_q: Tensor  # reaches φ directly and through z
    score: Tensor  # the same values, with z held fixed
    z: list[Tensor]
    single: bool  # whether q is one distribution, not a tuple
    sampler: LatentSampler
    centres: list[Tensor]  # q's mean in each layer, if that was asked for


def infer(model: Densities, x: Tensor, eps: Tensor, centres: bool = False) -> Inferred:
    """Sample q for x [n, features], from the noise eps [n, s, L]."""
    eps, found = eps.transpose(0, 1), model.q(x)
    single = not isinstance(found, tuple | list)
    if not single and any(map(callable, found)):
        # A layer that depends on a sample needs a row of x for each.
        x, eps = x.repeat(len(eps), 1), eps.flatten(0, 1)[None]
        found = model.q(x)
    sampler, latents, means = LatentSampler(eps), list[Tensor](), []
    log_q = score = x.new_zeros(())
    for layer in [found] if single else found:
        q = layer(*latents) if callable(layer) else layer
        if not isinstance(q, Distribution):
            raise UserError(
                f"q must return a torch.distributions object, or a tuple of them, not a "
                f"{type(q).__name__}. For a mean and a scale, return Normal(mean, scale)"
            )
        check_rows(q.batch_shape, q.event_shape, len(x))
        held = layer(*(z.detach() for z in latents)) if callable(layer) else q
        z = sampler.sample(q)
        moving, fixed = (
            values.reshape(len(eps) * len(x), -1).sum(1) for values in sampler.log_probs(q, held, z)
        )
        log_q, score = log_q + moving, score + fixed
        latents.append(z.flatten(0, 1))
        means += [centre(q, z).flatten(0, 1).to(x.dtype)] if centres else []
    return Inferred(log_q, score, latents, single, sampler, means)


def log_joint(model: Densities, x: Tensor, z: Sequence[Tensor], single: bool) -> Tensor:
    """log p(x, z) for each row of x and of the latents."""
    log_p = model.log_joint(x, z[0] if single else tuple(z))
    check_log_density(log_p.shape if isinstance(log_p, Tensor) else None, len(x))
    return log_p
