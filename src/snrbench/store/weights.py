"""Reading a trained model's values, from a checkpoint or a safetensors file."""

from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.numpy import load_file

from snrbench.core.errors import UserError
from snrbench.core.models import Parameters, diverged
from snrbench.store.files import read_dataset


class Weights(NamedTuple):
    values: Parameters  # the parameters, buffers and constants, by their stored names
    path: Path
    config: str = ""


def read_weights(path: Path) -> Weights:
    if path.suffix.lower() == ".safetensors":
        try:
            return Weights(load_file(path), path)
        except (SafetensorError, OSError, TypeError) as error:
            raise UserError(f"{path} can't be read: {error}") from None
    stored = read_dataset(path)
    trained = {k: v.values for k, v in stored.items() if f"adam_m.{k}" in stored}
    if not trained:
        raise UserError(
            f"{path} is not a checkpoint. Give a run's epoch-N.nc, or the study's folder"
        )
    if diverged({str(name): value for name, value in trained.items()}):
        why = str(stored["declined"].item()) or "it diverged"
        raise UserError(f"{path} holds no trained model: {why}")
    values = trained | {k: v.values for k, v in stored.items() if "role" in v.attrs}
    return Weights({str(k): v for k, v in values.items()}, path, stored.attrs["config"])
