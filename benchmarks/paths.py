"""What each fast path gains over its backend's general path."""

from functools import partial

from benchmarks.problems import PAPER, burda, gaussian, measuring
from benchmarks.race import Work, duration, race, ratio, table
from snrbench.backends import load_backend

# The problem, K, and the replicates in a round.
CASES = {
    "Gaussian, 8 points, K = 100": (partial(gaussian, 8), 100, 200),
    "Burda's VAE, K = 8": (burda, 8, 10),
}


def contender(name: str, device: str, case: str, fast: bool) -> Work:
    backend, (problem, K, R) = load_backend(name, device, "float32"), CASES[case]
    if not fast and name == "torch":
        from snrbench.backends.torch.paths import FAST_PATHS

        FAST_PATHS.clear()
    elif not fast:
        from snrbench.backends.tfp.runner import BuiltIn

        BuiltIn.has_fast_path = False
    return measuring(backend, problem(), PAPER, K, R)


def tables(device: str) -> list[str]:
    rows = []
    for name in ("torch", "tfp"):
        for case in CASES:
            way = partial(contender, name, device, case)
            general, fast = race(
                {"general": partial(way, False), "fast": partial(way, True)}
            ).values()
            times = duration(general.seconds), duration(fast.seconds)
            rows.append([case, name, *times, ratio(general, fast)])
    return [table(["a replicate", "backend", "general path", "fast path", "gain"], rows)]
