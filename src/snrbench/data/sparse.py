"""Points that stay sparse until a batch of them is drawn."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.core.models import Array


@dataclass(frozen=True)
class SparseRows:
    """Stands in for an array [points, features]. Indexing picks rows, and copies no values.
    `np.asarray` makes them dense.
    """

    matrix: Any  # SciPy's CSR
    rows: Array

    @classmethod
    def of(cls, given: Any) -> Self:
        from scipy.sparse import csr_array  # slow to import

        if given.ndim != 2 or 0 in given.shape or given.dtype.kind not in "biuf":
            raise UserError(
                f"is {given.shape} of {given.dtype}. Give a row of reals for each point"
            )
        count = max(given.nnz, *given.shape)
        check_limit("its number of stored values", count, limits.SPARSE_VALUES, "Use a part of it")
        matrix = csr_array(given, dtype=np.float32)
        matrix.indices, matrix.indptr = (
            one.astype(np.int32, copy=False) for one in (matrix.indices, matrix.indptr)
        )
        return cls(matrix, np.arange(matrix.shape[0]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.matrix.shape[1]

    @property
    def nbytes(self) -> int:
        return 4 * len(self) * self.shape[1]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> Self:
        return type(self)(self.matrix, self.rows[chosen])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.matrix[self.rows].toarray(), dtype)

    def with_values(self, values: Array) -> Self:
        old = self.matrix
        return type(self)(type(old)((values, old.indices, old.indptr), old.shape), self.rows)

    def place(self, at: int) -> tuple[int, int]:
        """The row and the column of a stored value."""
        return int(self.matrix.indptr.searchsorted(at, "right")) - 1, self.matrix.indices[at]

    def _parts(self) -> Iterator[Any]:
        for rows in np.array_split(self.rows, 1 + self.matrix.nnz // 2**21):
            yield self.matrix[rows].astype(np.float64)

    def sum(self, axis: int) -> Array:
        sums = (part.sum(axis) for part in self._parts())
        return np.concatenate([*sums]) if axis else np.asarray(sum(sums))

    def mean(self, axis: int, dtype: Any = None) -> Array:
        return self.sum(axis) / self.shape[axis]

    def std(self, axis: int, dtype: Any = None) -> Array:
        squares = sum((part * part).sum(0) for part in self._parts()) / len(self)
        return np.asarray(np.sqrt(np.maximum(squares - self.mean(0) ** 2, 0)))


def as_points(given: Any) -> Any:
    """A row of float32 for each point. The first axis counts them, and the others are flattened."""
    if hasattr(given, "tocsr"):
        return SparseRows.of(given)
    if given.dtype.kind not in "biuf":
        raise UserError(f"holds {given.dtype} values, not real numbers")
    if given.ndim < 2 or not given.size:
        raise UserError(f"has shape {given.shape}. Give a row for each point")
    with np.errstate(over="ignore"):  # refused later, as not finite
        return given.astype(np.float32, "C", copy=False).reshape(len(given), -1)


def stored(points: Any) -> Array:
    """The values, less the zeros that a sparse matrix leaves out."""
    return np.asarray(points.matrix.data if isinstance(points, SparseRows) else points)
