"""The checks that the doctor's job makes on its node."""

import fcntl
import gc
import math
import os
import shutil
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable

import numpy as np

from snrbench.pipeline.commands.doctor import files
from snrbench.pipeline.commands.doctor.files import Finding, Kind, Orders


def check_folder(kind: Kind, orders: Orders) -> Finding:
    import xarray as xr

    from snrbench.store.files import write_dataset

    written = xr.Dataset({"x": ("point", np.arange(3.0))})
    write_dataset(written, kind.file("nc"))
    if not xr.load_dataset(kind.file("nc")).equals(written):
        return Finding(False, "A netCDF file reads back differently")
    return Finding(True, "The node reads and writes it, netCDF files too")


def check_locks(kind: Kind, orders: Orders) -> Finding:
    risk = "Two jobs could then write one checkpoint"
    with files.HELD_LOCK.open() as file:
        try:
            # Shared, so that one of these jobs can't take another's lock for the doctor's.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            if socket.gethostname() == orders.host:
                return Finding(True, "They hold on this machine. No other node was tried")
            return Finding(True, f"The node sees a lock that {orders.host} holds")
        except OSError as error:
            return Finding(False, f"The file system has no flock: {error.strerror}. {risk}")
    return Finding(False, f"The node doesn't see a lock that {orders.host} holds. {risk}")


def check_gpu(kind: Kind, orders: Orders) -> Finding:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    given = f"CUDA_VISIBLE_DEVICES is {'not set' if visible is None else repr(visible)}"
    if kind.device == "cpu":
        return Finding(None, f"The config has device: cpu. {given}")
    said = "nvidia-smi is missing"
    if shutil.which("nvidia-smi"):
        command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        reply = subprocess.run(command, capture_output=True, text=True, timeout=60)
        said = (reply.stdout + reply.stderr).strip().partition("\n")[0] or "nvidia-smi lists none"
        if reply.stdout.strip() and not reply.returncode:
            name, _, driver = said.rpartition(", ")
            return Finding(visible != "", f"{name}, with driver {driver}. {given}")
    return Finding(False, f"The node has no GPU that works: {said.rstrip('.')}. {given}")


def check_framework(kind: Kind, orders: Orders) -> Finding:
    from snrbench.backends import load_backend
    from snrbench.core.models import Vae
    from snrbench.data import Data
    from snrbench.training.checkpoints import Checkpoint
    from snrbench.training.loop import train
    from snrbench.training.recipe import Recipe

    backend, model = load_backend(kind.backend, kind.device, orders.dtype), Vae(6, 2, (4,))
    x = np.random.default_rng(0).random((8, model.features))
    data, recipe = Data(x, x[:0], binarize=True), Recipe("iwae", 1, 4, 1e-3, "constant", 2, 0)
    end = train(backend, model, data, recipe, Checkpoint.start(model.initial(x, 0)), 1)
    if not math.isfinite(end.train_bound[-1]):
        return Finding(False, f"A tiny VAE's bound is not finite on {backend.device}")
    return Finding(True, f"It trains a tiny VAE on {backend.device}")


def examine(kind: Kind, orders: Orders) -> None:
    """Store each finding at once, since a broken driver may crash the process."""
    checks: dict[str, Callable[[Kind, Orders], Finding]] = {
        "folder": check_folder,
        "locks": check_locks,
        **({"GPU": check_gpu} if kind.gpu else {}),
        kind.backend: check_framework,
    }
    found = {"queue": Finding(True, f"The job ran on {socket.gethostname()}")}
    log = kind.file("log")
    for name, check in checks.items():
        found[name] = Finding(False, f"The job ended during this check. See {log}")
        files.write_findings(kind.file("json"), found)
        try:
            found[name] = check(kind, orders)
        except Exception as error:
            traceback.print_exc()
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            found[name] = Finding(False, f"{reason}. See {log}")
    if kind.gpu and found["GPU"].works is False and found[kind.backend].works:
        found["GPU"] = Finding(True, "The framework finds one, though nvidia-smi doesn't")
    files.write_findings(kind.file("json"), found)


if __name__ == "__main__":
    gc.disable()  # it would spend seconds on a framework's objects
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")  # as in a study's jobs
    given_orders = files.read_orders()
    examine(given_orders.kinds[sys.argv[1]], given_orders)
    gc.freeze()
