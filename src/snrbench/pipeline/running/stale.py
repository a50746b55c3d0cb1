"""What becomes of the datasets of another revision."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from snrbench.core.errors import UserError
from snrbench.pipeline.kinds import kind_of
from snrbench.store.files import atomic, read_attributes
from snrbench.store.revision import KINDS, revision


def stale_datasets(experiment: str) -> dict[Path, Path]:
    """Each collected dataset of another revision, and the place for its copy."""
    stale, rules = {}, {kind_of(rule).pattern: rule for rule in KINDS}
    for path in sorted(Path("results", experiment).glob("*.nc")):
        if rule := rules.get(f"results/{{experiment}}/{path.name}"):
            with suppress(UserError):  # if it is damaged, the job that reads it names the fix
                if (stored := int(read_attributes(path).get("revision", 0))) != revision(rule):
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
    for path, copy in stale_datasets(experiment).items():
        with atomic(copy) as temporary:
            shutil.copy2(path, temporary)
