"""Copying the workflow, for an install that has no checkout."""

import re
import shutil
from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.core.extras import installed_backends

PARTS = ("Snakefile", "workflow", "config", "profiles", "envs")
CONFIG, SUITE = Path("config", "config.yaml"), Path("config", "suite.yaml")


def template() -> Path:
    """A wheel carries a copy of the workflow. An editable install reads its checkout."""
    package = Path(__file__).parents[1]
    return package / "template" if (package / "template").is_dir() else package.parents[1]


def default_config(root: Path) -> Path:
    """The working directory's, or else that of the workflow in `root`."""
    files = (folder / name for folder in (Path(), root) for name in (CONFIG, SUITE))
    return next((file for file in files if file.exists()), root / CONFIG)


def write_workflow(directory: Path, suite: bool = False) -> None:
    """For the `suite` it leaves out config.yaml, which makes suite.yaml the default."""
    original = template()
    taken = [part for part in PARTS if (directory / part).exists()]
    if taken:
        raise UserError(f"{directory} already has {', '.join(taken)}. Choose another folder")
    directory.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        copy = shutil.copytree if (original / part).is_dir() else shutil.copy
        copy(original / part, directory / part)
    file = directory / CONFIG
    if suite:
        file.unlink()
    elif len(installed := installed_backends()) == 1:
        text = file.read_text(encoding="utf-8")
        text = re.sub(r"backends: \[.*\]", f"backends: [{installed[0]}]", text)
        file.write_text(text, encoding="utf-8")
