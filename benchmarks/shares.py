"""Where the CPU's time goes in the PyTorch backend."""

import time

from torch.profiler import ProfilerActivity, profile

from benchmarks import snr
from benchmarks.problems import training
from benchmarks.race import Work, table

BUILT_IN = {
    "normals": {"normal_"},
    "matrix products": {"mm", "addmm", "bmm", "mv"},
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


def tables(device: str) -> list[str]:
    rows = [[title, *shares(snr.built_in(device, case))] for title, case in snr.CASES.items()]
    for K, steps in {1: 60, 64: 15}.items():
        rows.append(
            [f"A training step, K = {K}", *shares(training("torch", device, "iwae", 1, K, steps))]
        )
    return [table(["work", *BUILT_IN, "other operations", "NumPy and Python"], rows)]
