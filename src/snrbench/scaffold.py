"""Copying the workflow, for an install that has no checkout."""

import shutil
from pathlib import Path

from snrbench.errors import UserError

PARTS = ("Snakefile", "workflow", "config", "profiles", "envs")


def write_workflow(directory: Path) -> None:
    package = Path(__file__).parent
    # A wheel carries a copy. An editable install reads its checkout.
    source = package / "template" if (package / "template").is_dir() else package.parents[1]
    taken = [part for part in PARTS if (directory / part).exists()]
    if taken:
        raise UserError(f"{directory} already has {', '.join(taken)}. Choose another folder")
    directory.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        copy = shutil.copytree if (source / part).is_dir() else shutil.copy
        copy(source / part, directory / part)
