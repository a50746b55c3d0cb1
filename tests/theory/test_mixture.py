"""The mixture's exact moments."""

import numpy as np
import pytest
from helpers import SCORED, cell_of, problem_for, theory_of

from snrbench.backends import load_backend
from snrbench.core.estimators import Estimator
from snrbench.core.models import Gmm
from snrbench.theory.moments import Unsolved


@pytest.mark.parametrize(
    ("name", "M", "K"),
    [
        ("torch", 3, 2),
        pytest.param("torch", 1, 40, marks=pytest.mark.slow),
        pytest.param("tfp", 2, 3, marks=pytest.mark.slow),
    ],
)
def test_the_mixtures_moments_are_the_enumerated_ones(name, M, K):
    backend = load_backend(name, "cpu", "float32")
    R, labels = 20_000, [*SCORED[:-1], "ovis", "vr_vimco:alpha=1"]
    cell = cell_of(backend, problem_for(Gmm(4), 2), labels, M, K, R)
    assert (abs(cell.grad_mean - cell.grad_mean_exact) < 5 * cell.grad_std_exact / R**0.5).all()
    error = abs(np.log(cell.grad_std / cell.grad_std_exact))
    assert (error < 5 * np.sqrt((cell.grad_kurtosis - 1) / (4 * R))).all()
    assert cell.bound_gap_low > 0


def test_on_the_mixture_vimco_falls_with_k_and_ovis_rises():
    theory = theory_of(problem_for(Gmm(offset=0.1), 2))
    for label, power in {"reinforce": -1.5, "vimco": -0.5, "ovis": 0.5, "rws": 0.5}.items():
        few, many = (theory.exact(Estimator(label), 1, K) for K in (200, 800))
        change = (many.mean["b"] / many.std["b"]) / (few.mean["b"] / few.std["b"])
        assert np.log(change) / np.log(4) == pytest.approx(power, abs=0.05)
        assert np.subtract(*Estimator(label).exponents("phi", "K")) == power
    with pytest.raises(Unsolved, match="too many ways"):
        theory.exact(Estimator("ovis"), 1, 10_000)
