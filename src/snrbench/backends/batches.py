"""Reading a caller's data, which may be one batch or many."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from snrbench.backends import backend_beside
from snrbench.backends.given import batch_data
from snrbench.backends.own_model import borrowed
from snrbench.backends.protocol import Backend
from snrbench.core.errors import UserError
from snrbench.data import Data

_NOTHING = object()


def read_batches(model: Any, data: Any) -> tuple[Backend, list[Data]]:
    """The points, read in the first way that the model takes. Like batches are joined."""
    if hasattr(data, "tocsr"):  # it stays sparse
        whole = batch_data(data)
        return read_batches(model, np.asarray(whole.train[:64]))[0], [whole]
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
