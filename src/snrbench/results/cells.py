"""One measured cell as a dataset."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from snrbench.backends import Backend
from snrbench.backends.noise import Noise
from snrbench.estimators import Estimator
from snrbench.results.layout import describe
from snrbench.snr.measure import Problem, measure
from snrbench.streams import stream_key
from snrbench.training.loop import Recipe


def measure_cell(
    backend: Backend,
    problem: Problem,
    labels: Sequence[str],
    M: int,
    K: int,
    replicates: int,
    seed: int,
) -> xr.Dataset:
    """The dimensions are (backend, estimator, M, K, coordinate)."""
    estimators = [Estimator.parse(label) for label in labels]
    noise = Noise(backend, stream_key(seed, "snr noise", M, K))
    gradient, bound = measure(problem, noise, estimators, M, K, replicates)
    with np.errstate(invalid="ignore", divide="ignore"):  # a weight on a blank pixel gives 0/0
        snr_plugin = np.abs(gradient.mean) / gradient.std
    per_coordinate = {f"grad_{name}": value for name, value in gradient._asdict().items()}
    per_coordinate["snr_plugin"] = snr_plugin
    parameter = [name for name, index in problem.kept.items() for _ in index]
    cell = xr.Dataset(
        {name: (("estimator", "coordinate"), value) for name, value in per_coordinate.items()}
        | {
            "bound": ((), bound.mean),
            "bound_se": ((), bound.std / math.sqrt(replicates)),
            "replicates": ((), replicates),
        },
        coords={
            "estimator": [estimator.label for estimator in estimators],
            "parameter": ("coordinate", parameter),
            "index": ("coordinate", np.concatenate(list(problem.kept.values()))),
            "role": ("coordinate", [problem.model.role(name) for name in parameter]),
        },
        attrs={"batch_size": len(problem.x)},
    )
    cell = cell.expand_dims(backend=[backend.name], M=[M], K=[K])
    return describe(cell.transpose("backend", "estimator", "M", "K", "coordinate"))


def run_coordinates(recipe: Recipe, prefix: str = "") -> dict[str, tuple[str, list[object]]]:
    """What lies along `run`."""
    settings = ("estimator", "M", "K", "learning_rate")
    return {prefix + name: ("run", [getattr(recipe, name)]) for name in settings}


def on_checkpoint(cell: xr.Dataset, backend: str, recipe: Recipe, epoch: int) -> xr.Dataset:
    """Add the dimensions that say which trained model was measured."""
    cell = cell.expand_dims(
        train_backend=[backend], run=[recipe.label], seed=[recipe.seed], epoch=[epoch]
    )
    return describe(cell.assign_coords(run_coordinates(recipe, "train_")))
