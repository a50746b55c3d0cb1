"""The exact solution, against stored values, closed forms and simulation."""

import numpy as np
import pytest
from helpers import ALL, cell_of, drawn_problem, reference, theory_of
from hypothesis import given, settings
from hypothesis import strategies as st

from snrbench.core.estimators import IWAE, Estimator
from snrbench.theory.moments import Unsolved
from snrbench.theory.point import Sums, point_moments

SOLVED = [label for label in ALL if not label.startswith("tvo")]


@pytest.mark.parametrize("file", ["small", "one-point"])
def test_the_stored_exact_values(file):
    problem, content = reference(file)
    theory = theory_of(problem)
    for estimator, parameters in content["exact"].items():
        for row, K in enumerate(content["K"]):
            moments = theory.exact(Estimator(estimator), 1, K)._asdict()
            for parameter, exact in parameters.items():
                for name, values in moments.items():
                    np.testing.assert_allclose(values[parameter].ravel(), exact[name][row], 1e-7)


@pytest.mark.parametrize(
    ("dim", "variance", "offset"),
    [
        (1, 0.1, 0.5),
        pytest.param(2, 0.25, 0.3, marks=pytest.mark.slow),
        (3, 0.5, 0.3),
        pytest.param(4, 20, 0.3, marks=pytest.mark.slow),
        pytest.param(3, 2 / 3, 4, marks=pytest.mark.slow),
        pytest.param(1000, 2 / 3, 0.002, marks=pytest.mark.slow),
    ],
)
def test_simulation_agrees_at_the_edges(torch64, short_fit, dim, variance, offset):
    R = 2000 if dim == 1000 else 20_000
    cell = cell_of(torch64, drawn_problem(dim, 2, offset, variance), SOLVED, 2, 3, R)
    # 85,000 comparisons at the largest dimension, so 5.5 standard errors.
    allowed = 5.5 * cell.grad_std_exact.fillna(cell.grad_std) / R**0.5 + 1e-12
    assert (abs(cell.grad_mean - cell.grad_mean_exact) < allowed).all()
    open_ = cell.grad_std_exact.isnull().any("coordinate").squeeze()
    assert open_.estimator[open_].values.tolist() == SOLVED[SOLVED.index("jvi") :]
    assert ((cell.snr_exact_reason != "") == open_).all()
    cell = cell.sel(estimator=~open_.values)
    noisy = cell.grad_std_exact > 1e-12  # at a variance of ½, stl has no noise at all
    error = abs(np.log((cell.grad_std / cell.grad_std_exact).where(noisy)))
    assert (error < 5.5 * np.sqrt((cell.grad_kurtosis - 1) / (4 * R))).where(noisy, True).all()
    assert (cell.grad_std.where(~noisy, 0) < 1e-12).all()


@settings(max_examples=15)
@given(st.integers(1, 20), st.floats(0.45, 1), st.integers(1, 9))
def test_the_leading_terms_are_the_limit(dim, variance, M):
    theory = theory_of(drawn_problem(dim, 3, 0.02, variance))
    for exact, leading in zip(
        theory.exact(Estimator("iwae"), M, 10**6), theory.leading(IWAE, M, 10**6), strict=True
    ):
        for name, values in exact.items():
            assert np.linalg.norm(values - leading[name]) < 1e-3 * np.linalg.norm(values)


def test_dreg_keeps_its_digits_at_a_million_samples():
    theory = theory_of(drawn_problem(20, 1))
    large, largest = (
        theory.exact(Estimator("dreg"), 1, K).std["b"] * K**1.5 for K in (10**5, 10**6)
    )
    np.testing.assert_allclose(large, largest, rtol=2e-4)


def test_interpolating_over_many_points_loses_nothing():
    distances = np.random.default_rng(0).uniform(0, 4, 600)
    together = np.array(point_moments(distances, 5, 2 / 3, 1000, Sums()))
    for i in (0, 1, distances.argmin(), distances.argmax()):
        alone = np.array(point_moments(distances[[i]], 5, 2 / 3, 1000, Sums()))
        np.testing.assert_allclose(together[:, i], alone[:, 0], rtol=1e-6)


def test_past_the_stated_distance_there_is_a_reason_and_still_a_measurement(torch32):
    cell = cell_of(torch32, drawn_problem(3, 1, offset=100), ["iwae"], 1, 5, 50)
    assert cell.snr_exact.isnull().all()
    assert "past the limit of 100" in cell.snr_exact_reason.item()
    assert np.isfinite(cell.snr).all()


def test_the_theorem_needs_four_moments():
    with pytest.raises(Unsolved, match="3/8"):
        theory_of(drawn_problem(2, 1, variance=0.375)).leading(IWAE, 1, 10)


@pytest.mark.parametrize("label", [*ALL[:9], "rws", "vr_iwae:alpha=0", "vr_dreg:alpha=0"])
def test_the_predicted_exponents_are_the_exact_solutions(label):
    estimator, theory = Estimator.parse(label), theory_of(drawn_problem(2, 1, 0.1))
    few, many = (theory.exact(estimator, 1, K) for K in (10**4, 10**5))
    for role, name in {"theta": "mu", "phi": "b"}.items():
        slopes = [np.log10(b[name][0] / a[name][0]) for a, b in zip(few, many, strict=True)]
        assert slopes == pytest.approx(estimator.exponents(role, "K"), abs=0.01)
