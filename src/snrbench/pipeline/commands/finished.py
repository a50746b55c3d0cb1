"""Which of a study's trained runs `load_weights` and `export` give."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import xarray as xr

from snrbench.core.errors import UserError, unknown
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.plan import STUDY_FILE, saved_study
from snrbench.store.files import read_dataset
from snrbench.store.weights import Weights, read_weights

_KINDS = ("training", "advice")  # an experiment's own runs come first: its trial's are shorter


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
    candidates = (path.resolve(), *sorted(path.glob("results/*")))
    folders = {one.name: one for one in candidates if _kinds(one)}
    if not folders:
        raise UserError(
            f"{path} has no finished training or trial. Give a study's folder, or an epoch-N.nc"
        )
    if experiment is None:
        experiment = path.resolve().name if _kinds(path) else _only(folders, run, seed, fits)
    if experiment not in folders:
        raise unknown("experiment", experiment, folders)
    folder = folders[experiment]
    runs = _narrowed(folder, _current(folder), run, seed)
    _require_choice(folder, runs)
    return _best(folder, runs)


def _kinds(folder: Path) -> list[str]:
    return [kind for kind in _KINDS if (folder / f"{kind}.nc").is_file()]


def _last_started(results: Path) -> Config | None:
    """None for results that were copied without the record that `save_study` leaves there."""
    if not (file := results / STUDY_FILE.name).is_file():
        return None
    try:
        return saved_study(file).config
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{file} is damaged. Run the study again, or give an epoch-N.nc") from None


def _only(
    folders: dict[str, Path], run: str | None, seed: int | None, fits: Callable[[Weights], bool]
) -> str:
    """The one experiment that can be meant. Those of an earlier study must be asked for by name."""
    study = _last_started(next(iter(folders.values())).parent)
    names = [name for name in folders if study is None or name in study.experiments]

    def may_be_meant(folder: Path) -> bool:
        try:
            stored = _current(folder)
        except UserError:  # its model is not known until it has finished
            return True
        with suppress(UserError):
            return fits(_best(folder, _narrowed(folder, stored, run, seed)))
        return False

    if len(names) > 1:
        names = [name for name in names if may_be_meant(folders[name])] or names
    if len(names) != 1:
        earlier = "" if names else "the study that last started has no finished training, so "
        raise UserError(f"{earlier}name the experiment, as one of: {', '.join(names or folders)}")
    return names[0]


def _current(folder: Path) -> xr.Dataset:
    """The dataset that names the experiment's checkpoints, unless it is of earlier settings."""
    study, kinds = _last_started(folder.parent), _kinds(folder)
    if study is None or folder.name not in study.experiments:
        return read_dataset(folder / f"{kinds[0]}.nc")
    jobs = dataset_jobs(study, folder.name)
    if (kind := next((one for one in _KINDS if one in jobs), None)) in kinds:
        stored, job = read_dataset(folder / f"{kind}.nc"), jobs[str(kind)]
        made = job.model_copy(update={"config": Config.model_validate_json(stored.attrs["config"])})
        if made.digest == job.digest:
            return stored
    fix = "Run it again to finish it" if kind else "It now trains nothing. Give it a train section"
    raise UserError(
        f"{folder} has no finished training of the study that last started there. {fix}. "
        f"For a model of earlier settings or code, give its epoch-N.nc in {folder / 'runs'}"
    )


def _narrowed(folder: Path, stored: xr.Dataset, run: str | None, seed: int | None) -> xr.Dataset:
    if "checkpoint" not in stored:
        raise UserError(f"the results in {folder} name no checkpoint. Give a run's epoch-N.nc")
    if "recommended" in stored:
        if (run, seed) != (None, None):
            raise UserError(f"{folder} has only a trial, which gives its recommended run alone")
        return stored.isel(choice=stored["recommended"].argmax("choice"))
    for axis, wanted in {"run": run, "seed": seed}.items():
        if wanted is not None and wanted not in stored[axis].values:
            raise unknown(axis, str(wanted), map(str, stored[axis].values))
        stored = stored if wanted is None else stored.sel({axis: [wanted]})
    return stored


def _is_validated(runs: xr.Dataset) -> bool:
    return bool(np.isfinite(runs["validation_log_likelihood"]).any())


def _require_choice(folder: Path, runs: xr.Dataset) -> None:
    """Choosing by the test score would make that score too good."""
    choices = [
        f"the {axis}, as one of: {', '.join(map(str, runs[axis].values))}"
        for axis in ("run", "seed")
        if runs.sizes.get(axis, 1) > 1
    ]
    if choices and not _is_validated(runs):
        raise UserError(
            f"{folder} has no validation score to choose by. Name {'; and '.join(choices)}"
        )


def _best(folder: Path, runs: xr.Dataset) -> Weights:
    """The run with the best validation score, or with none the first that has trained."""
    scores = runs["validation_log_likelihood"]
    if not _is_validated(runs):
        scores = (runs["diverged_step"] == 0) & (runs["declined"] == "")
    # The stored path starts at the study's folder, and the experiment's may have been moved.
    stored = Path(runs["checkpoint"].isel(scores.argmax(...)).item())
    return read_weights(folder.joinpath(*stored.parts[2:]))
