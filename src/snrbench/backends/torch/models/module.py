"""The adapter of an `nn.Module` that has `q`, and either `log_joint` or `p_z` and `p_x`.

The model sees flat batches, as an ordinary module expects: a row for each sample of each point.
Where that would change its batch statistics or its dropout, it sees one sample at a time.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.distributions import Distribution

from snrbench.backends.own_model import built_in, stored_name
from snrbench.backends.torch.models.adapter import Adapter, Asked, Inferred
from snrbench.backends.torch.models.built_in import MODELS
from snrbench.backends.torch.models.callers import rows_of, state_of, unpacked
from snrbench.backends.torch.models.copies import Copies
from snrbench.backends.torch.models.latents import Axes, LatentSampler, centre, unit_kl
from snrbench.backends.torch.models.state import Slot, Tensors, slots_of, substituted
from snrbench.backends.torch.seeds import random_state, seeded, set_random_state
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.core.models import Model
from snrbench.plugins.calls import (
    check_log_density,
    check_rows,
    has_log_joint,
    is_function,
    priors_of,
    users_code,
)


@dataclass(eq=False, kw_only=True)
class ModuleAdapter(Adapter):
    model: Any
    layout: Layout
    # A caller's own batch, which keeps its dtypes and its graph. x then holds numbers of its rows.
    batch: Any = None
    all_rows: Tensor | None = None  # the x that stands for that whole batch
    members: tuple[str, ...] = ()  # those of p_z and p_x to use, even if there is a log_joint

    def q(self, x: Tensor) -> Any:
        """A distribution, or a tuple of them. A later one may be a function of the latents."""
        return self._call("q", self._batch_of(x))

    def _batch_of(self, x: Tensor) -> Any:
        if self.all_rows is None:
            return unpacked(self.layout, x)
        return self.batch if x is self.all_rows else rows_of(self.batch, x[:, 0])

    def _call(self, method: str, batch: Any, *z: Any) -> Any:
        with users_code(method, self.layout):
            return getattr(self.model, method)(*([batch] if self.layout.fields else []), *z)

    def _infer(self, x: Tensor, eps: Tensor, asked: Asked) -> Inferred:
        with seeded(asked.first, "q") if self.traits.random_q else nullcontext():
            found = self.q(x)
        if isinstance(found, tuple | list) and any(map(is_function, found)) and len(eps) > 1:
            # A layer that depends on a sample needs a row of x for each.
            if self.traits.random_q or self.traits.batch_q:
                return self._by_sample(eps, lambda one: self._draw(found, one, asked))
            found, eps = self.q(x.repeat(len(eps), 1)), eps.flatten(0, 1)[None]
        return self._draw(found, eps, asked)

    def _draw(self, found: Any, eps: Tensor, asked: Asked) -> Inferred:
        single = not isinstance(found, tuple | list)
        sampler, latents, means = LatentSampler(eps, asked.given, asked.drawing), list[Tensor](), []
        log_q = score = eps.new_zeros(())
        for layer in [found] if single else found:
            q, held = self._distributions(layer, latents, eps, asked.score)
            if not isinstance(q, Distribution):
                raise UserError(
                    f"q must return a torch.distributions object, or a tuple of them, not a "
                    f"{type(q).__name__}. For a mean and a scale, return Normal(mean, scale)"
                )
            has_rows = bool(self.layout.fields) or is_function(layer)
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
        if not is_function(layer):
            return [layer, layer if score else None]
        before = random_state(eps) if self.traits.random_q else None
        q = layer(*latents)
        if score and before is not None:  # both must have one dropout mask
            set_random_state(eps, before)
        return [q, layer(*(z.detach() for z in latents)) if score else None]

    def _log_p(
        self, x: Tensor, z: Sequence[Tensor], single: bool, asked: Asked
    ) -> Sequence[Tensor]:
        apart = asked.apart or asked.kl_weight != 1 or bool(self.members)
        terms_at = partial(self._terms, single, apart)
        if not self.traits.batch_p:
            return terms_at(x.repeat(len(z[0]) // len(x), 1), *z)
        samples = (latent.unflatten(0, (-1, len(x))) for latent in z)
        return [term.flatten() for term in self._each_sample("p", partial(terms_at, x), *samples)]

    def _terms(self, single: bool, apart: bool, x: Tensor, *z: Tensor) -> list[Tensor]:
        """x has a row for each of z's. With `apart`, the prior is taken out of a log_joint."""
        method = "log_joint" if has_log_joint(self.model) and "p_x" not in self.members else "p_x"
        found = self._call(method, batch := self._batch_of(x), z[0] if single else z)
        self.bare = not (method == "p_x" and isinstance(found, Distribution))
        if not self.bare:
            with users_code(method, self.layout):
                found = found.log_prob(batch).reshape(len(x), -1).sum(1)
        check_log_density(method, found.shape if isinstance(found, Tensor) else None, len(x))
        if method == "log_joint" and not apart:
            return [found]
        with users_code("p_z", self.layout):
            pairs = zip(priors_of(self._call("p_z", batch), z), z, strict=True)
            first, *rest = (p.log_prob(value).reshape(len(x), -1).sum(1) for p, value in pairs)
        prior = sum(rest, first)
        return [found if method == "p_x" else found - prior.nan_to_num(neginf=0), prior]

    def unit_kl(self, x: Tensor, eps: Tensor, q: Inferred | None = None) -> Tensor:
        q = q or self.infer(x, eps, Asked(eps, score=False))
        priors = priors_of(self._call("p_z", self._batch_of(x)), q.z)
        firsts = (one._replace(steps=[z[:1] for z in one.steps]) for one in q.sampler.latents)
        pairs = zip(firsts, priors, strict=True)
        return torch.cat([unit_kl(one, prior, len(x), len(q.z) == 1) for one, prior in pairs], 1)

    def pictures(self, x: Tensor, eps: Tensor) -> Tensor:
        """As in `Scorer`."""
        batch, q = self._batch_of(x), self.infer(x, eps[0], Asked(eps[0], score=False))
        p_z, z = self._call("p_z", batch), list(q.z)
        # The latents' order is not known. On the same noise, each sweep settles one more of them.
        for _ in z:
            sampler = LatentSampler(eps[1].transpose(0, 1))
            for i, like in enumerate(q.z):
                prior = priors_of(p_z, z)[i]
                prior = prior.expand(like.shape[: like.dim() - len(prior.event_shape)])
                z[i] = sampler.steps(prior, Axes((1,)))[-1][0]
        found = (self._call("p_x", batch, one[0] if q.single else tuple(one)) for one in (q.z, z))
        return torch.stack([one.mean.reshape(x.shape) for one in found])

    @cached_property
    def _slots(self) -> dict[str, list[Slot]]:
        assert self.copies
        return slots_of(self.model, self.copies.originals)

    def _reading(self, tensors: Tensors) -> AbstractContextManager[None]:
        return substituted(self._slots, tensors)

    def buffers(self) -> Tensors:
        # They are read from the model, which may have assigned new tensors to them.
        held, named = super().buffers(), self.model.named_buffers(remove_duplicate=False)
        return {stored_name(k): value for k, value in named if stored_name(k) in held}

    def released(self) -> Self:
        return replace(super().released(), model=None)


def adapter_of(model: Model) -> Adapter:
    adapter: Adapter = model.adapter or _built_in(model)
    return adapter


@cache
def _built_in(model: Model) -> ModuleAdapter:
    """Each pass is given all of its parameters, so the module's own values are never read."""
    with torch.random.fork_rng([]):
        module = built_in(MODELS, model)
    layout, copies = Layout.flat(model.features), Copies(state_of(module))
    return ModuleAdapter(model=module, layout=layout, modules={}, copies=copies)
