"""Noting the files that a user's code imports or reads while it runs, by Python's audit events."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from snrbench.plugins.code import is_released

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/")  # these differ between a cluster's nodes
# These modules read files only to learn about the code, as for a traceback or a version.
_INSPECTORS = ("linecache", "importlib.metadata", __name__)


class Watch:
    def __init__(self, files: Mapping[str, set[Path]]):
        self._code = {owner: set(own) for owner, own in files.items()}
        self._read: dict[str, set[Path]] = {owner: set() for owner in files}
        self._skipped = {file for own in files.values() for file in own}

    def read_by(self, owner: str) -> set[Path]:
        """The paths as they were opened. A file that the code writes too is no input of its."""
        return {path for path in self._read[owner] if path.resolve() not in self._skipped}

    def note(self, name: str, frame: FrameType | None, runs: bool, writes: bool) -> None:
        path = Path(name)
        if name.startswith(_SYSTEM) or "__pycache__" in path.parts:
            return
        for owner in self._owners(frame):
            if writes:
                self._skipped.add(path.resolve())
            elif not is_released(name):
                self._read[owner].add(path)
                self._code[owner] |= {path.resolve()} if runs else set()

    def _owners(self, frame: FrameType | None) -> list[str]:
        """Those of the innermost user's frame. What a library reads on import is its own."""
        while frame and frame.f_globals.get("__name__") not in _INSPECTORS:
            file = _resolved(frame.f_code.co_filename)
            owners = [owner for owner, own in self._code.items() if file in own]
            if owners or frame.f_code.co_name == "<module>":
                return owners
            frame = frame.f_back
        return []


_watches: list[Watch] = []


@cache
def _resolved(name: str) -> Path:
    return Path(name).resolve()


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "exec") or not _watches:
        return
    # A module may come from cached bytecode, so only its `exec` is sure to name its source.
    runs = event == "exec"
    name = getattr(arguments[0], "co_filename", None) if runs else arguments[0]
    if isinstance(name, str | bytes | os.PathLike):
        writes = not runs and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        _watches[-1].note(os.fsdecode(name), sys._getframe().f_back, runs, writes)


@cache
def _listen() -> None:
    sys.addaudithook(_hook)  # it can't be removed


@contextmanager
def watching(files: Mapping[str, set[Path]]) -> Iterator[Watch]:
    """`files` has the resolved source files of each owner, such as a model or an estimator."""
    if files:
        _listen()
    _watches.append(watch := Watch(files))
    try:
        yield watch
    finally:
        _watches.pop()
