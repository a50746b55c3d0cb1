"""A hard link to each finished result, which saves it from Snakemake.

Snakemake deletes a job's output before it runs the job. The output may be whole all the same: made
by a job that outlived a killed Snakemake, or by one member of a bundle in which another failed.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from snrbench.pipeline.running.attempts import STATE_FOLDER

_SPARES = STATE_FOLDER / "spares"


def keep_spare(output: Path) -> None:
    with suppress(OSError):  # without hard links, the job is done again
        (_SPARES / output).parent.mkdir(parents=True, exist_ok=True)
        os.link(output, _SPARES / output)


def restore_spare(output: Path) -> bool:
    if not (_SPARES / output).exists():
        return False
    with suppress(FileExistsError):
        os.link(_SPARES / output, output)
    output.touch()
    return True


def forget_spares() -> None:
    shutil.rmtree(_SPARES, ignore_errors=True)


def forget_deleted() -> None:
    """A result that the user has deleted must be made again, so it loses its spare."""
    for spare in list(_SPARES.rglob("*.nc")):
        if not spare.relative_to(_SPARES).exists():
            spare.unlink()
