"""Sharing out a workstation's GPUs. Snakemake counts them, but gives no job one of its own."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle

from filelock import FileLock, Timeout

from snrbench.pipeline.running.attempts import STATE_FOLDER

SHARED_GPUS = "SNRBENCH_SHARED_GPUS"  # lists them, where no scheduler shares them out
_VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, by CUDA's names for them."""
    if _VISIBLE in os.environ:
        return [name for name in map(str.strip, os.environ[_VISIBLE].split(",")) if name]
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(command, capture_output=True, text=True)
    return [] if done.returncode else done.stdout.split()


@contextmanager
def own_gpu() -> Iterator[None]:
    """Wait for a free device, and hide the others. Enter it before a framework is imported."""
    names = os.environ.get(SHARED_GPUS, "").split()
    if not names:
        yield
        return
    for place, name in cycle(enumerate(names)):
        lock = FileLock(STATE_FOLDER / f"gpu-{place}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
            os.environ[_VISIBLE] = name
            break
        if place == len(names) - 1:
            time.sleep(0.2)
    try:
        yield
    finally:
        lock.release()
