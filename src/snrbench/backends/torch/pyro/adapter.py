"""A Pyro model and guide as `Densities`.

Each runs under a plate of samples if it broadcasts over one, and else on one sample at a time.
"""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyro
import torch
from torch import Tensor

from snrbench.backends.torch.gradients.network import Tensors
from snrbench.backends.torch.models.adapter import Asked, EachSample, Inferred, by_sample
from snrbench.backends.torch.models.inspector import unpacked
from snrbench.backends.torch.models.latents import LatentSampler, seeded
from snrbench.backends.torch.pyro.sites import Frame, GuideSites, ModelSites, Sites
from snrbench.backends.torch.pyro.survey import Arguments, Rows, call
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.core.models import Traits
from snrbench.plugins.pyro import PyroPair


@dataclass(frozen=True)
class Program:
    """How a model and guide are called."""

    pair: PyroPair
    layout: Layout
    latents: tuple[str, ...]
    parameters: frozenset[str] | None
    depth: int
    rows: Rows | None  # None if all the data are one row
    size: int | None = None  # the rows of one call, if that is fixed
    whole: Tensor | None = None  # all the data, if a call takes those. x then numbers the rows
    broadcasts: tuple[str, ...] = ()  # "guide" and "model", if they can run under a plate
    arguments: Arguments | None = None  # if given, every call gets these in place of the data
    outlines: frozenset[Hashable] | None = None  # as in `Frame`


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


class PyroDensities:
    def __init__(self, program: Program, traits: Traits, buffers: Tensors, each_sample: EachSample):
        self.program, self.traits = program, traits
        self._buffers, self.each_sample = buffers, each_sample

    def buffers(self) -> Tensors:
        return self._buffers

    def q(self, x: Tensor) -> Any:
        raise UserError("a Pyro guide is no single distribution. Use draw.log_weights()")

    def _calls(self, x: Tensor) -> Iterator[_Call]:
        rows, size, whole = self.program.rows, self.program.size, self.program.whole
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
        program, s = self.program, len(values)
        sites.begin(
            Frame(
                s,
                values.shape[1],
                program.depth,
                program.rows,
                one.picked,
                first,
                program.parameters,
                program.outlines,
            )
        )
        with sites, pyro.plate("_samples", s, dim=-1 - program.depth) if s > 1 else nullcontext():
            call(program.pair, which, program.arguments or unpacked(program.layout, one.x))

    def infer(self, x: Tensor, eps: Tensor, asked: Asked) -> Inferred:
        eps, parts = eps.transpose(0, 1), []
        for number, one in enumerate(self._calls(x)):
            given = asked.given and [values[one.feeding] for values in asked.given]
            guide = partial(self._guide, one, number, asked._replace(given=given))
            if "guide" in self.program.broadcasts or len(eps) == 1:
                found = guide(one.inputs(eps))
            else:
                found = by_sample(self.each_sample, one.inputs(eps), guide)
            parts.append([one.outputs(values, len(eps)) for values in found.tensors])
        return found.holding(torch.cat(some, 1).flatten(0, 1) for some in zip(*parts, strict=True))

    def _guide(self, one: _Call, number: int, asked: Asked, eps: Tensor) -> Inferred:
        def run(sites: GuideSites) -> GuideSites:
            with seeded(asked.first, f"q{number}") if self.traits.random_q else nullcontext():
                self._run("guide", one, eps, asked.first, sites)
            return sites

        sampler, names = LatentSampler(eps, asked.given), self.program.latents
        found = run(GuideSites(sampler, self.traits.random_q))
        found = run(GuideSites(sampler, held=found.steps)) if asked.held else found
        if not asked.score:
            score = found.total.detach()
        elif len(found.sites) == 1:
            score = found.held_total()
        else:  # a later site may depend on φ through an earlier one's sample
            score = run(GuideSites(sampler, held=found.steps)).total
        z, drawn = [*map(found.by_row, names)], sampler.drawn if asked.drawn else []
        centres = [*map(found.centres, names)] if asked.centres else []
        return Inferred(found.total, score, z, False, sampler, centres, drawn)

    def log_p(self, x: Tensor, z: Sequence[Tensor], single: bool, first: Tensor) -> Tensor:
        def model(one: _Call, *latents: Tensor) -> Tensor:
            sites = ModelSites(dict(zip(self.program.latents, latents, strict=True)))
            self._run("model", one, latents[0], first, sites)
            return sites.finish()

        def alone(one: _Call, *latents: Tensor) -> list[Tensor]:
            return [model(one, *(latent[None] for latent in latents))]

        parts = []
        for one in self._calls(x):
            latents = [one.inputs(latent.unflatten(0, (-1, len(x)))) for latent in z]
            if "model" in self.program.broadcasts:
                log_p = model(one, *latents)
            else:
                log_p = self.each_sample("p", partial(alone, one), *latents)[0].flatten()
            parts.append(one.outputs(log_p, len(latents[0])))
        return torch.cat(parts, 1).flatten()
