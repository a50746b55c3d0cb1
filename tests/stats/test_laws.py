"""Fitted exponents and their verdicts."""

import numpy as np
import pytest
import xarray as xr
from helpers import cell_of, drawn_problem
from hypothesis import given, settings
from hypothesis import strategies as st

from snrbench.stats import laws

K = np.array([1, 10, 30, 100, 300, 1000])


def line(values, error=0.01, ess=K / 2, pareto_k=0.0, bend=1):
    """iwae's SNR(φ) along K, with a relative half interval of `error`."""
    value = xr.DataArray(np.atleast_2d(values), {"K": K}, ["line", "K"])
    value = value.expand_dims(estimator=["iwae"], part=["phi"])
    ends = {"": 1, "_low": max(1 - error, 0), "_high": 1 + error}
    variables = {
        name + end: value * f for name in laws.QUANTITIES.values() for end, f in ends.items()
    }
    variables |= {name: v * bend for name, v in variables.items() if not name.startswith("snr")}
    snr = xr.Dataset(variables | {"ess": ("K", ess), "pareto_k": pareto_k})
    snr = snr.assign_coords(parameter=("coordinate", ["b"]), role=("coordinate", ["phi"]))
    return laws.laws(snr, "K").sel(quantity="snr").squeeze()


@settings(max_examples=5)  # a fit takes as long for ten lines as for one
@given(st.lists(st.tuples(st.floats(-2, 2), st.floats(1e-3, 1e3)), min_size=10, max_size=10))
def test_a_power_law_is_recovered_on_the_last_decade(pairs):
    powers, scales = np.array(pairs).T
    found = line(scales[:, None] * K ** powers[:, None])
    np.testing.assert_allclose(found.K_exponent, powers, rtol=0, atol=1e-9)
    assert ((found.K_exponent_first == 100) & (found.K_exponent_last == 1000)).all()


@pytest.mark.parametrize(
    ("values", "options", "verdict"),
    [
        (K**-0.5, {}, "agrees"),
        (K**0.5, {}, "disagrees"),
        (K**0.5, {"bend": 1 / (K + 300)}, "not yet asymptotic"),
        ((K + 300) ** -0.5, {}, "not yet asymptotic"),
        (K**-0.05, {"ess": np.full(6, 2)}, "not yet asymptotic"),
        (K**-0.3, {"pareto_k": 0.6}, "not yet asymptotic"),
        (K**-0.5, {"error": 0.4}, "unresolved"),
        (K**-0.5, {"error": 2}, "unresolved"),
        (np.where(K == 1, 1, np.nan), {}, ""),
    ],
)
def test_verdicts(values, options, verdict):
    assert line(values, **options).K_exponent_verdict == verdict


def test_an_exponents_interval_has_its_coverage():
    draws = K**-0.5 * (1 + 0.02 * np.random.default_rng(0).normal(size=(4000, len(K))))
    value = xr.DataArray(draws, {"case": range(len(draws)), "K": K})
    half = 1.96 * 0.02 * value
    found = laws.fit(
        xr.Dataset({"y": value, "y_low": value - half, "y_high": value + half}), "y", "K"
    )
    assert 0.93 <= (abs(found.exponent + 0.5) <= found.half).mean() <= 0.97


def measured(backend, problem, axis, sizes, replicates):
    cells = [
        cell_of(
            backend,
            problem,
            ["iwae", "dreg"],
            **{"M": 1, "K": 1, axis: size},
            replicates=replicates,
        )
        for size in sizes
    ]
    return xr.concat(cells, axis, data_vars="minimal").assign(pareto_k=0.0).squeeze(drop=True)


@pytest.mark.slow
def test_the_papers_laws_and_their_mechanism(torch32):
    problem = drawn_problem(5, 8, offset=0.05)
    snr = measured(torch32, problem, "K", [100, 1000], 2000).sel(part=["theta", "phi"])
    in_K = laws.laws(snr, "K")
    exponents = in_K.K_exponent.sel(quantity="snr").transpose("estimator", "part")
    np.testing.assert_allclose(exponents, [[0.5, -0.5], [0.5, 0.5]], atol=0.05)
    assert (in_K.K_exponent_verdict == "agrees").all()
    in_M = laws.laws(measured(torch32, problem, "M", [10, 100], 2000), "M")
    np.testing.assert_allclose(in_M.M_exponent.sel(quantity="snr"), 0.5, atol=0.05)

    snr = measured(torch32, problem, "K", [10, 100], 40_000).sel(estimator="iwae", target="log_p")
    for name, power in {"bound_gap": -1, "bias": -1, "noise": -0.5}.items():
        found = laws.fit(snr.sel(part="phi"), name, "K")
        assert abs(found.exponent - power) < 0.05 + found.half < 0.2
