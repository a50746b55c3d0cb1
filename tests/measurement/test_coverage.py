"""How often the 95% intervals hold the exact value.

Each case is its own problem on its own noise, and gives one coordinate of one estimator, so the
cases are independent. With `-s`, the tests print the rates.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import Estimator, Noise, drawn_problem, theory_of

from snrbench.backends import load_backend
from snrbench.core.streams import stream, stream_key
from snrbench.measurement.problem import Cell
from snrbench.measurement.sampling import Measurement
from snrbench.stats import bias
from snrbench.stats.signal import QUANTILES

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("coverage")]

CASES, REPLICATES = 4000, 400
SOLVED, UNBIASED = ("vae", "iwae", "piwae", "dreg", "stl"), Estimator("iwae")


def run_case(backend, case):
    """Each statistic's name, interval and exact value."""
    random = stream(case, "case")
    K = round(1000 ** random.random() ** 2)  # from 1 to 1000, and the dear ones seldom
    M, dim = int(random.integers(1, 3)), int(random.choice([2, 5, 20], p=[0.45, 0.45, 0.1]))
    problem = drawn_problem(dim, 1, offset=random.choice([0.01, 0.1, 0.3]), seed=case)
    estimator, part = (
        Estimator(random.choice(SOLVED)),
        problem.parts[random.choice(["theta", "phi"])],
    )
    noise = Noise(backend, stream_key(case, "coverage"))
    measured = Measurement(problem, noise, [estimator], Cell(M, K, REPLICATES))
    signal, unbiased = measured.signals([estimator, UNBIASED])

    theory = theory_of(problem)
    mean, std = (problem.flatten(v)[part] for v in theory.exact(estimator, M, K))
    snr, entry, summaries = abs(mean) / std, random.integers(len(part)), signal.summaries(part)
    yield "snr", [end[part[entry]] for end in signal.snr()], snr[entry]
    yield "snr_mean", summaries["snr_mean"], snr.mean()
    yield "signal", summaries["signal"], abs(mean).mean()
    yield "noise", summaries["noise"], std.mean()
    q = random.integers(len(QUANTILES))
    yield (
        "snr_quantile",
        [end[q] for end in summaries["snr_quantile"]],
        np.quantile(snr, QUANTILES[q]),
    )

    target = problem.flatten(theory.exact(UNBIASED, M, K).mean)[part]
    found, distance = (
        bias.against(signal, unbiased.mean_resamples, part),
        np.linalg.norm(mean - target),
    )
    yield "mse", found["mse"], distance**2 + std @ std
    if distance > 1e-9:
        yield "bias", found["bias"], distance
        # For φ the two are parallel, and rounding can put their cosine above 1.
        cosine = min(mean @ target / np.linalg.norm(mean) / np.linalg.norm(target), 1)
        yield "cosine", found["cosine"], cosine


def is_resolved(name, low, high):
    """An interval that reaches the end of its range can miss on one side only."""
    return bool(high < 1 if name == "cosine" else low > 0)


@pytest.fixture(scope="module")
def cases():
    backend = load_backend("torch", "cpu", "float32")
    rows = [
        (name, is_resolved(name, low, high), bool(low <= exact <= high))
        for case in range(CASES)
        for name, (_, low, high), exact in run_case(backend, case)
    ]
    return pd.DataFrame(rows, columns=["name", "resolved", "covered"])


@pytest.mark.parametrize(("name", "fewest"), [("snr", 1000), ("cosine", 150)])
def test_where_it_is_resolved_and_where_it_is_not(cases, name, fewest):
    rates = cases[cases.name == name].groupby("resolved").covered.agg(["mean", "size"])
    print(name, rates)
    assert rates["size"].min() >= fewest
    assert 0.93 <= rates["mean"][True] <= 0.97
    assert rates["mean"][False] >= 0.93


@pytest.mark.parametrize("name", ["snr_mean", "snr_quantile", "signal", "noise", "mse", "bias"])
def test_a_summary_over_correlated_coordinates(cases, name):
    # With one point, each row of A's gradient is a multiple of b's: as correlated as can be.
    covered = cases[cases.name == name].covered
    print(name, covered.mean(), len(covered))
    assert 0.93 <= covered.mean() <= 0.985
