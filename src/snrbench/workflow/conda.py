"""Lending this snrbench to the rules' conda environments, which hold only its dependencies."""

import shutil
from importlib import metadata
from pathlib import Path

from snrbench.jobs.attempts import STATE_FOLDER

PACKAGE = STATE_FOLDER / "package"


def lend_package() -> None:
    """Link the package and its metadata into a folder of their own, with a command to run it."""
    files = metadata.files("snrbench") or []
    info = next(Path(file.locate()).parent for file in files if file.name == "METADATA")
    shutil.rmtree(PACKAGE, ignore_errors=True)
    command = PACKAGE / "bin" / "snrbench"
    command.parent.mkdir(parents=True)
    command.write_text(f'#!/bin/sh\nPYTHONPATH={PACKAGE} exec python -P -m snrbench "$@"\n')
    command.chmod(0o755)
    for original in (Path(__file__).parents[1], info):
        (PACKAGE / original.name).symlink_to(original)
