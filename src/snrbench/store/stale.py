"""What becomes of the datasets of another revision."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.store.revision import REVISION


def stale_datasets(experiment: str) -> dict[Path, Path]:
    """Each collected dataset of another revision, and the place for its copy."""
    stale = {}
    for path in sorted(Path("results", experiment).glob("*.nc")):
        from snrbench.store.files import read_attributes  # slow; a new study needs none

        try:
            revision = int(read_attributes(path).get("revision", 0))
        except UserError:
            continue  # the job that reads it names the fix
        if revision != REVISION:
            stale[path] = path.parent / f"revision-{revision}" / path.name
    return stale


def stale_notice(experiments: Iterable[str]) -> str:
    """What to tell the user before those experiments run. Empty if nothing is stale."""
    copies = (copy for name in experiments for copy in stale_datasets(name).values())
    folders = ", ".join(dict.fromkeys(str(copy.parent) for copy in copies))
    return folders and (
        "Note: the results here are stale, since this snrbench gives other numbers for the same "
        f"settings. Every job runs again, training too. The old datasets are kept in {folders}"
    )


def keep_stale(experiment: str) -> None:
    """Copy the stale datasets aside. Other files are safe, since their names hold the revision."""
    from snrbench.store.files import atomic

    for path, copy in stale_datasets(experiment).items():
        with atomic(copy) as temporary:
            shutil.copy2(path, temporary)
