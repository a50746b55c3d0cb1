"""From named columns or arrays to the fields of a batch, and checking their values."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from snrbench.core.batches import Layout, map_arrays, named_arrays, pack
from snrbench.core.errors import UserError, unknown
from snrbench.core.limits import check_size
from snrbench.core.models import Array
from snrbench.data.sparse import SparseRows, stored

# Each field's name, and the column or array that it is, or the several that it joins.
Fields: TypeAlias = Mapping[str, str | Sequence[str]]


def source_names(fields: Fields) -> list[str]:
    return [name for one in fields.values() for name in ([one] if isinstance(one, str) else one)]


def chosen_fields(fields: Fields, splits: Sequence[Mapping[str, Array]]) -> list[dict[str, Array]]:
    """A batch of each split. Text becomes whole numbers from 0, in its sorted order over all."""
    batches = [{name: _joined(one, split) for name, one in fields.items()} for split in splits]
    for name in fields:
        texts = {_is_text(batch[name]) for batch in batches}
        if len(texts) > 1:
            raise UserError(f"{name} is text in one file, and numbers in the other")
        if texts.pop():
            words = [batch[name] for batch in batches]
            labels = sorted(filter(None, set().union(*(own.flat for own in words))))
            codes = {label: code for code, label in enumerate(labels)}
            for batch, own in zip(batches, words, strict=True):
                found = np.fromiter(map(codes.get, own.flat, repeat(-1)), np.int64, own.size)
                gaps = found < 0
                batch[name] = (np.where(gaps, np.nan, found) if gaps.any() else found).reshape(
                    own.shape
                )
    return batches


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "OUS"


def _joined(names: str | Sequence[str], arrays: Mapping[str, Array]) -> Array:
    if isinstance(names, str):
        return arrays[names]
    parts = [arrays[name] for name in names]
    if len({(part.shape, _is_text(part)) for part in parts}) > 1:
        raise UserError(
            f"{', '.join(names)} can't be one field: they differ in shape, or only some are text"
        )
    return np.stack(parts, -1)


class Values(NamedTuple):
    """What the config says of the values."""

    binary: bool | Sequence[str]  # the fields that hold intensities. True is the main one
    divide_by: float | Mapping[str, float] | None
    missing: bool

    def packed(self, batches: Sequence[Any]) -> tuple[Layout, list[Array]]:
        """The batches, divided and checked, as matrices."""
        pixels, batches = self._prepared(batches)
        layout, matrices = pack(*batches)
        fields = tuple(one._replace(pixels=one.name in pixels) for one in layout.fields)
        return replace(layout, fields=fields), matrices

    def flat(self, points: Any) -> Any:
        """Divided and checked. They are a matrix already, so packing would only copy them."""
        return self._prepared([points])[1][0]

    def _prepared(self, batches: Sequence[Any]) -> tuple[Sequence[str], list[Any]]:
        """The names of the fields that hold intensities, and the batches."""
        names = list(named_arrays(batches[0]))
        given = self.divide_by
        divisors = given if isinstance(given, Mapping) else {_main(names): given} if given else {}
        pixels = [_main(names)] if self.binary is True else self.binary or []
        for name in sorted({*divisors, *pixels}.difference(names)):
            raise unknown("field", name, names)

        def prepared(name: str, x: Any) -> Any:
            if not isinstance(x, SparseRows):
                check_size(x.size)
            if (values := stored(x)).dtype.kind in "biuf":  # `pack` refuses the others
                if name in divisors:
                    with np.errstate(over="ignore"):
                        values = values / np.float32(divisors[name])
                    x = x.with_values(values) if isinstance(x, SparseRows) else values
                self.check(x, name in pixels, f"{name}: " if len(names) > 1 else "")
            return x

        return pixels, [map_arrays(prepared, batch) for batch in batches]

    def check(self, points: Any, binary: bool, prefix: str = "") -> None:
        x = stored(points)

        def refuse(bad: Array, why: str) -> None:
            if bad.any():
                found, sparse = x.flat[at := int(bad.argmax())], isinstance(points, SparseRows)
                point, feature = points.place(at) if sparse else divmod(at, x[:1].size)
                value = "NaN" if np.isnan(found) else f"{found:.8g}"
                place = f"{prefix}point {point + 1:,}, feature {feature + 1:,}"
                raise UserError(f"{place} is {value}{why}")

        if not self.missing:
            refuse(np.isnan(x), ". Every value must be a finite number, unless missing is keep")
        refuse(np.isinf(x), ". Every value must be a finite number")
        if binary and ((x < 0) | (x > 1)).any():
            refuse(
                (x < 0) | (x > 1),
                f", and a Bernoulli likelihood needs 0 to 1. The values run from {np.nanmin(x):g} "
                f"to {np.nanmax(x):g}: set data.divide_by, or model.likelihood: gaussian",
            )


def _main(names: list[str]) -> str:
    """The field that binarize and divide_by act on, where they name none."""
    if main := next((name for name in ("x", "x[0]") if name in names), None):
        return main
    if len(names) != 1:
        raise UserError(
            f"no field is called x. Name those to act on, as in binarize: [{names[0]}] or "
            f"divide_by: {{{names[0]}: 255}}"
        )
    return names[0]
