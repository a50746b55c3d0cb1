"""Finding a trained model's values: in a checkpoint, in a study, or in a safetensors file."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError
from safetensors.numpy import load_file

from snrbench.core.errors import UserError, unknown
from snrbench.core.models import Parameters, diverged
from snrbench.store.files import read_dataset

_SCORES = ("validation_log_likelihood", "log_likelihood")  # the first that a study has decides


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


def find_weights(
    path: Path,
    experiment: str | None = None,
    run: str | None = None,
    seed: int | None = None,
    fits: Callable[[Weights], bool] = lambda _: True,
) -> Weights:
    """A file's values, or those of the best run of the one experiment that is named or `fits`."""
    if not path.is_dir():
        if (experiment, run, seed) != (None, None, None):
            raise UserError(f"{path} is not a study's folder, so there is no run to choose")
        return read_weights(path)
    folders = {one.name: one for one in (path, *sorted(path.glob("results/*"))) if _datasets(one)}
    if not folders:
        raise UserError(
            f"{path} has no finished training or trial. Give a study's folder, or an epoch-N.nc"
        )
    if experiment is not None and experiment not in folders:
        raise unknown("experiment", experiment, folders)
    if experiment is not None or len(folders) == 1:
        return read_weights(_best(folders[experiment or next(iter(folders))], run, seed))
    found = {}
    for name, folder in folders.items():
        with suppress(UserError):
            found[name] = read_weights(_best(folder, run, seed))
    fitting = [name for name, weights in found.items() if fits(weights)]
    if len(fitting) != 1:
        raise UserError(f"name the experiment, as one of: {', '.join(fitting or folders)}")
    return found[fitting[0]]


def _datasets(folder: Path) -> list[Path]:
    return [path for name in ("training.nc", "advice.nc") if (path := folder / name).is_file()]


def _best(folder: Path, run: str | None, seed: int | None) -> Path:
    """The experiment's own runs come before its trial's, which are shorter."""
    stored = read_dataset(_datasets(folder)[0])
    if "checkpoint" not in stored:
        raise UserError(f"{_datasets(folder)[0]} names no checkpoint. Give a run's epoch-N.nc")
    if "recommended" in stored:
        if (run, seed) != (None, None):
            raise UserError(f"{folder} has only a trial, which gives its recommended run alone")
        stored = stored.isel(choice=stored["recommended"].argmax("choice"))
    for axis, wanted in {"run": run, "seed": seed}.items():
        if wanted is not None and wanted not in stored[axis].values:
            raise unknown(axis, str(wanted), map(str, stored[axis].values))
        stored = stored if wanted is None else stored.sel({axis: [wanted]})
    scores = next((stored[name] for name in _SCORES if stored[name].notnull().any()), None)
    if scores is None and stored["checkpoint"].size > 1:
        raise UserError(f"no run of {folder} has a score to choose by. Name a run and a seed")
    best = {} if scores is None else scores.argmax(...)
    # The stored path starts at the study's folder, and the experiment's may have been moved.
    return folder.joinpath(*Path(stored["checkpoint"].isel(best).item()).parts[2:])
