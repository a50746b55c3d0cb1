"""A trained model's log p(x), from Python."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import xarray as xr

from snrbench.backends import backend_beside
from snrbench.backends.given import batch_data
from snrbench.backends.live import TURN
from snrbench.backends.own_model import borrowed, data_of
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.data import Data
from snrbench.measurement.evaluation import Settings, evaluation_dataset, score
from snrbench.report.evaluation_text import EvaluationResult

_NOTHING = object()


def evaluate(
    model: Any,
    data: Any = None,
    K: int | None = None,
    tolerance: float = 0.1,
    *,
    effort: float = 1,
    seed: int = 0,
) -> xr.Dataset:
    """Estimate a model's log p(x), and say whether that estimate is settled.

    The model runs in evaluation mode, on its own device. It and the global random state are left
    as they were.

    Args:
        model: As for `measure`.
        data: A batch, or an iterable of batches, such as a `DataLoader`. If the model doesn't take
            a batch's tuple, it gets the first field, without the labels.
        K: Gives the plain bound L_K that papers report. By default, the effort rises until the
            estimate is within `tolerance`.
        tolerance: In nats a point.
        effort: Multiplies the limit on the work.
        seed: Seeds the samples.

    Returns:
        A dataset that prints as a few sentences. It has `log_p` with its interval, `point_log_p`
            in the data's order, `converged`, `elbo` and `active_units`. If the model gives its
            prior apart, it has each unit's `kl`.
    """
    settings = Settings(K, tolerance, effort, seed).checked()
    with TURN:
        backend, groups = _groups(model, data)
        total, parts = sum(len(one.train) for one in groups), []
        for some in groups:
            with borrowed(backend, model, some, check=False) as (inspector, own):
                share = settings._replace(effort=settings.effort * len(some.train) / total)
                parts.append(score(backend, inspector, own, data_of(own, some).train, share))
    found = evaluation_dataset(parts, settings)
    return EvaluationResult(found.data_vars, found.coords, found.attrs)


def _groups(model: Any, data: Any) -> tuple[Backend, list[Data]]:
    """The points, read in the first way that the model takes. Like batches are joined."""
    errors = []
    for batches in _readings(data):
        try:
            first = next(batches := iter(batches), _NOTHING)
            if first is _NOTHING:
                raise UserError("data has no batches")
            backend = backend_beside(model, first)
            with borrowed(backend, model, batch_data(backend.live_batch(first))):
                break
        except UserError as error:
            errors.append(error)
    else:
        raise errors[0]
    each = (batch_data(backend.live_batch(one)) for one in chain([first], batches))
    # A batch's text is held by its layout, so such batches stay apart.
    runs = groupby(each, lambda one: object() if one.layout.texts else one.layout)
    return backend, [
        replace(some[0], train=np.concatenate([one.train for one in some]))
        for some in ([*run] for _, run in runs)
    ]


def _readings(data: Any) -> Iterator[Iterable[Any]]:
    """The batches that `data` may stand for. A tuple or a list may hold fields, or batches."""
    is_batch = data is None or hasattr(data, "shape") or isinstance(data, Mapping | str)
    if is_batch or not isinstance(data, Iterable):
        yield [data]
        return
    if isinstance(data, tuple | list):
        yield [data]
        if len({np.shape(one)[1:] for one in data if hasattr(one, "shape")}) > 1:
            yield [data[0]]
            return
    head = [*islice(batches := iter(data), 1)]
    yield chain(head, batches)
    if head and isinstance(head[0], tuple | list):
        yield (one[0] for one in chain(head, batches))
