"""Checkpoints as datasets: a variable for each parameter, which any backend can load."""

import numpy as np
import xarray as xr

from snrbench.architectures import Array
from snrbench.backends import TrainingState
from snrbench.results.layout import describe
from snrbench.training.loop import Checkpoint

# Each field of the state, and the prefix of its variables.
_GROUPS = {"parameters": "", "first_moment": "adam_m.", "second_moment": "adam_v."}


def curves_dataset(checkpoint: Checkpoint) -> xr.Dataset:
    curves = {
        name: ("epoch", np.array(getattr(checkpoint, name), float))
        for name in ("train_bound", "iwae_64_curve")
    }
    dataset = xr.Dataset(curves, {"epoch": np.arange(1, checkpoint.epoch + 1)})
    for name in ("diverged_step", "short_groups", "declined"):
        dataset[name] = getattr(checkpoint, name)
    if checkpoint.distance:
        dataset["distance"] = ("epoch", "parameter"), np.array(checkpoint.distance)
        dataset["parameter"] = list(checkpoint.state.parameters)
    return describe(dataset)


def tensor_variable(name: str, value: Array, meaning: str, **attrs: str) -> xr.Variable:
    """In the shape of the parameter `name`, on dimensions of that parameter's own."""
    dims = [f"{name}.axis{axis}" for axis in range(value.ndim)]
    return xr.Variable(dims, value, {"long_name": meaning, "units": "1"} | attrs)


def checkpoint_dataset(checkpoint: Checkpoint) -> xr.Dataset:
    dataset = curves_dataset(checkpoint).assign_attrs(
        step=checkpoint.state.step, batch=checkpoint.batch, bound_sum=float(checkpoint.bound_sum)
    )
    for group, prefix in _GROUPS.items():
        for name, value in getattr(checkpoint.state, group).items():
            meaning = f"Adam's {group.replace('_', ' ')} of {name}" if prefix else name
            dataset[prefix + name] = tensor_variable(name, value, meaning)
    return dataset


def to_checkpoint(dataset: xr.Dataset) -> Checkpoint:
    marker = _GROUPS["first_moment"]
    names = [name.removeprefix(marker) for name in map(str, dataset) if name.startswith(marker)]
    groups = {
        group: {name: dataset[prefix + name].values for name in names}
        for group, prefix in _GROUPS.items()
    }
    return Checkpoint(
        TrainingState(**groups, step=int(dataset.attrs["step"])),
        tuple(dataset["train_bound"].values.tolist()),
        tuple(dataset["iwae_64_curve"].values.tolist()),
        tuple(dataset["distance"].values.tolist()) if "distance" in dataset else (),
        int(dataset.attrs["batch"]),
        float(dataset.attrs["bound_sum"]),
        int(dataset["diverged_step"]),
        int(dataset["short_groups"]),
        str(dataset["declined"].item()),
    )
