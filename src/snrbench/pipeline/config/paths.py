"""Finding the files that a config names."""

import os
from collections.abc import Sequence
from pathlib import Path

from snrbench.core.errors import UserError


class Folders:
    """Where a relative path starts: beside the config, or in the working directory."""

    def __init__(self, beside: Sequence[Path] = ()):
        self.beside = beside

    def resolve(self, typed: str) -> str:
        """The path from the working directory. Every path in a config goes through this."""
        path = Path(os.path.expanduser(typed))  # noqa: PTH111, since pathlib's fails on ~name.csv
        places = [path, *(folder / path for folder in self.beside)]
        found = {place.resolve(): place for place in reversed(places) if place.exists()}
        if len(found) > 1:
            first, second, *_ = found
            raise UserError(f"{typed} may be {first} or {second}. Give the whole path")
        if not found:
            beside = "".join(f"beside the config ({one}) or " for one in dict.fromkeys(self.beside))
            where = f" {beside}in the working directory ({Path.cwd()})"
            raise UserError(f"there is no {typed}{'' if path.is_absolute() else where}")
        return str(path) if path.exists() else str(*found)
