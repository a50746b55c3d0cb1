"""One run of a Pyro model and guide, to find their sites, parameters and modules."""

import inspect
import math
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyro
import torch
from pyro import poutine
from pyro.distributions import Delta
from pyro.poutine.guide import GuideMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from snrbench.backends.own_model import stored_name
from snrbench.backends.torch.models.latents import validating
from snrbench.backends.torch.models.state import Tensors, values_kept
from snrbench.core.errors import UserError
from snrbench.plugins.calls import users_code
from snrbench.plugins.pyro import PyroPair


class Arguments(NamedTuple):
    """A batch that is passed on just as `SVI.step` got it."""

    args: tuple[Any, ...]
    keywords: Mapping[str, Any]


def arguments_of(pair: PyroPair, batch: Any) -> Arguments:
    args, keywords = ((), batch) if isinstance(batch, Mapping) else (batch, {})
    args = args if isinstance(args, tuple) else () if args is None else (args,)
    try:
        inspect.signature(getattr(pair.model, "forward", pair.model)).bind(*args, **keywords)
    except TypeError:  # it takes the batch as one argument
        args, keywords = (args, keywords) if batch is None else ((batch,), {})
    return Arguments(args, keywords)


def call(pair: PyroPair, which: str, batch: Any) -> None:
    """Call the "model" or the "guide" with `x`, `*x`, `**x` or nothing."""
    args, keywords = batch if isinstance(batch, Arguments) else arguments_of(pair, batch)
    with users_code(f"the {which}"):
        getattr(pair, which)(*args, **keywords)


def live_state(pair: PyroPair, batch: Any) -> Tensors:
    """Without a batch, it is what earlier runs have left in Pyro's store."""
    if batch is None and (stored := dict(pyro.get_param_store().named_parameters())):
        return {stored_name(name): value for name, value in stored.items()}
    (survey := Survey()).run(pair, batch)
    return survey.tensors


def has_density(site: Any) -> bool:
    """False for a plate's indices, and for `pyro.deterministic`."""
    return not site_is_subsample(site) and not site["infer"].get("_deterministic")


def subsampling(site: Any) -> float:
    """The part of a site's scale that its plates put there."""
    return math.prod((one.full_size or one.size) / one.size for one in site["cond_indep_stack"])


def own_scale(site: Any) -> float:
    """What `poutine.scale` makes of it. NaN if that differs between its entries."""
    scale = site["scale"] / subsampling(site)
    low, high = map(float, scale.aminmax() if isinstance(scale, Tensor) else (scale, scale))
    return 1 if max(1 - low, high - 1) <= 1e-6 else low if low == high else math.nan


def outline(site: Any) -> Hashable:
    """What a survey relies on, of a plate or of a guide's site."""
    if site_is_subsample(site):
        return site["name"], site["fn"].size, site["fn"].subsample_size
    return site["name"], site["is_observed"], site["infer"].get("enumerate")


def refusal(site: str, why: str) -> UserError:
    return UserError(f"the Pyro site {site!r} can't be measured: {why}")


class Rows(NamedTuple):
    """A plate that holds every site, and so gives the rows."""

    names: frozenset[str]  # in the model and in the guide
    dim: int
    size: int  # in one run
    full_size: int


@dataclass
class Survey:
    guide: dict[str, Any] = field(default_factory=dict)  # the sites that have a density
    model: dict[str, Any] = field(default_factory=dict)
    # For each parameter: the store's unconstrained value, and the tensor that registered it.
    registered: dict[str, tuple[Tensor, Any]] = field(default_factory=dict)
    modules: dict[str, nn.Module] = field(default_factory=dict)
    subsample_sizes: list[int] = field(default_factory=list)
    outlines: frozenset[Hashable] = frozenset()

    @property
    def sites(self) -> list[Any]:
        return [*self.guide.values(), *self.model.values()]

    @property
    def tensors(self) -> Tensors:
        """The parameters, and then the modules' buffers and other tensors, each once."""
        others = {
            f"{path}.{name}": value
            for path, module in self.modules.items()
            for name, value in (
                *module.named_parameters(recurse=False),
                *module.named_buffers(recurse=False),
            )
        }
        own = set(map(id, others.values()))
        # A module runs on its own parameters, even if the store has older ones under their names.
        used = {
            name: given if "$$$" in name or id(given) in own else stored
            for name, (stored, given) in self.registered.items()
        }
        once: dict[int, tuple[str, Tensor]] = {}
        for name, value in (*used.items(), *others.items()):
            once.setdefault(id(value), (stored_name(name), value))
        return dict(once.values())

    @property
    def latents(self) -> list[str]:
        return [name for name, site in self.model.items() if not site["is_observed"]]

    @property
    def depth(self) -> int:
        """The most batch axes that a site has."""
        return max(len(_batch_shape(site)) for site in self.sites)

    def run(self, pair: PyroPair, batch: Any) -> None:
        """What it found before a failure is kept."""
        # The checks validate later, when they can name the line that made a NaN.
        with torch.no_grad(), validating(False), _Noting(self), self._finding_modules(pair):
            noted = _OneSubsample()(call)
            guide = poutine.trace(noted).get_trace(pair, "guide", batch)
            model = poutine.trace(poutine.replay(noted, guide)).get_trace(pair, "model", batch)
        self.guide, self.model = (
            {k: v for k, v in trace.nodes.items() if v["type"] == "sample" and has_density(v)}
            for trace in (guide, model)
        )
        plates = (v for one in (guide, model) for v in one.nodes.values() if site_is_subsample(v))
        self.outlines = frozenset(map(outline, (*plates, *self.guide.values())))
        if isinstance(pair.guide, GuideMessenger):  # it runs the model, with its observations
            self.guide = {
                name: site for name, site in self.guide.items() if not site["is_observed"]
            }

    @contextmanager
    def _finding_modules(self, pair: PyroPair) -> Iterator[None]:
        """Note each module that runs, and undo what the run does to its buffers."""
        kept = ExitStack()

        def note(root: nn.Module, _: Any = None) -> None:
            prefix = f"{type(root).__name__}{len(self.modules) or ''}"
            for name, one in root.named_modules(set(self.modules.values()), prefix):
                self.modules[name] = one
                kept.enter_context(values_kept(b for b in one.buffers(False) if not is_lazy(b)))

        owners = [getattr(one, "__self__", one) for one in (pair.model, pair.guide)]
        for owner in [one for one in owners if isinstance(one, nn.Module)]:
            note(owner)
        with kept, nn.modules.module.register_module_forward_pre_hook(note):
            yield

    def row_plates(self) -> Iterator[Rows]:
        """From the outermost."""

        def common(sites: dict[str, Any]) -> list[Any]:
            first, *rest = sites.values()
            return [
                frame
                for frame in first["cond_indep_stack"]
                if frame.vectorized and all(frame in site["cond_indep_stack"] for site in rest)
            ]

        in_guide = {frame.dim: frame for frame in common(self.guide)}
        for frame in common(self.model):
            if other := in_guide.get(frame.dim):
                # A plate need not give its size, which the sites then show.
                size, *others = {_batch_shape(site)[frame.dim] for site in self.sites}
                if not others:
                    full_size = frame.full_size if frame.size > 0 else size
                    yield Rows(frozenset({frame.name, other.name}), frame.dim, size, full_size)

    def subsampled(self, rows: Rows | None) -> tuple[str, str] | None:
        """A site in a subsampled plate other than `rows`, and that plate."""
        found = (
            (site["name"], frame.name)
            for site in self.sites
            for frame in site["cond_indep_stack"]
            if frame.full_size not in (None, frame.size) and not (rows and frame.name in rows.names)
        )
        return next(found, None)

    def check(self) -> None:
        """Refuse what has no importance weight."""
        for name, site in {**self.model, **self.guide}.items():
            if site["infer"].get("enumerate") or self.model.get(name, site)["infer"].get(
                "enumerate"
            ):
                raise refusal(name, "it is enumerated. Sample it in the guide instead")
        for name in self.latents:
            if name not in self.guide:
                raise refusal(name, "the guide doesn't sample it. Add it to the guide")
        derived = any(isinstance(site["fn"], Delta) for site in self.guide.values())
        for name, site in self.guide.items():
            if site["is_observed"]:
                raise refusal(name, "a factor or an observation in a guide is no part of q")
            if not isinstance(site["fn"], torch.distributions.Distribution):
                raise refusal(name, "its distribution is not one of torch.distributions")
            if name not in self.latents and not (derived and site["infer"].get("is_auxiliary")):
                raise refusal(name, "the guide samples it, but the model doesn't")
        if not self.latents:
            raise UserError("the Pyro model has no latent site")


def _batch_shape(site: Any) -> tuple[int, ...]:
    fn, value = site["fn"], site["value"]
    plates = max((-one.dim for one in site["cond_indep_stack"] if one.vectorized), default=0)
    own = value.shape[: value.dim() - len(fn.event_shape)]
    return tuple(torch.broadcast_shapes(fn.batch_shape, own, (1,) * plates))


class _OneSubsample(Messenger):
    """Pyro replays the guide's own choice of rows in the model. Our runs of the two are apart."""

    def __init__(self) -> None:
        super().__init__()
        self.given: dict[str, Tensor] = {}

    def _pyro_sample(self, site: Any) -> None:
        name, value = site["name"], site["value"]
        if not site_is_subsample(site) or not isinstance(value, Tensor):
            return
        first = self.given.setdefault(name, value)
        if len(first) != len(value) or (
            value.dim() == 1 and not value.is_floating_point() and not torch.equal(first, value)
        ):
            raise refusal(name, "the model and the guide choose other rows. Use subsample_size")


class _Noting(Messenger):
    def __init__(self, survey: Survey):
        super().__init__()
        self.survey = survey

    def _pyro_sample(self, site: Any) -> None:
        if site_is_subsample(site) and site["value"] is None and site["fn"].subsample_size:
            self.survey.subsample_sizes.append(site["fn"].subsample_size)

    def _pyro_post_param(self, site: Any) -> None:
        value = site["value"]
        stored = value.unconstrained() if hasattr(value, "unconstrained") else value
        # The last use counts, since a PyroModule replaces the tensor that it first stores.
        self.survey.registered[site["name"]] = stored, site["args"][-1]
