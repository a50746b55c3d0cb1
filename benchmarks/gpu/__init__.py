"""Check and time snrbench on a GPU, in under 8 minutes. Without one, it runs small on the CPU."""

import argparse
import multiprocessing
import time
import traceback
from collections.abc import Iterator, Sequence
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import torch

# Each part's module, and the seconds after which it is stopped. They add up to 450.
PARTS = {"agreement": 70, "repeats": 60, "speed": 140, "requests": 90, "paper": 90}
PASSED, FAILED = "passed", "**FAILED**"


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}. Default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="Default: cuda if there is one")
    parser.add_argument("--out", type=Path, default=Path("gpu-benchmark.md"))
    given = parser.parse_args(words)
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}. Choose from {', '.join(PARTS)}")
    if given.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")
    device = given.device or ("cuda" if torch.cuda.is_available() else "cpu")
    where = "**no GPU**: a small size on the CPU, whose figures say nothing of a GPU"
    where = torch.cuda.get_device_name() if device == "cuda" else where
    failures, start = 0, time.monotonic()
    with given.out.open("w", encoding="utf-8") as file:

        def say(line: str) -> None:
            for stream in (None, file):
                print(line, file=stream, flush=True)

        say(f"# PyTorch {torch.__version__} on {where}")
        for part in given.parts or PARTS:
            say(f"\n## {part}\n")
            for line in _lines(f"{__name__}.{part}", device, PARTS[part]):
                failures += FAILED in line
                say(line)
        say(f"\n{failures} failed, in {time.monotonic() - start:.0f} s.")
    return int(failures > 0)


def _lines(module: str, device: str, limit: float) -> Iterator[str]:
    """A part has a process of its own, since a CUDA error spoils all that follows it in one."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"{__name__}.work"])
    reader, writer = context.Pipe(duplex=False)
    process = context.Process(target=_run, args=(module, device, writer))
    end = time.monotonic() + limit
    process.start()
    writer.close()
    try:
        while reader.poll(max(0, end - time.monotonic())):
            yield reader.recv()
        yield f"\n{FAILED}: it was stopped after {limit} s."
    except EOFError:
        process.join()
        if process.exitcode:
            yield f"\n{FAILED}: its process ended with the status {process.exitcode}."
    finally:
        process.kill()


def _run(module: str, device: str, writer: Connection) -> None:
    try:
        for line in import_module(module).lines(device):
            writer.send(line)
    except Exception:
        writer.send(f"\n{FAILED}:\n\n```\n{traceback.format_exc()}```")
