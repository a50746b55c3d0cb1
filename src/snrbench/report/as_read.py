"""What was read from the user's data, as the job that prepared them stored it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from snrbench.core.errors import UserError
from snrbench.store.files import read_attributes


def as_read(name: str, data: Mapping[str, Any]) -> dict[str, str] | None:
    """`data` is the experiment's section, whose fingerprint tells its file from older ones."""
    if not data.get("fingerprint"):
        return None
    for path in sorted(Path("results", name, "jobs").glob("data-*.nc")):
        with suppress(UserError):  # a damaged file of other settings must not cost the page
            stored = read_attributes(path)
            source = json.loads(stored["config"])["source"] if "as_read" in stored else None
            if source and source.get("fingerprint") == data.get("fingerprint"):
                return {"source": data.get("path") or data["name"], "text": stored["as_read"]}
    return None
