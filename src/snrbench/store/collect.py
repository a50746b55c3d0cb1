"""Joining the jobs' datasets into one."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from snrbench.store.layout import MISSING
from snrbench.store.provenance import Attributes, combined_provenance


def collect(
    parts: Iterable[xr.Dataset], axes: Mapping[str, Sequence[Any]], config: str, seed: int
) -> xr.Dataset:
    """Place each part by its labels along `axes`. What no part covers is NaN, 0 or empty.

    The whole is made once and filled, so only one part is held at a time.
    """
    position = {dim: {label: i for i, label in enumerate(labels)} for dim, labels in axes.items()}
    variables: dict[Any, xr.Variable] = {}
    coordinates: set[Any] = set()
    attributes: list[Attributes] = []
    for part in parts:
        attributes.append(part.attrs)
        coordinates.update(part.coords)
        places = {
            dim: [position[dim][label] for label in part[dim].values.tolist()]
            if dim in axes
            else range(size)
            for dim, size in ((str(dim), size) for dim, size in part.sizes.items())
        }
        for name, variable in part.variables.items():
            dims = [str(dim) for dim in variable.dims]
            if name not in variables:
                shape = [len(axes.get(dim, places[dim])) for dim in dims]
                dtype = np.dtype(object) if variable.dtype.kind in "UT" else variable.dtype
                empty = np.full(shape, MISSING[dtype.kind], dtype)
                variables[name] = xr.Variable(dims, empty, variable.attrs)
            variables[name].values[np.ix_(*(places[dim] for dim in dims))] = variable.values
    for dim, labels in axes.items():
        variables[dim] = xr.Variable(dim, np.array(labels), variables[dim].attrs)
    own = {key: value for one in attributes for key, value in one.items()}
    return xr.Dataset(
        {name: value for name, value in variables.items() if name not in coordinates},
        {name: value for name, value in variables.items() if name in coordinates},
        own | combined_provenance(config, seed, attributes),
    )
