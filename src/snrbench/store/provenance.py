"""The attributes that say where a dataset came from."""

import json
import platform
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from snrbench.core.models import Model
from snrbench.store.layout import FORMAT_VERSION
from snrbench.store.revision import revision

Attributes: TypeAlias = dict[str, Any]

_PACKAGES = ["snrbench", "numpy", "xarray", "netCDF4", "scikit-learn"]
_BACKEND_PACKAGES = {"torch": ["torch"], "tfp": ["tensorflow", "tensorflow-probability"]}
_PER_JOB = ("git_commit", "device", "kernel")


class Computer(Protocol):
    """What is recorded of a backend."""

    name: str
    device: str
    kernel: str


def provenance(config: str, seed: int, backend: Computer | None = None) -> Attributes:
    """The attributes of a dataset made here. They have no time stamp, so a rerun is identical."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES + (_BACKEND_PACKAGES[backend.name] if backend else []):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "format_version": FORMAT_VERSION,
        "revision": revision("measure_snr"),  # of a Python call. A job replaces it with its own
        "config": config,
        "seed": seed,
        "versions": json.dumps(versions),
        "git_commit": _git_commit(),
        "device": backend.device if backend else "cpu",
        "kernel": backend.kernel if backend else "NumPy",
    }


def combined_provenance(config: str, seed: int, parts: Sequence[Attributes]) -> Attributes:
    """The attributes of a dataset collected from `parts`: every distinct value among theirs."""
    versions: dict[str, list[str]] = {}
    for attributes in parts:
        for package, version in json.loads(attributes["versions"]).items():
            versions.setdefault(package, []).append(version)
    return {
        "format_version": FORMAT_VERSION,
        "revision": max((attributes["revision"] for attributes in parts), default=1),
        "config": config,
        "seed": seed,
        "versions": json.dumps({package: _distinct(found) for package, found in versions.items()}),
    } | {key: _distinct([attributes[key] for attributes in parts]) for key in _PER_JOB}


def _distinct(values: Sequence[str]) -> str:
    return "; ".join(sorted({part for value in values for part in value.split("; ")}))


@cache
def _git_commit() -> str:
    checkout = Path(__file__).parents[3]
    # An installed copy may lie inside someone else's repository.
    if (checkout / ".git").exists() and (checkout / "src" / "snrbench").is_dir():
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        with suppress(OSError, subprocess.CalledProcessError):
            done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True)
            return done.stdout.strip()
    return "unknown"


def model_notes(model: Model) -> dict[str, str]:
    """The attribute that says what a user's model's numbers include, a sentence to a line."""
    return {"model_notes": "\n".join(model.notes)} if model.notes else {}
