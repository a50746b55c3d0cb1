"""One pass of a model, whose terms the audit weights as each of its hypotheses says."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Independent, Normal

from snrbench.backends.auditing import Amended, Relaxed, Rescaled
from snrbench.backends.torch.estimators.weights import coefficients, own_bounds
from snrbench.backends.torch.models.adapter import Asked
from snrbench.backends.torch.models.state import Tensors
from snrbench.backends.torch.models.their_loss import kept_entries
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array


class TorchParts:
    """Made while the adapter is `holding` the `own` parameters."""

    def __init__(
        self,
        adapter: Any,
        own: Tensors,
        x: Tensor,
        eps: Tensor,
        kept: dict[str, Array],
        change: Rescaled | Relaxed | None,
    ):
        if isinstance(change, Rescaled):
            normal = adapter.q(x)
            normal = normal.base_dist if isinstance(normal, Independent) else normal
            scale = change.scale(normal.scale, torch.log)
            if change.everywhere:
                other = Amended(adapter.model, q=lambda *_: Normal(normal.loc, scale))
                adapter = replace(adapter, model=other)
            else:
                eps = eps * (scale / normal.scale).reshape(-1, 1, eps.shape[-1])
        asked = Asked(eps.detach(), bool(kept) and not adapter.traits.no_score, apart=True)
        if isinstance(change, Relaxed):
            asked = asked._replace(drawing=partial(_gumbel_softmax, change))
        q = adapter.infer(x, eps, asked)
        self._z = [z.view_as(z) for z in q.z]  # only log p reads these
        _, likelihood, prior = adapter.joint(x, self._z, q.single, asked)
        kl = adapter.unit_kl(x, eps[:, :1].detach(), None if q.z[1:] else q).sum(1)
        self._terms = [one.view(-1, len(x)).T for one in (likelihood, prior, q.log_q, kl, q.score)]
        self._own, self._kept = [own[name] for name in kept], kept
        self.likelihood, self.prior, self.log_q, self.kl, _ = (
            one.detach().double().cpu().numpy() for one in self._terms
        )
        self._z = [z for z in self._z if z.requires_grad]

    def coefficients(self, estimator: Estimator, log_w: Array) -> tuple[Array, Array]:
        values = torch.tensor(log_w, device="cpu")
        a, p, s = coefficients([estimator], values[None], values.dtype)[0][:, 0, 0].numpy()
        return np.stack([a, p, p + s]), own_bounds(estimator, values).mean(-1).numpy()

    def gradient(self, coefficients: Array, kl_weight: float, closed: bool) -> Array:
        likelihood, prior, log_q, kl, score = self._terms
        a, p, on_score = torch.as_tensor(coefficients).to(likelihood)
        log_p = likelihood if closed else likelihood + kl_weight * prior
        rest = [(log_q, -kl_weight * p), (score, on_score)]
        terms = [(log_p, a), *([(kl, -kl_weight * a.sum(1, True))] if closed else rest)]
        if self._z and not torch.equal(a, p):  # log p has the weight a for θ, but p at z
            terms += zip(self._z, _pulled([(log_p, p - a)], self._z), strict=True)
        return kept_entries(_pulled(terms, self._own), self._kept)


def _gumbel_softmax(given: Relaxed, a: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    z = ((a + a.new_tensor(given.gumbels).view(*noise.shape, -1)) / given.tau).softmax(-1)
    z = z + given.straight * ((z == z.amax(-1, True)).to(z) - z.detach())
    return z, (a.exp() * a).sum(-1), torch.zeros_like(noise)


def _pulled(terms: list[tuple[Tensor, Tensor]], inputs: list[Tensor]) -> tuple[Tensor, ...]:
    if not (live := [(one, slope) for one, slope in terms if one.requires_grad and slope.any()]):
        return tuple(map(torch.zeros_like, inputs))
    outputs, slopes = zip(*live, strict=True)
    return torch.autograd.grad(outputs, inputs, slopes, retain_graph=True, materialize_grads=True)
