"""What becomes of the datasets of another revision."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.store.revision import revision

_RULES = {
    "snr.nc": "collect_snr",
    "cost.nc": "measure_cost",
    "training.nc": "collect_training",
    "advice.nc": "collect_advice",
    "crosscheck.nc": "compare_backends",
}


def stale_datasets(experiment: str) -> dict[Path, Path]:
    """Each collected dataset of another revision, and the place for its copy."""
    stale = {}
    for path in sorted(Path("results", experiment).glob("*.nc")):
        from snrbench.store.files import read_attributes  # slow; a new study needs none

        try:
            stored = int(read_attributes(path).get("revision", 0))
        except UserError:
            continue  # the job that reads it names the fix
        if path.name in _RULES and stored != revision(_RULES[path.name]):
            stale[path] = path.parent / f"revision-{stored}" / path.name
    return stale


def stale_notice(experiments: Iterable[str]) -> str:
    """What to tell the user before those experiments run. Empty if nothing is stale."""
    stale = {path: copy for name in experiments for path, copy in stale_datasets(name).items()}
    names = ", ".join(dict.fromkeys(path.name for path in stale))
    folders = ", ".join(dict.fromkeys(str(copy.parent) for copy in stale.values()))
    return folders and (
        f"Note: some results here are stale ({names}), since this snrbench may give other numbers "
        f"for the same settings. They are made again, and the old ones are kept in {folders}"
    )


def keep_stale(experiment: str) -> None:
    """Copy the stale datasets aside. Other files are safe, since their names hold the revision."""
    from snrbench.store.files import atomic

    for path, copy in stale_datasets(experiment).items():
        with atomic(copy) as temporary:
            shutil.copy2(path, temporary)
