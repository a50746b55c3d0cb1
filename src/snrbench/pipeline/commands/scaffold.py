"""`snrbench init`: a study's folder, whose Snakefile includes the installed rules."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.core.extras import installed_backends
from snrbench.pipeline import TEMPLATE
from snrbench.pipeline.config.load import CONFIG, SUITE

SNAKEFILE = """\
# The rules are those of the installed snrbench, so an upgrade reaches this study.
from snrbench.pipeline import WORKFLOW


include: WORKFLOW


# An included file can't set the default target.
workflow.default_target = "all"
"""
# The hashes of the files that an earlier `init` wrote, and that have changed since. Such a file
# holds nothing of the user's, so it is replaced.
_UNEDITED = {"8619c6e53ce3", "42a80bb2557e", "8851ab395cf4", "d523b64fe5d3", "536d36f51779"}
# What a profile may still say that no longer works, and the fix.
_OUTDATED = {
    r"\b(from|import) +snrbench\.": "Remove it, and __definitions__ if that is then empty",
    r"\bvisible_gpus\(": "Write 64 as the value, which the workflow lowers to the number of GPUs",
    r"\bworkflow/Snakefile": "Name the Snakefile beside profiles/ instead",
}


def write_workflow(directory: Path, suite: bool = False) -> str:
    """Write what the folder lacks, and give what to tell the user.

    For the `suite` it leaves out config.yaml, which makes suite.yaml the default.
    """
    snakefile = directory / "Snakefile"
    taken = [directory / "workflow", *([] if _is_replaceable(snakefile) else [snakefile])]
    if names := " and ".join(path.name for path in taken if path.exists()):
        raise UserError(
            f"{directory} already has {names}. Choose another folder. Or, to upgrade a study of "
            f"an earlier snrbench, move {names} aside and run this command again"
        )
    configs = directory / CONFIG.parent
    of_suite = (directory / SUITE).exists() and not (directory / CONFIG).exists()
    if suite and configs.exists() and not of_suite:
        raise UserError(f"{directory} has another study's config. Choose another folder")
    directory.mkdir(parents=True, exist_ok=True)
    snakefile.write_text(SNAKEFILE, encoding="utf-8")
    notes = [*_write_profiles(directory)]
    if (directory / "envs").exists():
        notes.append("envs/ is used in place of the installed ones. Move it aside, unless edited")
    if configs.exists():
        step = "Its configs and results are as they were. To go on,"
    else:
        _write_configs(directory, suite)
        step = f"Name your estimator in its {SUITE}, then" if suite else f"Edit its {CONFIG}, then"
    return "\n".join([f"Wrote {directory}. {step} run: snakemake --cores all", *notes])


def write_environments(directory: Path) -> str:
    if (folder := directory / "envs").exists():
        raise UserError(f"{directory} already has envs")
    shutil.copytree(TEMPLATE / "envs", folder)
    return f"Wrote {folder}. The study uses these files in place of the installed ones"


def _is_replaceable(file: Path) -> bool:
    return not file.exists() or hashlib.sha256(file.read_bytes()).hexdigest()[:12] in _UNEDITED


def _write_profiles(directory: Path) -> Iterator[str]:
    """Gives a note for each line of the user's own profiles that must change."""
    for original in TEMPLATE.glob("profiles/*/config.yaml"):
        if _is_replaceable(file := directory / original.relative_to(TEMPLATE)):
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, file)
    for file in sorted(directory.glob("profiles/*/*.yaml")):
        for number, line in enumerate(file.read_text("utf-8", "replace").splitlines(), 1):
            for pattern, fix in _OUTDATED.items():
                if re.search(pattern, line.partition("#")[0]):
                    yield f"{file}, line {number}: `{line.strip()}` no longer works. {fix}"


def _write_configs(directory: Path, suite: bool) -> None:
    shutil.copytree(TEMPLATE / CONFIG.parent, directory / CONFIG.parent)
    file = directory / CONFIG
    if suite:
        file.unlink()
    elif len(installed := installed_backends()) == 1:
        text = file.read_text(encoding="utf-8")
        text = re.sub(r"backends: \[.*\]", f"backends: [{installed[0]}]", text)
        file.write_text(text, encoding="utf-8")
