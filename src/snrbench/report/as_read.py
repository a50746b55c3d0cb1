"""What was read from an experiment's data, as the job that prepared them stored it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from snrbench.core.errors import UserError
from snrbench.data.sources import IMAGES
from snrbench.store.files import read_attributes

_TELLING = ("name", "fingerprint", "binarize", "fields")


def as_read(name: str, experiment: Mapping[str, Any]) -> dict[str, str] | None:
    """The experiment's folder may also hold the data of earlier settings."""
    data, model = experiment.get("data", {}), experiment["model"]
    # A user's model follows the data section, and a built-in one its likelihood.
    binary = model.get("likelihood") != "gaussian"
    if "code" in model:
        binary = bool(data.get("binarize", data.get("name") in IMAGES))
    for path in sorted(Path("results", name, "jobs").glob("data-*.nc")):
        with suppress(UserError):  # a damaged file of other settings must not cost the page
            if "as_read" not in (stored := read_attributes(path)):
                continue
            job = json.loads(stored["config"])
            if job["binary"] == binary and all(
                job["source"].get(k) == data.get(k) for k in _TELLING
            ):
                return {"source": data.get("path") or data["name"], "text": stored["as_read"]}
    return None
