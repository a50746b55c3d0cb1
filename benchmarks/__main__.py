"""Time snrbench against plain loops. The whole takes about 20 minutes, on Linux."""

import argparse
import os
import sys
import time
from importlib import import_module

PARTS = ("snr", "paths", "precision", "training", "loss", "shares", "tfp", "scaling", "memory")
PARTS += ("calls", "stacks", "startup")


def main() -> None:
    if sys.argv[1:2] == ["gpu"]:
        sys.exit(import_module("benchmarks.gpu").main(sys.argv[2:]))
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog="`gpu` is a command of its own."
    )
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}. Default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for each contender. Default: 1")
    given = parser.parse_args()
    if unknown := set(given.parts).difference(PARTS):
        parser.error(f"there is no part {min(unknown)!r}. Choose from {', '.join(PARTS)}")
    if given.threads < 1:
        parser.error("--threads must be at least 1")
    # The contenders' processes inherit these, as a job does from Snakemake.
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = str(given.threads)
    for part in given.parts or PARTS:
        start = time.perf_counter()
        tables = import_module(f"benchmarks.{part}").tables(given.device)
        print(f"## {part}", *tables, sep="\n\n", end="\n\n", flush=True)
        print(f"{part} took {time.perf_counter() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
