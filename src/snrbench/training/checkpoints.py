"""A run's state between two steps, and its dataset, which either backend can load."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from snrbench.backends.protocol import TrainingState
from snrbench.core.models import Array, Parameters
from snrbench.store.layout import describe

# Each field of the state, and the prefix of its variables.
_PREFIXES = {"parameters": "", "first_moment": "adam_m.", "second_moment": "adam_v."}
BUFFER = "buffer"  # the `role` of a variable that has no gradient, such as a running mean
_OWN = "estimator:"  # starts the names of the estimator's own variables, which have no role


@dataclass(frozen=True)
class Checkpoint:
    """A run between two steps, with a value in each curve for every finished epoch.

    Every random stream is addressed by the epoch and the batch, so no generator's state is kept.
    """

    state: TrainingState
    train_bound: tuple[float, ...] = ()
    iwae_64_curve: tuple[float, ...] = ()
    distance: tuple[list[float], ...] = ()  # of each parameter from its optimum, if that is known
    batch: int = 0  # how many batches of the unfinished epoch are done
    bound_sum: float = 0  # the bound, summed over those batches
    diverged_step: int = 0
    short_groups: int = 0  # how many were left out so far
    declined: str = ""  # why the estimator can't train this model
    proof: tuple[float, ...] = ()  # some log weights of these parameters, as a job stored them

    @classmethod
    def start(cls, parameters: Parameters) -> "Checkpoint":
        zeros = {name: np.zeros_like(value) for name, value in parameters.items()}
        return cls(TrainingState(parameters, zeros, zeros, step=0))

    @property
    def epoch(self) -> int:
        return len(self.train_bound)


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
    """A value in the shape of the parameter `name`, on that parameter's own dimensions."""
    dims = [f"{name}.axis{axis}" for axis in range(value.ndim)]
    return xr.Variable(dims, value, {"long_name": meaning, "units": "1"} | attrs)


def checkpoint_dataset(checkpoint: Checkpoint, constants: Parameters | None = None) -> xr.Dataset:
    """A run doesn't read its `constants`. They are for the user's own instance of the model."""
    dataset = curves_dataset(checkpoint).assign_attrs(
        step=checkpoint.state.step, batch=checkpoint.batch, bound_sum=float(checkpoint.bound_sum)
    )
    if checkpoint.proof:  # an attribute, since a variable's name could be a parameter's
        dataset.attrs["log_weights"] = np.array(checkpoint.proof)
    for part, prefix in _PREFIXES.items():
        for name, value in getattr(checkpoint.state, part).items():
            meaning = f"Adam's {part.replace('_', ' ')} of {name}" if prefix else name
            role = {} if name in checkpoint.state.first_moment else {"role": BUFFER}
            dataset[prefix + name] = tensor_variable(name, value, meaning, **role)
    if own := checkpoint.state.estimator:
        dataset.attrs["estimator_step"] = own.step
        for part in _PREFIXES:
            for name, value in getattr(own, part).items():
                meaning = f"the estimator's own {name}: {part.replace('_', ' ')}"
                dataset[f"{_OWN}{part}:{name}"] = tensor_variable(_OWN + name, value, meaning)
    for name, value in (constants or {}).items():
        if value.dtype.kind in "biuf":  # netCDF has no complex numbers
            dataset[name] = tensor_variable(name, value, name, role="constant")
    return dataset


def _own_state(dataset: xr.Dataset) -> TrainingState | None:
    if "estimator_step" not in dataset.attrs:
        return None
    parts: dict[str, Parameters] = {part: {} for part in _PREFIXES}
    for key in (key for key in map(str, dataset) if key.startswith(_OWN)):
        _, part, name = key.split(":", 2)
        parts[part][name] = dataset[key].values
    values, first, second = parts.values()
    return TrainingState(values, first, second, int(dataset.attrs["estimator_step"]))


def to_checkpoint(dataset: xr.Dataset) -> Checkpoint:
    marker = _PREFIXES["first_moment"]
    names = [name.removeprefix(marker) for name in map(str, dataset) if name.startswith(marker)]
    parts = {
        part: {name: dataset[prefix + name].values for name in names}
        for part, prefix in _PREFIXES.items()
    }
    buffers = dataset.filter_by_attrs(role=BUFFER).items()
    parts["parameters"] |= {str(name): values.values for name, values in buffers}
    return Checkpoint(
        TrainingState(**parts, step=int(dataset.attrs["step"]), estimator=_own_state(dataset)),
        tuple(dataset["train_bound"].values.tolist()),
        tuple(dataset["iwae_64_curve"].values.tolist()),
        tuple(dataset["distance"].values.tolist()) if "distance" in dataset else (),
        int(dataset.attrs["batch"]),
        float(dataset.attrs["bound_sum"]),
        int(dataset["diverged_step"]),
        int(dataset["short_groups"]),
        str(dataset["declined"].item()),
        tuple(map(float, dataset.attrs.get("log_weights", ()))),
    )
