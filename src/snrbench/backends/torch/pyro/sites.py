"""Handlers that give a Pyro program its noise, and sum its sites' densities for each row."""

import math
from collections.abc import Callable, Hashable, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from pyro.distributions import Delta, MaskedDistribution, Unit
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from snrbench.backends.checks.mistakes import MASK
from snrbench.backends.torch.device import is_on_host
from snrbench.backends.torch.models.latents import Axes, Latent, LatentSampler, centre
from snrbench.backends.torch.models.transforms import held_log_density, log_density
from snrbench.backends.torch.pyro.survey import (
    Rows,
    has_density,
    outline,
    own_scale,
    refusal,
    subsampling,
)
from snrbench.backends.torch.seeds import seed_from, seeded
from snrbench.core.errors import UserError

_SCALED = "under poutine.scale, the guide's term is no density"
_CHANGES = "the sites change from one run to the next"


class Outdated(UserError):
    """A plate or a guide's site is not as the survey found it."""


class Frame(NamedTuple):
    """One run of a program, on s samples of n rows."""

    s: int
    n: int
    depth: int  # the most batch axes that a site has, before the plate of samples
    rows: Rows | None
    picked: Tensor | None  # what a subsampled plate of rows yields. By default, the first n
    first: Tensor  # noise, which seeds the subsample of any other plate
    parameters: frozenset[str] | None  # those that the survey found, unless any will do
    outlines: frozenset[Hashable] | None  # in a caller's loop, those that the survey found

    def confirm(self, site: Any) -> None:
        if self.outlines is not None and outline(site) not in self.outlines:
            raise Outdated(*refusal(site["name"], _CHANGES).args)

    def axes(self, batch_axes: int) -> Axes:
        row = self.depth + 1 + self.rows.dim if self.rows else 1
        return Axes((1,) * (self.depth + 1 - batch_axes), row)

    def summed(self, site: Any, log_prob: Tensor) -> Tensor:
        """As [s·n], with the site's mask, and its scale less what subsampling the rows adds."""
        if site["mask"] is not None:
            log_prob = torch.where(torch.as_tensor(site["mask"]), log_prob, 0)
        log_prob = log_prob * (site["scale"] / subsampling(site) if self.rows else site["scale"])
        axes = self.axes(log_prob.dim())
        shaped = log_prob.reshape([*axes.lead, *log_prob.shape])
        fits = shaped.dim() == self.depth + 1 and len(shaped) == self.s
        if not fits or (self.rows and shaped.shape[axes.row] != self.n):
            raise refusal(site["name"], f"its batch shape {list(log_prob.shape)} fits no plate")
        return axes.by_row(shaped, self.s * self.n).sum(1).to(self.first.dtype)

    def indices(self, plate: str, size: int, chosen: int | None) -> Tensor:
        if self.picked is not None and self.rows and plate in self.rows.names:
            return self.picked  # often the guide alone gives a subsample_size
        if chosen is None or chosen >= size:
            return torch.arange(size, device=self.first.device)
        if self.rows:
            return self.indices(plate, chosen, None)
        device = self.first.device
        generator = torch.Generator(device).manual_seed(seed_from(self.first, plate))
        return torch.randperm(size, generator=generator, device=device)[:chosen]


class Sites(Messenger):
    def begin(self, frame: Frame) -> None:
        self.frame, self.total = frame, frame.first.new_zeros(())

    def _pyro_sample(self, site: Any) -> None:
        if has_density(site):
            self.visit(site)
        elif site_is_subsample(site):
            name, plate, rows = site["name"], site["fn"], self.frame.rows
            if (rows and name in rows.names) or (plate.subsample_size or plate.size) < plate.size:
                self.frame.confirm(site)
            if site["value"] is None:
                site["value"] = self.frame.indices(name, plate.size, plate.subsample_size)

    def _pyro_post_param(self, site: Any) -> None:
        if self.frame.parameters is not None and site["name"] not in self.frame.parameters:
            raise refusal(site["name"], "this parameter is used in some runs only")

    def visit(self, site: Any) -> None:
        raise NotImplementedError


class GuideSites(Sites):
    """Samples each site. With `held`, it replays the `steps` of an earlier run, held fixed."""

    def __init__(
        self,
        sampler: LatentSampler,
        shared_seed: bool = False,
        held: Mapping[str, list[Tensor]] | None = None,
    ):
        """With `shared_seed`, other samples run under this one's seed, for its dropout."""
        super().__init__()
        self.sampler, self.shared_seed, self.held = sampler, shared_seed, held
        self.steps: dict[str, list[Tensor]] = {}
        self.sites: dict[str, Any] = {}
        self.score: Any = 0  # of the sites that a `Drawing` drew

    def visit(self, site: Any) -> None:
        self.frame.confirm(site)
        if site["is_observed"]:
            return
        name, q = site["name"], site["fn"]
        axes = self.frame.axes(len(q.batch_shape))
        if isinstance(q, Delta):  # a function of earlier sites, as an autoguide makes
            steps, log_q = [q.v.expand([*axes.lead, *q.shape()])], q.log_density
        elif self.held is not None:
            steps = [step.detach() for step in self.held[name]]
            log_q = held_log_density(q, steps)
        else:
            with seeded(self.sampler.eps, name) if self.shared_seed else nullcontext():
                steps = self.sampler.steps(q, axes)
            log_q, *score = self.sampler.of_drawing or [log_density(q, steps)]
            self.score = sum((self.frame.summed(site, one) for one in score), self.score)
        self.steps[name], self.sites[name] = steps, dict(site)  # before outer handlers change it
        self.total = self.total + self.frame.summed(site, log_q)
        site["value"], site["done"] = steps[-1].reshape(q.shape()), True

    def kl_weight(self) -> float:
        """The scale that all the sites share."""
        scales = {name: own_scale(site) for name, site in self.sites.items()}
        first = next(iter(scales.values()))
        for name in (name for name, scale in scales.items() if not math.isclose(scale, first)):
            raise refusal(name, f"{_SCALED}, unless every latent site has one and the same scale")
        return first

    def held_total(self) -> Tensor:
        """log q at a fixed z, for a guide of one site."""
        ((name, site),) = self.sites.items()
        return self.frame.summed(site, held_log_density(site["fn"], self.steps[name]))

    def latent(self, name: str) -> Latent:
        if name not in self.sites:
            raise refusal(name, _CHANGES)
        q = self.sites[name]["fn"]
        return Latent(q, self.steps[name], self.frame.axes(len(q.batch_shape)))

    def by_row(self, name: str, form: Callable[..., Tensor] | None = None) -> Tensor:
        """The site's samples as [s·n, units]."""
        q, (*_, z), axes = self.latent(name)
        return axes.by_row(form(q, z, axes) if form else z, self.frame.s * self.frame.n)

    def centres(self, name: str) -> Tensor:
        return self.by_row(name, centre).to(self.total.dtype)


class ModelSites(Sites):
    """Gives each latent site its value from `z`, by name."""

    def __init__(self, z: Mapping[str, Tensor], kl_weight: float):
        """The guide's sites have the scale `kl_weight`, and so the latent ones here must."""
        super().__init__()
        self.unused, self.kl_weight = dict(z), kl_weight
        self._observed, self._latent = list[Tensor](), list[Tensor]()  # each site's log density
        self.priors: dict[str, Any] = {}
        self.bare = False  # as in `Traits`

    def visit(self, site: Any) -> None:
        name, p = site["name"], site["fn"]
        if self.kl_weight != 1:
            self._check_scale(site)
        if not site["is_observed"]:
            if name not in self.unused:
                raise refusal(name, _CHANGES)
            z, shape = self.unused.pop(name), p.batch_shape + p.event_shape
            if z.numel() != shape.numel():
                raise refusal(name, "it has one shape in the model, and another in the guide")
            site["value"] = self.frame.axes(len(p.batch_shape)).arranged(z, shape).reshape(shape)
            site["done"], self.priors[name] = True, p
        self.bare |= isinstance(p, Unit)  # as `pyro.factor` makes
        if site["mask"] is not False:
            log_p = p.log_prob(site["value"], *site["args"], **site["kwargs"])
            by_row = self.frame.summed(site, log_p)
            (self._observed if site["is_observed"] else self._latent).append(by_row)
            if self.frame.outlines and _hides_nan(site, log_p, by_row):
                raise UserError(
                    f"the gradient at the Pyro site {name!r} is NaN. {MASK}: masking afterwards "
                    "is too late"
                )

    def _check_scale(self, site: Any) -> None:
        alike = math.isclose(own_scale(site), self.kl_weight, rel_tol=1e-6)
        if not (alike or site["is_observed"]):
            why = f"{_SCALED}, unless the model's latent sites have that scale too"
            raise refusal(site["name"], why)
        if alike and site["is_observed"]:
            why = "a poutine.scale on every site would go inside the log. Put it around the step"
            raise refusal(site["name"], why)

    def finish(self) -> list[Tensor]:
        """The likelihood and the prior, each as [s·n]."""
        if self.unused:
            raise refusal(min(self.unused), _CHANGES)
        zero = self.frame.first.new_zeros(self.frame.s * self.frame.n)
        return [sum(self._observed, zero), sum(self._latent, zero) / self.kl_weight]


def _hides_nan(site: Any, log_p: Tensor, total: Tensor) -> bool:
    """Whether a mask hides a NaN from the total. It doesn't hide it from the gradient."""
    if not (log_p.requires_grad and is_on_host(log_p)):
        return False
    p = site["fn"]
    while isinstance(p, MaskedDistribution | torch.distributions.Independent):
        masked, p = isinstance(p, MaskedDistribution), p.base_dist
        log_p = p.log_prob(site["value"]) if masked else log_p
    return bool(log_p.isnan().any() and not total.isnan().any())
