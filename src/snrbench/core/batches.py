"""A batch as the user has it, and the one matrix in which it travels.

A batch is an array, a tuple or dict of arrays that share their first axis, or None. It is packed
into a matrix [points, features], so that splitting, batching and storing it need not know its
structure. Its `Layout` restores it just before the user's code is called.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from dataclasses import field as attribute
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple, Self

import numpy as np

from snrbench.core.errors import UserError
from snrbench.core.limits import check_size
from snrbench.core.models import Array

# float32 holds whole numbers only up to 2²⁴, so a larger one is packed as three digits.
_BASE, _DIGITS = 2**22, 3


class Field(NamedTuple):
    """One array of a batch."""

    name: str
    shape: tuple[int, ...]  # of one point
    dtype: str | None = None  # None for real numbers, which take the model's dtype
    digits: int = 1  # how many columns each value takes
    pixels: bool = False  # its values are intensities, from which binary pixels are drawn

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Layout:
    tree: Any  # the batch, with the place of a field standing for each array
    fields: tuple[Field, ...]
    # A Python call's batch may have text. Its field then holds each row's place in these arrays.
    texts: Mapping[str, Array] = attribute(default_factory=dict, compare=False)

    @classmethod
    def flat(cls, features: int, pixels: bool = False) -> Self:
        return cls(0, (Field("x", (features,), pixels=pixels),))

    @property
    def columns(self) -> list[slice]:
        """Where each field lies in the matrix."""
        edges = [0, *accumulate(field.size * field.digits for field in self.fields)]
        return [*starmap(slice, pairwise(edges))]

    @property
    def main(self) -> Field:
        """The field called x, or else the first."""
        return next((field for field in self.fields if field.name == "x"), self.fields[0])

    def unpack(
        self,
        x: Any,
        reshape: Callable[[Any, list[int]], Any],
        cast: Callable[[Any, str], Any],
        gather: Callable[[Array, Any], Any] = np.take,
    ) -> Any:
        """The batch in the matrix x, by a framework's own `reshape`, `cast` and `gather`."""

        def array(field: Field, columns: slice) -> Any:
            values = x[:, columns]
            if field.digits > 1:
                whole = cast(values, "int64")
                values = sum(whole[:, i::_DIGITS] * _BASE**i for i in range(_DIGITS))
            values = reshape(values, [-1, *field.shape])
            values = cast(values, field.dtype) if field.dtype else values
            return gather(self.texts[field.name], values) if field.name in self.texts else values

        arrays = [*map(array, self.fields, self.columns)]
        return map_arrays(lambda _, place: arrays[place], self.tree)

    def __str__(self) -> str:
        if not self.fields:
            return "There is no x: the members are q() and log_joint(z)."
        shapes = (
            f"{one.name} [{', '.join(['rows', *map(str, one.shape)])}] of {one.dtype or 'reals'}"
            for one in self.fields
        )
        kind = "" if self.tree == 0 else f"a {type(self.tree).__name__} of "
        return f"Its batch is {kind}{'; '.join(shapes)}."

    def to_json(self) -> str:
        return json.dumps([self.tree, self.fields])

    @classmethod
    def from_json(cls, text: str) -> Self:
        def tupled(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: tupled(inner) for key, inner in value.items()}
            return tuple(map(tupled, value)) if isinstance(value, list) else value

        tree, fields = tupled(json.loads(text))
        return cls(tree, tuple(starmap(Field, fields)))


def map_arrays(work: Callable[[str, Any], Any], tree: Any, name: str = "") -> Any:
    """`tree` with `work(name, array)` in place of each array. A list is taken for an array.

    None and a string hold for the whole batch, and stay.
    """
    if isinstance(tree, Mapping):
        return {k: map_arrays(work, v, f"{name}.{k}".lstrip(".")) for k, v in tree.items()}
    if isinstance(tree, tuple):
        items = [map_arrays(work, v, f"{name or 'x'}[{i}]") for i, v in enumerate(tree)]
        return getattr(type(tree), "_make", tuple)(items)
    return tree if tree is None or isinstance(tree, str) else work(name or "x", tree)


def is_text(array: Array) -> bool:
    objects = array.dtype == object and all(isinstance(one, str | bytes) for one in array.flat)
    return objects or array.dtype.kind in "US"


def named_arrays(tree: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_arrays(found.setdefault, tree)
    return found


def count_rows(batch: Any) -> Any:
    """The rows of a batch of tensors. None has one. In a TensorFlow graph it may be unknown."""
    shapes = {name: list(np.shape(one)) for name, one in named_arrays(batch).items()}
    counts = [tuple(shape[:1]) for shape in shapes.values()] or [(1,)]
    if len(set(counts) - {(None,)}) > 1 or {(), (0,)} & set(counts):
        found = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
        raise UserError(f"each array of a batch must have a row for each point, but {found}")
    return counts[0][0]


def as_arrays(batch: Any) -> Any:
    """The batch with a NumPy array for each tensor, table or list."""
    if isinstance(batch, Mapping):
        return {k: one if isinstance(one, str) else as_arrays(one) for k, one in batch.items()}
    if isinstance(batch, tuple | list) and _holds_fields(batch):
        return getattr(type(batch), "_make", tuple)(map(as_arrays, batch))
    if hasattr(batch, "tocsr"):  # SciPy's sparse matrix. As in a file, counts become reals
        check_size(math.prod(batch.shape))
        return batch.toarray().astype(np.result_type(batch.dtype, np.float32))
    if hasattr(batch, "select_dtypes"):  # a DataFrame
        for name in batch.select_dtypes(exclude=["number", "bool"]):
            raise UserError(f"the column {name!r:.40} does not hold numbers. Leave it out")
        return batch.to_numpy(np.float32 if (batch.dtypes == "f4").all() else float, True, np.nan)
    if hasattr(batch, "detach"):  # PyTorch's, which may be on a GPU, sparse or in bfloat16
        if "sparse" in str(batch.layout):
            check_size(batch.numel())
        batch = batch.detach().cpu().to_dense()
        return (
            batch.float() if batch.is_floating_point() and batch.itemsize < 4 else batch
        ).numpy()
    return None if batch is None else np.asarray(batch)


def _holds_fields(items: tuple[Any, ...] | list[Any]) -> bool:
    """Whether the items are fields, and not the rows of one array."""
    forms = {(tuple(getattr(v, "shape", ())), str(getattr(v, "dtype", ""))) for v in items}
    if any(isinstance(item, Mapping) for item in items):
        return True
    # A DataLoader gives a list of fields, but a list of like arrays is a list of points.
    return any(shape for shape, _ in forms) and (isinstance(items, tuple) or len(forms) > 1)


def pack(*batches: Any) -> tuple[Layout, list[Array]]:
    """The layout that the batches of `as_arrays` share, and a matrix of each.

    A batch of None is one point, with one value that nothing reads.
    """
    each = [*map(named_arrays, batches)]
    for arrays in each:
        _check(arrays)
    shapes = [{name: array.shape[1:] for name, array in arrays.items()} for arrays in each]
    if other := next((one for one in shapes if one != shapes[0]), None):
        raise UserError(f"a training point has the shapes {shapes[0]}, but a test point {other}")
    fields = tuple(_field(name, [arrays[name] for arrays in each]) for name in each[0])
    places = list(each[0])
    layout = Layout(map_arrays(lambda name, _: places.index(name), batches[0]), fields)
    if not fields:
        return layout, [np.zeros((1, 1), np.float32) for _ in each]
    reals = (a.dtype for arrays in each for a in arrays.values() if a.dtype.kind == "f")
    dtype = np.result_type(np.float32, *reals)

    def columns(arrays: dict[str, Array]) -> Iterator[Array]:
        for field in fields:
            values = arrays[field.name].reshape(len(arrays[field.name]), -1)
            if field.digits > 1:
                values = values.astype(np.int64)
                digits = values % _BASE, values // _BASE % _BASE, values // _BASE**2
                values = np.stack(digits, -1).reshape(len(values), -1)
            yield values

    return layout, [np.concatenate([*columns(arrays)], 1, dtype=dtype) for arrays in each]


def _check(arrays: dict[str, Array]) -> None:
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf":
            raise UserError(f"{name} holds {array.dtype} values, not real numbers")
        if not array.ndim or not array.size:
            raise UserError(f"{name} has the shape {list(array.shape)}. Give a row for each point")
    if len({len(array) for array in arrays.values()}) > 1:
        counts = ", ".join(f"{name} has {len(array):,}" for name, array in arrays.items())
        raise UserError(f"the arrays of a batch must have as many rows each, but {counts}")


def _field(name: str, arrays: list[Array]) -> Field:
    dtype, shape = np.result_type(*arrays), arrays[0].shape[1:]
    if dtype.kind == "f":
        return Field(name, shape)
    large = any(max(-int(array.min()), int(array.max())) > 2**24 for array in arrays)
    return Field(name, shape, dtype.name, _DIGITS if large else 1)
