"""`snrbench advise`: a study of one trial, with no config to write."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from snrbench.cli.data_option import data_section, naming_keys
from snrbench.config.export import as_yaml
from snrbench.config.load import load_study
from snrbench.config.paths import Folders
from snrbench.core.errors import UserError
from snrbench.core.extras import installed_backends, require_backend
from snrbench.plan.results import CollectAdviceJob
from snrbench.plugins.code import split_name
from snrbench.report.recommendation import recommendations
from snrbench.store.files import read_dataset, write_text
from snrbench.workflow.scaffold import template

_EXPERIMENT, _CONFIG = "advice", "advise.yaml"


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
    config = directory.resolve() / _CONFIG
    if (directory / "results").exists() and not config.exists():
        raise UserError(f"{directory} holds another study. Choose a new --directory")
    write_text(_config_text(model, data, advice), config)
    command = [
        sys.executable,
        "-m",
        "snakemake",
        "--cores",
        str(cores or "all"),
        "--quiet",
        "rules",
    ]
    command += ["--configfile", str(config), "--directory", str(config.parent)]
    if subprocess.run(command, cwd=template(), stdout=sys.stderr).returncode:
        raise UserError(f"the trial didn't finish. `snrbench status {directory}` says why")

    found = read_dataset(directory / CollectAdviceJob.pattern.format(experiment=_EXPERIMENT))
    lines = [
        " ".join([f"Within {one.budget}: {one.sentence}", *one.cautions]) + f"\n    {one.code}"
        for one in recommendations(found)
    ]
    lines.append(f"Epochs trained: {found.attrs['epochs']:,}. A longer run may differ.")
    if held := found.attrs["held_out_points"]:
        lines.append(f"The trial held out {held:,} of the training points, to choose by.")
    return "\n".join([*lines, f"The evidence is in {directory / 'reports' / _EXPERIMENT}.html"])


def _config_text(model: dict[str, str | None], data: str | None, advice: dict[str, Any]) -> str:
    """The checked config. Its paths are whole, since the study runs in another folder."""
    model = {key: _whole_name(name) for key, name in model.items() if name}
    section = data_section(data)
    for key, whole in {"name": _whole_name, "path": _whole, "test_path": _whole}.items():
        if section and isinstance(section.get(key), str):
            section[key] = whole(section[key])
    experiment = {"model": model, "data": section, "advice": advice}
    with naming_keys(data):
        config = load_study({"experiments": {_EXPERIMENT: experiment}}).config
    alone = config.only(_EXPERIMENT)
    # One backend is enough, and PyTorch is the faster.
    backend = min(
        alone.backends, key=lambda name: (name not in installed_backends(), name != "torch")
    )
    require_backend(backend)
    return as_yaml(json.loads(alone.model_copy(update={"backends": (backend,)}).to_json()))


def _whole_name(typed: str) -> str:
    named = split_name(typed)
    return str(named._replace(module=_whole(named.module))) if named and named.is_file else typed


def _whole(typed: str) -> str:
    return str(Path(Folders().resolve(typed)).absolute())
