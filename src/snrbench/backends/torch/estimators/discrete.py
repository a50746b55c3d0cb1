"""The estimators that draw discrete latents in a way of their own. Each is an objective.

Each is given `run` and the noise [n, S, L], and gives a value for each point. `run` takes noise and
a `Drawing`, and gives the ELBO's term and the score for each sample [n, S].
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.special import ndtr

from snrbench.backends.discrete import all_states
from snrbench.backends.torch.models.adapter import Adapter, Asked
from snrbench.backends.torch.models.latents import Drawing, linear_one_hots
from snrbench.backends.torch.seeds import uniforms_from
from snrbench.core.estimators import Estimator
from snrbench.core.models import Model


class Run(NamedTuple):
    model: Model
    adapter: Adapter
    x: Tensor
    kl_weight: float

    def __call__(self, eps: Tensor, drawing: Drawing, closed: bool = False) -> tuple[Tensor, ...]:
        """With `closed`, the KL of a lone latent is in closed form, if the prior is known."""
        adapter, x, traits = self.adapter, self.x, self.model.traits
        closed &= len(self.model.kinds) == 1 and not traits.no_prior
        asked = Asked(eps[:1, :1], False, kl_weight=self.kl_weight, drawing=drawing, apart=closed)
        with linear_one_hots():
            q, p = adapter.weigh(x, eps, asked)
            terms = p.log_p.double() - q.log_q
            if closed and p.likelihood is not None:
                kl = adapter.kl_weight(asked) * adapter.unit_kl(x, eps[:, :1], q).sum(1)
                terms = p.likelihood.double().view(-1, len(x)) - kl
        return tuple(one.view(-1, len(x)).T for one in (terms, q.score.double()))


OBJECTIVES: dict[str, Callable[..., Tensor]] = {}
Soft: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]


def entry(objective: Any) -> Any:
    OBJECTIVES[objective.__name__] = objective
    return objective


def objective(
    model: Model, adapter: Adapter, estimator: Estimator, x: Tensor, eps: Tensor
) -> Tensor:
    run = Run(model, adapter, x, estimator.kl_weight)
    return OBJECTIVES[estimator.name](run, eps, **estimator.options)


def _one_hot(index: Tensor, like: Tensor) -> Tensor:
    return (index[..., None] == torch.arange(like.shape[-1], device=like.device)).to(like.dtype)


def _relaxed(run: Run, eps: Tensor, soft: Soft, straight: bool = True) -> Tensor:
    """z has the gradient of `soft`, and if it is `straight` the value of the usual sample."""

    def drawing(log_chances: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        chances = log_chances.exp()
        edges = chances.detach().double().cumsum(-1)
        hard = _one_hot(
            (ndtr(noise.double())[..., None] * edges[..., -1:] > edges).sum(-1), chances
        )
        z, minus_entropy = soft(log_chances, hard, noise), (chances * log_chances).sum(-1)
        return hard + (z - z.detach()) if straight else z, minus_entropy, torch.zeros_like(noise)

    return run(eps, drawing, closed=True)[0].mean(1)


def _gumbel_softmax(tau: float) -> Soft:
    """Its largest class is the usual sample's.

    Gumbel-max is a race of exponential waits, with the chances as rates. The winner's wait has the
    rate 1, and each other class then waits on at its own rate.
    """

    def soft(log_chances: Tensor, hard: Tensor, noise: Tensor) -> Tensor:
        waits = uniforms_from(noise, hard.shape[-1]).log().neg().log()
        first, held = (hard * waits).sum(-1, keepdim=True), log_chances.detach()
        log_waits = torch.where(hard > 0, first, torch.logaddexp(first, waits - held))
        return ((log_chances - held - log_waits) / tau).softmax(-1).to(hard.dtype)

    return soft


@entry
def st(run: Run, eps: Tensor) -> Tensor:
    return _relaxed(run, eps, lambda log_chances, *_: log_chances.exp())


@entry
def gumbel(run: Run, eps: Tensor, tau: float) -> Tensor:
    return _relaxed(run, eps, _gumbel_softmax(tau), straight=False)


@entry
def gumbel_st(run: Run, eps: Tensor, tau: float) -> Tensor:
    return _relaxed(run, eps, _gumbel_softmax(tau))


@entry
def reinmax(run: Run, eps: Tensor, tau: float) -> Tensor:
    def soft(a: Tensor, hard: Tensor, _: Tensor) -> Tensor:
        """Its Jacobian is 2·J(s) − J(π)/2, with J(s) = diag(s) − ssᵀ."""
        s, moved = (hard + (a.detach() / tau).softmax(-1)) / 2, a - a.detach()
        return 2 * s * (moved - (s * moved).sum(-1, keepdim=True)) - a.exp() / 2

    return _relaxed(run, eps, soft)


def _opposed(run: Run, uniforms: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """For `uniforms` that oppose one another in groups of n: the terms, and the scores.

    A unit takes its rarer value, which has the chance r, where its uniform number is under r.
    """

    def drawing(log_chances: Tensor, u: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        chance = log_chances.detach()[..., 0].exp()
        r = log_chances.detach().amin(-1).double().exp()
        on = ((u < r) == (chance < 0.5)).to(chance.dtype)
        # r − c is the chance that one sample has the rarer value and another has not.
        lone = torch.where(
            2 * r ** (1 / (n - 1)) > 1, r - (2 * r ** (1 / (n - 1)) - 1) ** (n - 1), r
        )
        gain = (r * (1 - r) / lone).nan_to_num(1).to(chance.dtype)
        z, logits = torch.stack([on, 1 - on], -1), log_chances[..., 0] - log_chances[..., 1]
        return (
            z,
            (z * log_chances.detach()).sum(-1),
            (on - chance) * gain * (logits - logits.detach()),
        )

    terms, scores = run(uniforms, drawing)
    return terms, scores


@entry
def disarm(run: Run, eps: Tensor) -> Tensor:
    """With an odd number of samples, the last one is in no pair and serves θ alone."""
    pairs = eps.shape[1] // 2
    noise = torch.cat([eps[:, :pairs], -eps[:, :pairs], eps[:, 2 * pairs :]], 1)
    terms, scores = _opposed(run, ndtr(noise), 2)
    gap, apart = (one[:, :pairs] - one[:, pairs : 2 * pairs] for one in (terms.detach(), scores))
    return terms.mean(1) + (gap * apart).mean(1) / 2


@entry
def arms(run: Run, eps: Tensor) -> Tensor:
    waits, n = -ndtr(eps.double()).log(), eps.shape[1]
    terms, scores = _opposed(run, ((1 - waits / waits.sum(1, True)) ** (n - 1)).to(eps.dtype), n)
    return terms.mean(1) + ((terms - terms.mean(1, True)).detach() * scores).sum(1) / (n - 1)


@entry
def exact(run: Run, eps: Tensor) -> Tensor:
    """A choice reads its class where its noise would be. Any smooth latents keep their samples."""

    def drawing(log_chances: Tensor, index: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z = _one_hot(index, log_chances)
        return z, (log_q := (z * log_chances).sum(-1)), log_q

    states = all_states(run.model.kinds)
    table, eps = eps.new_tensor(states), eps if (states < 0).any() else eps[:, :1]
    terms, log_q = run(torch.where(table < 0, eps[:, :, None], table).flatten(1, 2), drawing)
    chances = log_q.exp()
    return (chances * terms.masked_fill(chances == 0, 0)).sum(1) / eps.shape[1]
