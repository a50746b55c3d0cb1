"""`snrbench advise`: a study of one trial, with no config to write."""

import hashlib
import json
import re
import shlex
import subprocess
import sys
from collections import deque
from contextlib import chdir
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from snrbench.cli.data_option import config_on, data_section
from snrbench.core.errors import UserError
from snrbench.core.extras import installed_backends, require_backend
from snrbench.core.progress import progress
from snrbench.pipeline import TEMPLATE
from snrbench.pipeline.config.export import as_yaml, experiment_of
from snrbench.pipeline.config.files import merge
from snrbench.pipeline.config.load import Study, default_config, workflow_study
from snrbench.pipeline.config.paths import Folders
from snrbench.pipeline.config.schema import Config
from snrbench.pipeline.grid import Grid
from snrbench.pipeline.kinds import dataset_jobs
from snrbench.pipeline.kinds.prepare_data import as_read
from snrbench.pipeline.plan import Plan, save_study
from snrbench.pipeline.running.attempts import last_attempt, lock_directory
from snrbench.pipeline.running.current import check_current
from snrbench.pipeline.sources import versioned
from snrbench.plugins.code import split_name
from snrbench.report.recommendation import in_words
from snrbench.report.trust import density_cautions
from snrbench.store.files import read_dataset, write_text

_EXPERIMENT, _CONFIG = "advice", Path("advise.yaml")


def run_trial(
    model: dict[str, str | None],
    data: str | None,
    advice: dict[str, Any],
    directory: Path,
    cores: int | None,
) -> str:
    """Run the study in `directory`, or go on with it. Gives what to tell the user."""
    if advice["samples"] is None and advice["seconds"] is None:
        raise UserError("give a budget, as in --samples 16")
    if (directory / "results").exists() and not (directory / _CONFIG).exists():
        raise UserError(f"{directory} holds another study. Choose a new --directory")
    typed = _with_whole_paths(model, data_section(data)) | {"advice": advice}
    asked = _on_one_backend(config_on(data, _EXPERIMENT, typed))

    directory.mkdir(parents=True, exist_ok=True)
    try:
        # Snakemake's lock would not cover writing the config, or reading the answer.
        with chdir(directory), FileLock(Path(".snakemake", "advise.lock"), blocking=False):
            study = _start(asked, typed, directory)
            _snakemake(study, cores, directory)
            return _answer(study.config, directory)
    except Timeout:
        raise UserError(
            f"another trial is running in {directory}. Wait for it, or choose a new --directory"
        ) from None


def _on_one_backend(config: Config) -> Config:
    """One is enough, and PyTorch is the faster."""
    alone = config.only(_EXPERIMENT)
    backend = min(
        alone.backends, key=lambda name: (name not in installed_backends(), name != "torch")
    )
    require_backend(backend)
    return alone.model_copy(update={"backends": (backend,)})


def _start(asked: Config, typed: dict[str, Any], directory: Path) -> Study:
    """Make the trial this folder's study, so that nothing serves an earlier one's results."""
    with lock_directory():
        if not (edited := _is_edited()):
            write_text(_sealed(as_yaml(json.loads(asked.to_json()))), _CONFIG)
        try:
            study = workflow_study(merge([_CONFIG], {}), [_CONFIG], default_config(TEMPLATE))
        except UserError as error:
            raise UserError(f"in {directory / _CONFIG}: {error}") from None
        if edited:
            _check_edits(asked, study.config, typed, directory / _CONFIG)
            print(f"Note: the trial follows your edits to {directory / _CONFIG}", file=sys.stderr)
        save_study(study := versioned(study))
    for line in as_read([Grid(study.config.only(_EXPERIMENT)).data]):
        print(line, file=sys.stderr)
    return study


def _sealed(text: str) -> str:
    checksum = hashlib.sha256(text.encode()).hexdigest()[:12]
    return (
        f"{text}# snrbench advise keeps your edits, which it tells by this checksum: {checksum}\n"
    )


def _is_edited() -> bool:
    if not _CONFIG.exists():
        return False
    lines = _CONFIG.read_text("utf-8", "replace").splitlines(keepends=True)
    return "".join(lines) != _sealed("".join(lines[:-1]))


def _check_edits(asked: Config, edited: Config, typed: dict[str, Any], file: Path) -> None:
    """An edited config is never written again, so it must agree with all that was `typed`."""

    def differing(keys: Any, first: Any, second: Any, place: str) -> list[str]:
        if keys is None or first == second:
            return []
        if not all(isinstance(one, dict) for one in (keys, first, second)):
            return [f"{place} is {json.dumps(second)} in it, and {json.dumps(first)} here"]
        return [
            line
            for key in keys
            for line in differing(keys[key], first.get(key), second.get(key), f"{place}.{key}")
        ]

    if _EXPERIMENT not in edited.experiments:
        found = [f"it has no experiment called {_EXPERIMENT}"]
    else:
        both = (
            experiment_of(json.loads(one.only(_EXPERIMENT).to_json())) for one in (asked, edited)
        )
        found = differing(typed, next(both), next(both), f"experiments.{_EXPERIMENT}")
    if found:
        raise UserError(
            f"{file} has been edited, and disagrees with this command: {'; '.join(found)}. "
            "Make the two agree, delete the file, or choose a new --directory"
        )


def _snakemake(study: Study, cores: int | None, directory: Path) -> None:
    command = [sys.executable, "-m", "snakemake", "--cores", str(cores or "all")]
    command += ["--quiet", "rules", "--configfile", str(_CONFIG.absolute())]
    command += ["--directory", str(Path.cwd())]
    merged: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with (
        subprocess.Popen(command, cwd=TEMPLATE, **merged) as running,
        progress("Trial", 1, "job") as bar,
    ):
        printed = deque[str](maxlen=5)
        for line in running.stdout or ():
            printed.append(line)
            if done := re.match(r"(\d+) of (\d+) steps", line):
                bar.total = int(done[2])
                bar.update(int(done[1]) - bar.n)
    if running.returncode:
        # A job's own error is buried among Snakemake's lines.
        errors = (one.error for one in map(last_attempt, Plan(study).jobs) if one)
        status = shlex.join(["snrbench", "status", str(directory)])
        lines = [
            f"the trial didn't finish. `{status}` lists its jobs",
            *(dict.fromkeys(errors) or printed),
        ]
        raise UserError("\n".join(lines))


def _answer(config: Config, directory: Path) -> str:
    check_current(job := dataset_jobs(config, _EXPERIMENT)["advice"])
    found = read_dataset(job.output)
    lines = in_words(found)
    lines += [f"Take care: {sentence}" for sentence in density_cautions(found)]
    lines.append(f"Epochs trained: {found.attrs['epochs']:,}. A longer run may differ.")
    if held := found.attrs["held_out_points"]:
        lines.append(f"The trial held out {held:,} of the training points, to choose by.")
    return "\n".join([*lines, f"The evidence is in {directory / 'reports' / _EXPERIMENT}.html"])


def _with_whole_paths(model: dict[str, str | None], data: dict[str, Any] | None) -> dict[str, Any]:
    """The two sections, for a study that runs in another folder."""
    for key, whole in {"name": _whole_name, "path": _whole, "test_path": _whole}.items():
        if data and isinstance(data.get(key), str):
            data[key] = whole(data[key])
    return {"model": {key: _whole_name(name) for key, name in model.items() if name}, "data": data}


def _whole_name(typed: str) -> str:
    named = split_name(typed)
    return str(named._replace(module=_whole(named.module))) if named and named.is_file else typed


def _whole(typed: str) -> str:
    return str(Path(Folders().resolve(typed)).absolute())
