"""Where the CPU's time goes in the PyTorch backend."""

import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from torch.profiler import ProfilerActivity, profile

from benchmarks import calls, snr, stacks
from benchmarks.problems import training
from benchmarks.race import Work, seconds, table
from snrbench.backends.torch.gradients.sampler import TorchSampler
from snrbench.measurement import reference

BUILT_IN = {
    "normals": {"normal_"},
    "matrix products": {"mm", "addmm", "bmm", "baddbmm", "mv"},
    "gathering the kept entries": {"index_select", "index", "_embedding_bag_forward_only"},
    "Adam": {"_fused_adam_"},
}


def shares(work: Work) -> list[str]:
    work.run()
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        start = time.perf_counter()
        work.run()
        whole = 1e6 * (time.perf_counter() - start)
    spent = {
        one.key.removeprefix("aten::"): one.self_cpu_time_total for one in profiler.key_averages()
    }
    parts = [sum(spent.get(name, 0) for name in names) for names in BUILT_IN.values()]
    parts += [sum(spent.values()) - sum(parts), whole - sum(spent.values())]
    return [f"{part / whole:.0%}" for part in parts]


def stages(work: Work) -> list[str]:
    """The shares of a whole call that the replicates, the weights' tail and all the rest take."""
    spent = [0.0, 0.0]

    def timed(place: int, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start, found = time.perf_counter(), function(*arguments)
            spent[place] += time.perf_counter() - start
            return found

        return call

    with (
        patch.object(TorchSampler, "gradients", timed(0, TorchSampler.gradients)),
        patch.object(reference, "pareto_k", timed(1, reference.pareto_k)),
    ):
        whole = seconds(work.run)
    return [f"{part / whole:.0%}" for part in (*spent, whole - sum(spent))]


def tables(device: str) -> list[str]:
    rows = [[title, *shares(snr.built_in(device, case))] for title, case in snr.CASES.items()]
    for K, steps in {1: 60, 64: 15}.items():
        rows.append(
            [f"A training step, K = {K}", *shares(training("torch", device, "iwae", 1, K, steps))]
        )
    stack = stacks.epoch(device, stacks.DIGITS, 40, next(iter(stacks.CASES.values())), True)
    rows.append(["A stack of 16 digits VAEs, K = 16", *shares(stack)])
    whole = [[title, *stages(calls.call(device, *case))] for title, case in calls.CASES.items()]
    return [
        table(["work", *BUILT_IN, "other operations", "NumPy and Python"], rows),
        table(
            ["a whole call", "the replicates", "the weights' tail", "checks and statistics"], whole
        ),
    ]
