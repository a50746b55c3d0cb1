"""A Pyro model and guide, as the checks question them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyro
import torch
from pyro.distributions import Delta
from pyro.poutine.guide import GuideMessenger
from torch import Tensor
from torch.utils._pytree import tree_leaves

from snrbench.backends.checks.traits import differ, jittered
from snrbench.backends.own_model import TRIAL_ROWS, stored_name
from snrbench.backends.torch.models.callers import tensor_like, unpacked
from snrbench.backends.torch.models.inspector import TorchInspector
from snrbench.backends.torch.pyro.adapter import PyroAdapter
from snrbench.backends.torch.pyro.survey import Arguments, Rows, Survey, refusal, subsampling
from snrbench.core.batches import Layout
from snrbench.core.errors import UserError
from snrbench.core.models import Array, Traits
from snrbench.data import Data
from snrbench.plugins.pyro import PyroPair

_TRIED_SAMPLES = 3
_WHOLE = (
    "this Pyro model takes its data whole: it has a latent or a parameter that is not that of one "
    "row of the batch. Set data.test: 0, and hold out and binarize nothing"
)


class PyroInspector(TorchInspector):
    names = ("the guide", "the model")

    def __init__(
        self, tensor: Callable[[Array], Tensor], adapter: PyroAdapter, survey: Survey, x: Array
    ):
        self.model, self.survey = adapter.pair, survey
        adapter.store = pyro.get_param_store().get_state()
        super().__init__(tensor, adapter, survey.tensors, x, x)
        given = [site["value"] for site in survey.model.values()]
        given += tree_leaves([adapter.arguments, adapter.whole])
        self.missing |= any(one.isnan().any() for one in given if isinstance(one, Tensor))

    def _trains(self, name: str) -> bool:
        return name in map(stored_name, self.survey.registered) and super()._trains(name)

    def load(self, weights: Path) -> None:
        raise UserError("a Pyro model takes no weights. Load them in its own file")

    def _completed(self, traits: Traits) -> Traits:
        rows, size = self.adapter.rows, self.adapter.size
        if rows is None:  # one row has no others to depend on
            traits = Traits(traits.random_q, traits.random_p)
        elif traits.coupled and self.points is not None and not self._normalises_a_batch():
            raise refusal(self.survey.latents[0], "the rows of its plate depend on each other")
        self.adapter.traits = traits = super()._completed(traits)._replace(least_points=size or 1)
        if found := self.adapter.subsampled:
            why = (
                "the Pyro site {!r} is in the subsampled plate {!r}, which doesn't hold every site"
            )
            traits = traits._replace(only_elbo=why.format(*found))
        for which in ("guide", "model"):
            self.adapter.broadcasts = (*(before := self.adapter.broadcasts), which)
            if not self._agrees_with_single_samples(which):
                self.adapter.broadcasts = before
        if traits.random_q and "guide" not in self.adapter.broadcasts:
            raise refusal(
                next(iter(self.survey.guide)),
                "the guide has dropout, which its samples can share only if it broadcasts over a "
                "plate of samples, and it doesn't",
            )
        return traits._replace(no_score=traits.no_score or self._without_density())

    def _normalises_a_batch(self) -> bool:
        """In a caller's own loop, the rows of a call are the batch, and may share statistics."""
        return self.adapter.arguments is not None and bool(self.normalisers())

    def _agrees_with_single_samples(self, which: str) -> bool:
        parameters, n = jittered(self.parameters()), len(self.x)
        given = self._tensors(parameters)
        try:
            found, log_p = self._run(self.x, given, samples=_TRIED_SAMPLES, drawn=True)
        except (UserError, RuntimeError):
            return False
        compared = 1 if which == "guide" and self.adapter.traits.random_p else 2
        for rows in (slice(i * n, (i + 1) * n) for i in range(_TRIED_SAMPLES)):
            alone = self.densities(self.x, [z[rows] for z in found.drawn], parameters, 0)
            together = [one[rows].detach().cpu().numpy() for one in (found.log_q, log_p)]
            if any(map(differ, alone[:compared], together)):
                return False
        return True

    def _without_density(self) -> str:
        """Why the guide's sites give no density for z. Refuses a guide that gives a point."""
        guide, n = self.survey.guide, len(self.x)
        for name in (name for name, site in guide.items() if subsampling(site) != 1):
            if self.adapter.rows is None:
                return f"the Pyro site {name!r} has its density scaled by subsampling"
        places = {
            name: i
            for i, name in enumerate(self.adapter.latents)
            if isinstance(guide[name]["fn"], Delta)
        }
        if not places:
            return ""
        found, _ = self._run(self.x, self._leaves(), samples=2, held=True)
        for name, i in places.items():
            if torch.equal(found.z[i][:n], found.z[i][n:]):
                raise refusal(name, "the guide gives it one value, which has no importance weight")
            if found.z[i].requires_grad:
                return f"the guide computes the Pyro site {name!r} from parameters, as a Delta"
        return ""

    def _units(self) -> int:
        grown = self._saved(self.x, 3) - self._saved(self.x, 2)
        return grown // (2 * (self.adapter.size or len(self.x)))  # most are saved twice


@dataclass(frozen=True)
class Called(PyroPair):
    """A model and guide with the arguments of one step."""

    arguments: Arguments


def _adapter(pair: PyroPair, data: Data, survey: Survey, rows: Rows | None) -> PyroAdapter:
    survey.check()
    if (subsampled := survey.subsampled(rows)) and rows:
        raise refusal(subsampled[0], f"its plate {subsampled[1]!r} is subsampled within each row")
    return PyroAdapter(
        pair=pair,
        modules=survey.modules,
        layout=data.layout,
        latents=tuple(survey.latents),
        parameters=frozenset(survey.registered),
        depth=survey.depth,
        rows=rows,
        subsampled=subsampled,
    )


def inspect_pyro(tensor: Callable[[Array], Tensor], pair: PyroPair, data: Data) -> PyroInspector:
    """On batches of rows if the program treats all rows alike, and else on all its data at once."""
    store, failure = pyro.get_param_store(), None
    if isinstance(pair, Called):
        return _on_whole(tensor, pair, data, pair.arguments)
    # An autoguide takes its sizes from its first call, so it must not be tried on a few rows.
    automatic = hasattr(pair.guide, "prototype_trace") or isinstance(pair.guide, GuideMessenger)
    if data.layout.fields and not automatic:
        try:
            if inspector := _on_batches(tensor, pair, data):
                store.set_state(inspector.adapter.store)
                return inspector
        except UserError as error:
            failure = error
    if not data.is_whole:
        raise UserError(f"{failure}\nOr perhaps {_WHOLE}" if failure else _WHOLE)
    return _on_whole(tensor, pair, data)


def _survey(survey: Survey, pair: PyroPair, layout: Layout, x: Tensor) -> None:
    """A survey runs on the program's own tensors, so x must have their device and dtype.

    Those of a function's modules show only when it has tried to run them.
    """

    def places() -> Iterator[Tensor]:
        yield tensor_like(pair, None)
        yield from [one for one in survey.tensors.values() if one.is_floating_point()]
        yield x

    failures: dict[Any, UserError] = {}
    for like in places():
        if (place := (like.device, like.dtype)) not in failures:
            try:
                return survey.run(pair, unpacked(layout, x.to(*place)))
            except UserError as error:
                failures[place] = error
    raise next(iter(failures.values()))


def _on_batches(
    tensor: Callable[[Array], Tensor], pair: PyroPair, data: Data
) -> PyroInspector | None:
    store = pyro.get_param_store()

    def tried(count: int, survey: Survey) -> Rows | None:
        _survey(survey, pair, data.layout, tensor(data.trial_rows(count)))
        return next((rows for rows in survey.row_plates() if rows.size == count), None)

    # A plate with a subsample_size of its own fails on any fewer rows, but shows that size.
    with store.scope(store.get_state()), suppress(UserError):
        tried(3, few := Survey())
    size = next((size for size in few.subsample_sizes if size != 3), None)
    with store.scope(store.get_state()):
        if not (rows := tried(size or TRIAL_ROWS, survey := Survey())):
            return None
        shapes = [{k: v.shape for k, v in one.tensors.items()} for one in (few, survey)]
        if size is None and (not few.model or shapes[0] != shapes[1]):
            return None
        adapter = replace(_adapter(pair, data, survey, rows), size=size)
        inspector = PyroInspector(tensor, adapter, survey, data.trial_rows(TRIAL_ROWS))
    return inspector if _treats_rows_alike(inspector.evaluated()) else None


def _treats_rows_alike(inspector: PyroInspector) -> bool:
    """False if the plate's indices pick parameters, or data that are not in the batch."""
    x, z, parameters = inspector.x, inspector.sample(inspector.x), jittered(inspector.parameters())
    order = np.roll(np.arange(len(x)), 1)
    before = inspector.densities(x, z, parameters)
    after = inspector.densities(x[order], [latent[order] for latent in z], parameters)
    return not any(
        differ(one[order], other, 1e-4) for one, other in zip(before, after, strict=True)
    )


def whole_adapter(
    pair: PyroPair, data: Data, survey: Survey, whole: Tensor, arguments: Arguments | None
) -> PyroAdapter:
    """For a program whose every call takes all of its data."""
    plates = list(survey.row_plates())
    rows = min(plates, key=lambda one: not arguments and one.full_size != len(whole), default=None)
    if rows and not survey.subsample_sizes:
        rows = rows._replace(full_size=rows.size)  # the batch brings any subsample itself
    size = rows.size if rows else None
    return replace(_adapter(pair, data, survey, rows), size=size, whole=whole, arguments=arguments)


def _on_whole(
    tensor: Callable[[Array], Tensor],
    pair: PyroPair,
    data: Data,
    arguments: Arguments | None = None,
) -> PyroInspector:
    whole, survey = tensor(data.train), Survey()
    if arguments:
        survey.run(pair, arguments)
    else:
        _survey(survey, pair, data.layout, whole)
    adapter = whole_adapter(pair, data, survey, whole, arguments)
    points = np.arange(adapter.rows.full_size if adapter.rows else 1, dtype=np.float64)[:, None]
    inspector = PyroInspector(tensor, adapter, survey, points[:TRIAL_ROWS])
    inspector.points = points
    return inspector
