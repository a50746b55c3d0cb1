"""The rules' conda environments. They hold only snrbench's dependencies, and borrow the rest."""

import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from snrbench.pipeline import TEMPLATE
from snrbench.pipeline.running.attempts import STATE_FOLDER

PACKAGE = STATE_FOLDER / "package"


def is_used(workflow: Any) -> bool:
    return any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)


def environment(name: str, device: str, study: Path) -> str:
    """The study's own file, if it has one in envs/, or else the installed one."""
    file = Path("envs", f"{name}-cuda.yaml" if device == "cuda" else f"{name}.yaml")
    return str((study if (study / file).exists() else TEMPLATE) / file)


def lend_package() -> None:
    """Link the package and its metadata into a folder of their own, with a command to run it."""
    files = metadata.files("snrbench") or []
    info = next(Path(file.locate()).parent for file in files if file.name == "METADATA")
    shutil.rmtree(PACKAGE, ignore_errors=True)
    command = PACKAGE / "bin" / "snrbench"
    command.parent.mkdir(parents=True)
    command.write_text(f'#!/bin/sh\nPYTHONPATH={PACKAGE} exec python -P -m snrbench "$@"\n')
    command.chmod(0o755)
    for original in (Path(__file__).parents[2], info):
        (PACKAGE / original.name).symlink_to(original)
