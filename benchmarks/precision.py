"""The time to know `iwae`'s mean SNR for φ to 5%, at K = 1000 on the Gaussian model."""

import math
import time
from functools import partial

import numpy as np
from scipy import optimize, stats

from benchmarks import snr
from benchmarks.problems import gaussian
from benchmarks.race import duration, race, table
from snrbench.backends import load_backend
from snrbench.backends.noise import Noise
from snrbench.core.estimators import Estimator
from snrbench.core.models import Array
from snrbench.measurement.problem import Cell
from snrbench.measurement.sampling import Measurement
from snrbench.theory import exact_theory

K, ERROR = 1000, 0.05


def plug_in_replicates(exact: Array) -> float:
    """The fewest at which the bias alone of |mean| / sd, averaged over `exact`, is within ERROR."""

    def excess(log_R: float) -> float:
        error = math.exp(-log_R / 2)
        return stats.foldnorm.mean(exact / error).mean() * error / exact.mean() - 1 - ERROR

    return math.exp(optimize.brentq(excess, 0, 40))


def row(device: str, points: int, loops: int) -> list[str]:
    problem, iwae = gaussian(points), Estimator("iwae")
    noise, phi = Noise(load_backend("torch", device, "float32"), 0), problem.parts["phi"]
    start = time.perf_counter()
    measured = Measurement(problem, noise, [iwae], Cell(1, K, 102_400, ERROR))
    value, low, high = measured.signals([iwae])[0].summaries(phi)["snr_mean"]
    seconds = time.perf_counter() - start
    assert measured.stopped_by == "precision"

    theory = exact_theory(problem.model, problem.parameters, problem.x)
    exact = abs(np.divide(*map(problem.flatten, theory.exact(iwae, 1, K))))[phi]
    case = snr.Case(partial(gaussian, points), ("iwae",), K, (loops, 0, 0), 1)
    each = race({"loop": partial(snr.loop, device, case)}, rounds=3)["loop"].seconds
    needed = plug_in_replicates(exact)
    return [
        f"{points:,}",
        f"{exact.mean():.3g}",
        f"{value:.3g} ({low:.3g}–{high:.3g})",
        f"{measured.count:,} in {duration(seconds)}",
        f"{needed:.2g} in {duration(needed * each)}",
    ]


def tables(device: str) -> list[str]:
    header = ["points", "exact SNR", "measured", "snrbench's replicates", "plug-in, extrapolated"]
    return [table(header, [row(device, 1, 300), row(device, 1024, 1)])]
