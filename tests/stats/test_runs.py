"""Comparing trained runs."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from snrbench.stats.runs import compare_runs


def scored(points, validation, rates, labels=None):
    """A training.nc of one estimator, from points [run, seed, point] and validation [run, seed]."""
    dims = "run", "seed"
    variables = {
        f"point_{name}": ((*dims, "point"), points) for name in ("log_likelihood", "iwae_64")
    }
    variables |= {"log_likelihood": (dims, points.mean(-1)), "log_likelihood_se": 0.0}
    variables["validation_log_likelihood"] = dims, np.array(validation, float)
    along = {name: ("run", [1] * len(rates)) for name in ("M", "K")}
    along["estimator"] = "run", labels or ["iwae"] * len(rates)
    return compare_runs(xr.Dataset(variables, along | {"run": rates}).expand_dims("backend"))


def test_runs_are_compared_as_a_paired_t_test_does():
    random = np.random.default_rng(0)
    points = random.normal(size=(2, 5, 30)) + 10 * random.normal(size=(5, 1))
    points[1, 4] = np.nan
    result = scored(points, np.zeros((2, 5)), ["a", "b"]).squeeze("backend")
    pair, (a, b) = result.sel(run="a", baseline="b"), points[:, :4]
    ends = pair.log_likelihood_difference_low, pair.log_likelihood_difference_high
    np.testing.assert_allclose(ends, stats.ttest_rel(a.mean(1), b.mean(1)).confidence_interval())
    assert pair.log_likelihood_difference_se == pytest.approx(stats.sem((a - b).mean(0)))
    assert pair.paired_seeds == 4
    assert result.log_likelihood_sd.sel(run="b") == pytest.approx(b.mean(1).std(ddof=1))


@pytest.mark.parametrize(
    ("validation", "chosen"),
    [
        ([[-3, -3], [-1, -2], [-2, -2]], [False, True, False]),
        ([[-3, -3], [-1, np.nan], [-2, -2]], [False, False, True]),
        (np.full((3, 2), np.nan), [False] * 3),
    ],
)
def test_the_learning_rate_is_chosen_in_validation_and_never_by_the_test(validation, chosen):
    best_on_test = np.array([0.0, -5, -9])[:, None, None] + np.zeros((3, 2, 4))
    assert scored(best_on_test, validation, ["a", "b", "c"]).selected.values.tolist() == [chosen]


def test_two_spellings_of_an_estimator_compete_for_one_learning_rate():
    runs = scored(
        np.zeros((2, 2, 4)), [[-2, -2], [-1, -1]], ["a", "b"], ["ciwae", "ciwae:beta=0.5"]
    )
    assert runs.selected.values.tolist() == [[False, True]]
