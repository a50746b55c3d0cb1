"""The study's lock, each job's lock, and the record of its attempt, for `snrbench status`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from snrbench.core.errors import UserError
from snrbench.core.memory import named_limit, naming_the_limit

STATE_FOLDER = Path(".snakemake", "snrbench")
_ATTEMPTS = STATE_FOLDER / "attempts"
_KILLED = "it was killed, perhaps for its time or memory"


class Attempt(NamedTuple):
    running: bool
    log: str
    error: str


@contextmanager
def lock_directory() -> Iterator[None]:
    """Be the working directory's only study. The system frees the lock however this process ends.

    Snakemake's own lock outlives a kill, and then refuses the command that would resume the study.
    """
    lock = FileLock(Path(".snakemake", "snrbench.lock"))
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"another snakemake is running in {Path.cwd()}. Wait for it, or use --directory"
        ) from None
    with held:
        yield


@contextmanager
def waiting_for(lock: FileLock, holder: str) -> Iterator[None]:
    """Hold the lock. The system frees it when its process dies, however that happens."""
    try:
        lock.acquire(timeout=1)
    except Timeout:
        print(f"Waiting for another process that {holder}", file=sys.stderr, flush=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _record(output: Path) -> Path:
    return _ATTEMPTS / f"{output}.json"


def _lock(output: Path) -> FileLock:
    return FileLock(STATE_FOLDER / "locks" / output)


@contextmanager
def attempt(output: Path, log: str) -> Iterator[None]:
    """Be the only job that makes `output`, and leave a record unless that succeeds."""
    record = _record(output)
    record.parent.mkdir(parents=True, exist_ok=True)
    with waiting_for(_lock(output), f"makes {output}"):
        limit = named_limit()
        record.write_text(json.dumps([log, f"{_KILLED}, under {limit}" if limit else _KILLED]))
        try:
            with naming_the_limit():
                yield
        except (Exception, SystemExit) as error:
            with suppress(OSError):  # a full disk must not hide the error
                record.write_text(json.dumps([log, str(error) or type(error).__name__]))
            raise
        record.unlink(missing_ok=True)


def last_attempt(output: Path) -> Attempt | None:
    """The attempt that is running or has failed. None if the job is waiting, or is done."""
    try:
        log, error = json.loads(_record(output).read_text())
    except (FileNotFoundError, ValueError):  # also while it is being written
        return None
    try:
        with _lock(output).acquire(blocking=False):
            return Attempt(False, log, error)
    except Timeout:
        return Attempt(True, log, "")


def forget_failures() -> None:
    """Drop the records of failed attempts, when Snakemake starts again."""
    for record in list(_ATTEMPTS.rglob("*.json")):
        found = last_attempt(record.relative_to(_ATTEMPTS).with_suffix(""))
        if found and not found.running:
            record.unlink(missing_ok=True)
