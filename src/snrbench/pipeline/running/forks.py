"""Starting a job as a fork of a server that has imported its framework already.

Importing takes longer than most light jobs do. A forked job is still a process of its own, with
the command's folder, environment and output, so a failure costs that job alone. The first job that
needs a server starts it, and the servers end with Snakemake.
"""

import fcntl
import gc
import hashlib
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

SWITCH = "SNRBENCH_FORK"  # 0 starts each job afresh
_FOLDER = "SNRBENCH_SERVERS"  # where their sockets are. Only its owner may enter it
_STOPS = (signal.SIGINT, signal.SIGTERM)
# The slow imports of the jobs, which a server makes once for them all.
COMMON_IMPORTS = (
    "netCDF4",
    "snrbench.measurement.cells",
    "snrbench.pipeline.plan",
    "snrbench.pipeline.running.run",
    "snrbench.pipeline.running.training",
)
IMPORTS = {
    "torch": (*COMMON_IMPORTS, "snrbench.backends.torch.backend"),
    "tfp": (*COMMON_IMPORTS, "snrbench.backends.tfp.backend"),
    "none": (*COMMON_IMPORTS, "snrbench.pipeline.running.pages"),
}


def allow_servers(wanted: bool) -> TemporaryDirectory[str] | None:
    """Let the jobs that this process starts use servers, for as long as the result is held."""
    os.environ.pop(_FOLDER, None)  # a cluster's job must not leave its allocation for one
    # Elsewhere the system's libraries don't survive a fork.
    if not wanted or sys.platform != "linux" or os.environ.get(SWITCH) == "0":
        return None
    folder = TemporaryDirectory(f"-{os.getpid()}", "snrbench-", ignore_cleanup_errors=True)
    os.environ[_FOLDER] = folder.name
    return folder


def run_forked(settings: str, arguments: list[Any]) -> int | None:
    """The job's exit status, or None if no server took it."""
    if not (folder := os.environ.get(_FOLDER)):
        return None
    try:
        server = _connect(Path(folder), _backend(json.loads(settings)))
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([str(Path.cwd()), dict(os.environ), arguments]).encode() + b"\n")
        if not server.recv(1):
            return None
    except OSError:
        return None
    for number in _STOPS:
        signal.signal(number, lambda caught, _: server.send(bytes([caught])))
    with server, suppress(OSError, ValueError):
        if (status := int(server.recv(16))) < 0:
            print(f"The job was killed by {signal.Signals(-status).name}", file=sys.stderr)
        return status if status >= 0 else 128 - status
    print("The job's server has ended", file=sys.stderr)
    return 1


def _backend(settings: dict[str, Any]) -> str:
    for key in ("trained", "training", "setup"):
        settings = inner if isinstance(inner := settings.get(key), dict) else settings
    return str(settings.get("backend", "none"))


def _connect(folder: Path, backend: str) -> socket.socket:
    # Libraries read their number of threads when they are imported.
    kind = repr((sys.executable, backend, os.environ.get("OMP_NUM_THREADS")))
    address = folder / hashlib.sha256(kind.encode()).hexdigest()[:8]
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not address.exists():
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(address))
                listener.listen(1024)
                words = ["-P", "-m", "snrbench", "serve", backend, str(listener.fileno())]
                quiet: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
                subprocess.Popen([sys.executable, *words], pass_fds=[listener.fileno()], **quiet)
    (server := socket.socket(socket.AF_UNIX)).connect(str(address))
    return server


def serve(backend: str, descriptor: int) -> list[Any]:
    """Returns only in a forked job, with its arguments."""
    listener, folder = socket.socket(fileno=descriptor), Path(os.environ[_FOLDER])
    for module in IMPORTS[backend]:
        import_module(module)
    gc.freeze()  # a job's collector would copy every page of ours
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOPS}
    jobs: dict[int, socket.socket] = {}
    while jobs or _is_wanted(folder):
        ready, _, _ = select.select([listener, *jobs.values()], [], [], 0.02 if jobs else 0.5)
        _tend(jobs, ready)
        if listener not in ready:
            continue
        client, _ = listener.accept()
        _, streams, _, _ = socket.recv_fds(client, 1, 3)
        with client.makefile("rb") as file:
            request = file.readline()
        if request.endswith(b"\n"):
            with suppress(OSError):  # if the command is gone, `_tend` kills its job
                client.send(b".")
            if not (pid := os.fork()):
                for other in (listener, client, *jobs.values()):
                    other.close()
                for number, handler in handlers.items():
                    signal.signal(number, handler)
                return _take_over(streams, *json.loads(request))
            jobs[pid] = client
        for stream in streams:
            os.close(stream)
    shutil.rmtree(folder, ignore_errors=True)
    sys.exit()


def _is_wanted(folder: Path) -> bool:
    return folder.exists() and Path("/proc", folder.name.rpartition("-")[2]).exists()


def _tend(jobs: dict[int, socket.socket], ready: list[socket.socket]) -> None:
    """Tell each command when its job ends, and pass on its signals. A killed one kills its job."""
    for pid, client in list(jobs.items()):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            with jobs.pop(pid), suppress(OSError):
                client.send(b"%d" % os.waitstatus_to_exitcode(status))
        elif client in ready:
            told = b""
            with suppress(OSError):
                told = client.recv(1)
            os.kill(pid, told[0] if told else signal.SIGKILL)


def _take_over(
    streams: list[int],
    folder: str,
    environment: dict[str, str],
    arguments: list[Any],
) -> list[Any]:
    for place, stream in enumerate(streams):
        os.dup2(stream, place)
        os.close(stream)
    os.chdir(folder)
    os.environ.update(environment)
    del os.environ[_FOLDER]
    return arguments
