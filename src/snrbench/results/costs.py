"""The estimators' costs. They stand apart from snr.nc, which a rerun leaves identical."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from snrbench.backends import Backend
from snrbench.estimators import Estimator
from snrbench.results.layout import describe
from snrbench.snr.cost import step_seconds
from snrbench.snr.sampling import Problem


def cost_dataset(
    backend: Backend,
    problem: Problem,
    estimators: Sequence[Estimator],
    cells: Sequence[tuple[int, int]],
) -> xr.Dataset:
    Ms, Ks = (sorted(set(values)) for values in zip(*cells, strict=True))
    seconds = np.full((3, 1, len(estimators), len(Ms), len(Ks)), np.nan)
    for M, K in cells:
        seconds[:, 0, :, Ms.index(M), Ks.index(K)] = step_seconds(
            backend, problem, estimators, M, K
        )
    labels = {"backend": [backend.name], "estimator": [one.label for one in estimators]}
    names, dims = ("seconds", "seconds_q1", "seconds_q3"), (*labels, "M", "K")
    variables = {name: (dims, values) for name, values in zip(names, seconds, strict=True)}
    return describe(
        xr.Dataset(variables, labels | {"M": Ms, "K": Ks}, {"batch_size": len(problem.x)})
    )
