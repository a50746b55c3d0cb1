"""One study at a time in a working directory."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from snrbench.core.errors import UserError


def lock_directory() -> BaseFileLock:
    """Take a lock that the system frees when this process ends, however it ends.

    Snakemake's own lock outlives a kill, and then refuses the command that would resume the study.
    """
    lock = FileLock(Path(".snakemake", "snrbench.lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"another snakemake is running in {Path.cwd()}. Wait for it, or use --directory"
        ) from None
    return lock
