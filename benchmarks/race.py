"""Timing contenders side by side, each in a process of its own."""

import gc
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from snrbench.core.models import Array

ROUNDS = 7
TOLERANCE = 1e-3  # between two contenders' results in float32, relative to their norm


class Work(NamedTuple):
    run: Callable[[], object]  # returns once the device has finished
    units: int = 1  # the replicates or steps in a run
    result: Array | None = None  # rows that must match the other contenders', on shared noise


Contender: TypeAlias = Callable[[], Work]


class Timing(NamedTuple):
    seconds: Array  # for one unit, in each round
    peak: int  # the process's largest resident size, in bytes


def race(
    contenders: Mapping[str, Contender], rounds: int = ROUNDS, warm: bool = True, equal: bool = True
) -> dict[str, Timing]:
    """They take turns in each round, so a change in the machine's load falls on all of them.

    Their results must be `equal`. A first round to `warm` up, and to trace, isn't counted.
    """
    with ExitStack() as stack:
        pools = {
            name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for name in contenders
        }
        started = {name: pools[name].submit(_start, make) for name, make in contenders.items()}
        ready = {name: future.result() for name, future in started.items()}
        if equal:
            check_equal({name: found for name, (_, found) in ready.items() if found is not None})
        times = np.array(
            [[pool.submit(_time).result() for pool in pools.values()] for _ in range(warm + rounds)]
        )
        return {
            name: Timing(own[warm:] / ready[name][0], pools[name].submit(peak).result())
            for name, own in zip(pools, times.T, strict=True)
        }


def race_here(contenders: Mapping[str, Contender], rounds: int = ROUNDS) -> dict[str, Timing]:
    """`race` in this process, for when starting one for each would take longer than the work."""
    works = {name: make() for name, make in contenders.items()}
    check_equal({name: one.result for name, one in works.items() if one.result is not None})
    times = np.array([[seconds(one.run) for one in works.values()] for _ in range(1 + rounds)])
    pairs = zip(works.items(), times.T, strict=True)
    return {name: Timing(own[1:] / one.units, peak()) for (name, one), own in pairs}


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def check_equal(results: Mapping[str, Array]) -> None:
    for name, found in results.items():
        first, expected = next(iter(results.items()))
        gaps = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
        if not gaps.max() <= TOLERANCE:
            raise AssertionError(f"{name} and {first} differ by {gaps.max():.2g} of their norm")


_held: list[Work] = []  # in a contender's process


def _start(make: Contender) -> tuple[int, Array | None]:
    gc.set_threshold(200_000)  # as in a job, for every contender
    _held.append(make())
    return _held[0].units, _held[0].result


def _time() -> float:
    return seconds(_held[0].run)


def peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def duration(seconds: float | Array) -> str:
    """The median."""
    value = float(np.median(seconds))
    units = {"years": 31_557_600, "days": 86_400, "h": 3600, "s": 1, "ms": 1e-3}
    unit, size = next((pair for pair in units.items() if value >= pair[1]), ("µs", 1e-6))
    return f"{figure(value / size)} {unit}"


def ratio(slow: Timing, fast: Timing) -> str:
    """The median over the rounds, and the quartiles."""
    low, middle, high = np.quantile(slow.seconds / fast.seconds, [0.25, 0.5, 0.75])
    return f"{figure(middle)}× ({figure(low)}–{figure(high)})"


def gigabytes(timing: Timing) -> str:
    return f"{timing.peak / 1e9:.2f} GB"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
