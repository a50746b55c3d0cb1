"""The adapter of a Pyro model and guide.

Each runs under a plate of samples if it broadcasts over one, and else on one sample at a time.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import pyro
import torch
from pyro.distributions import Delta
from torch import Tensor

from snrbench.backends.torch.models.adapter import Adapter, Asked, Inferred
from snrbench.backends.torch.models.callers import unpacked
from snrbench.backends.torch.models.latents import LatentSampler, unit_kl, validating
from snrbench.backends.torch.models.state import Tensors, attributes_kept
from snrbench.backends.torch.models.swap import Swapped
from snrbench.backends.torch.pyro.sites import Frame, GuideSites, ModelSites, Sites
from snrbench.backends.torch.pyro.survey import Arguments, Rows, call
from snrbench.backends.torch.seeds import seeded
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.plugins.pyro import PyroPair


class _Call(NamedTuple):
    """One call of the program, on some of the n rows."""

    x: Tensor
    picked: Tensor | None  # the indices that its plate yields
    feeding: Tensor | slice  # which of the n rows each place in the plate gets
    wanted: Tensor | slice  # the places whose results are kept

    def inputs(self, values: Tensor) -> Tensor:
        return values[:, self.feeding]

    def outputs(self, values: Tensor, samples: int) -> Tensor:
        return values.unflatten(0, (samples, -1))[:, self.wanted]


@dataclass(eq=False, kw_only=True)
class PyroAdapter(Adapter):
    pair: PyroPair
    layout: Layout
    latents: tuple[str, ...]
    parameters: frozenset[str] | None  # this and the next three are as in `Frame`
    depth: int
    rows: Rows | None  # None if all the data are one row
    outlines: frozenset[Hashable] | None = None
    subsampled: tuple[str, str] | None  # a site in a subsampled plate other than `rows`, and that
    size: int | None = None  # the rows of one call, if that is fixed
    whole: Tensor | None = None  # all the data, if a call takes those. x then numbers the rows
    broadcasts: tuple[str, ...] = ()  # "guide" and "model", if they can run under a plate
    arguments: Arguments | None = None  # if given, every call gets these in place of the data
    store: Any = None  # the state of Pyro's store in which the copies were made

    @property
    def structure(self) -> Hashable:
        """What the model's check depends on, as it doesn't on the plates' sizes."""
        return self.latents, self.depth, self.rows is None, self.subsampled

    def _reading(self, tensors: Tensors) -> Swapped:
        assert self.copies
        return Swapped((self.copies.originals[name], value) for name, value in tensors.items())

    @contextmanager
    def holding(self, values: Tensors) -> Iterator[None]:
        assert self.copies
        on, own = torch.distributions.Distribution._validate_args, self.copies.originals.values()
        with (
            pyro.get_param_store().scope(copy(self.store)),
            attributes_kept([*self.modules.values(), *own]),
            validating(on),  # Pyro's switch sets PyTorch's too, and doesn't put it back
            pyro.validation_enabled(False),
            validating(on),
        ):
            for value in own:  # a plate would leave our indices in this dict
                vars(value).pop("_pyro_subsample", None)
            with super().holding(values):
                yield

    def released(self) -> Self:
        return replace(super().released(), arguments=None, store=None)

    def q(self, x: Tensor) -> Any:
        raise UserError("a Pyro guide is no single distribution. Use draw.log_weights()")

    def _calls(self, x: Tensor) -> Iterator[_Call]:
        rows, size, whole = self.rows, self.size, self.whole
        places = torch.arange(len(x), device=x.device)
        if rows is None or size is None:
            yield _Call(x if whole is None else whole, None, slice(None), slice(None))
        elif whole is not None and size == rows.full_size:  # every call has all the rows
            wanted = x[:, 0].long()
            yield _Call(whole, None, places.new_zeros(size).scatter(0, wanted, places), wanted)
        else:
            for start in range(0, len(x), size):
                feeding = torch.arange(start, start + size, device=x.device) % len(x)
                data, picked = (
                    (x[feeding], None) if whole is None else (whole, x[feeding, 0].long())
                )
                yield _Call(data, picked, feeding, slice(min(size, len(x) - start)))

    def _run(self, which: str, one: _Call, values: Tensor, first: Tensor, sites: Sites) -> None:
        """`values` is [s, n, ...]."""
        s, n = values.shape[:2]
        sites.begin(
            Frame(s, n, self.depth, self.rows, one.picked, first, self.parameters, self.outlines)
        )
        with sites, pyro.plate("_samples", s, dim=-1 - self.depth) if s > 1 else nullcontext():
            call(self.pair, which, self.arguments or unpacked(self.layout, one.x))

    def _infer(self, x: Tensor, eps: Tensor, asked: Asked) -> Inferred:
        parts = []
        for number, one in enumerate(self._calls(x)):
            given = asked.given and [values[one.feeding] for values in asked.given]
            guide = partial(self._guide, one, number, asked._replace(given=given))
            if "guide" in self.broadcasts or len(eps) == 1:
                found = guide(one.inputs(eps))
            else:
                found = self._by_sample(one.inputs(eps), guide)
            parts.append([one.outputs(values, len(eps)) for values in found.tensors])
        return found.with_tensors(
            torch.cat(some, 1).flatten(0, 1) for some in zip(*parts, strict=True)
        )

    def _guide(self, one: _Call, number: int, asked: Asked, eps: Tensor) -> Inferred:
        def run(sites: GuideSites) -> GuideSites:
            with seeded(asked.first, f"q{number}") if self.traits.random_q else nullcontext():
                self._run("guide", one, eps, asked.first, sites)
            return sites

        sampler, names = LatentSampler(eps, asked.given, asked.drawing), self.latents
        found = run(GuideSites(sampler, self.traits.random_q))
        found = run(GuideSites(sampler, held=found.steps)) if asked.held else found
        if asked.drawing:
            score = found.score + torch.zeros_like(found.total)
        elif not asked.score:
            score = found.total.detach()
        elif len(found.sites) == 1:
            score = found.held_total()
        else:  # a later site may depend on φ through an earlier one's sample
            score = run(GuideSites(sampler, held=found.steps)).total
        z, drawn = [*map(found.by_row, names)], sampler.drawn if asked.drawn else []
        centres = [*map(found.centres, names)] if asked.centres else []
        self.scale = found.kl_weight()  # which is taken out of the densities
        return Inferred(
            found.total / self.scale, score / self.scale, z, False, sampler, centres, drawn
        )

    def unit_kl(self, x: Tensor, eps: Tensor, q: Inferred | None = None) -> Tensor:
        parts, alone = [], len(self.latents) == 1
        for one in self._calls(x):
            noise = one.inputs(eps.transpose(0, 1))
            self._run("guide", one, noise, eps, guide := GuideSites(LatentSampler(noise)))
            if any(isinstance(guide.sites[name]["fn"], Delta) for name in self.latents):
                return x[:, :0]  # an autoguide has its densities at other sites
            z = {name: guide.by_row(name)[None] for name in self.latents}
            self._run("model", one, noise, eps, model := ModelSites(z, guide.kl_weight()))
            gaps = [unit_kl(guide.latent(k), model.priors[k], noise.shape[1], alone) for k in z]
            parts.append(one.outputs(torch.cat(gaps, 1), 1)[0])
        return torch.cat(parts)

    def _log_p(
        self, x: Tensor, z: Sequence[Tensor], single: bool, asked: Asked
    ) -> Sequence[Tensor]:
        def model(one: _Call, *latents: Tensor) -> Sequence[Tensor]:
            sites = ModelSites(dict(zip(self.latents, latents, strict=True)), self.scale)
            self._run("model", one, latents[0], asked.first, sites)
            self.bare = sites.bare
            return sites.finish()

        def alone(one: _Call, *latents: Tensor) -> Sequence[Tensor]:
            return model(one, *(latent[None] for latent in latents))

        parts = []
        for one in self._calls(x):
            latents = [one.inputs(latent.unflatten(0, (-1, len(x)))) for latent in z]
            if "model" in self.broadcasts:
                terms = model(one, *latents)
            else:
                terms = self._each_sample("p", partial(alone, one), *latents)
            parts.append([one.outputs(term.flatten(), len(latents[0])) for term in terms])
        return [torch.cat(some, 1).flatten() for some in zip(*parts, strict=True)]
