"""From scores to places, and whether stored ones hold."""

import numpy as np
import pytest
import xarray as xr

from snrbench.compare.suite.board import best_rates, ranked
from snrbench.compare.suite.check import disagreement

NAN, LUCK = np.nan, np.array([0.0, 1, -1, 2, -2])  # what a seed adds to every estimator's score
WOBBLE = np.array([1.0, -1, 0, 1, -1])


def task(**runs):
    """Each estimator has a validation and a test score for both splits."""
    scores = np.array([[[part + LUCK for part in split] for split in one] for one in runs.values()])
    dims = ("estimator", "split", "seed")
    reasons = np.array([["no path" * (name == "declining")] * 2 for name in runs])
    variables = {
        "seed_validation_log_likelihood": (dims, scores[:, :, 0]),
        "seed_log_likelihood": (dims, scores[:, :, 1]),
        "seed_elbo_gap": (dims, scores[:, :, 1]),
        "declined": (dims[:2], reasons),
        "learning_rate": (dims[:2], [[0.01, 0.1]] * len(runs)),
        "learning_rates": ("rate", [0.001, 0.01, 0.1]),
        "baseline": "base",
    }
    return xr.Dataset(variables, {"estimator": list(runs), "split": ["whole", "grouped"]})


def test_validation_picks_the_split_and_the_seeds_pair_up():
    lost, one_lost = (NAN, NAN), np.array([0, 0, NAN, 0, 0])
    board = ranked(
        task(
            base=[(0, 0), (-1, 5)],
            grouped=[(0, 0), (1, 0.1)],
            barely=[(1, 0.005), (0, 0)],
            worse=[(1, -0.1), (0, 0)],
            fragile=[(9, 9 + one_lost), (0, -0.1)],
            erratic=[(1, np.array([0, 0, -900, 0, 0])), (0, 0)],
            diverging=[lost, (0, one_lost)],
            declining=[lost, lost],
        )
    )
    assert board.chosen.sel(split="grouped").values.tolist() == [0, 1, 0, 0, 1, 0, 0, 0]
    assert board.place.values.tolist() == [2, 1, 2, 4, 4, 4, 0, 0]
    standings = "level ahead level behind behind unstable diverged declined"
    assert board.standing.values.tolist() == standings.split()
    assert board.diverged_seeds.sel(estimator="diverging").values.tolist() == [5, 1]
    assert board.at_edge.sel(estimator="base").values.tolist() == [False, True]
    own = board.sel(estimator="grouped", split="grouped")
    assert (own.gain_low, own.gain_high) == (pytest.approx(0.1), pytest.approx(0.1))
    assert own.log_likelihood_high == pytest.approx(0.1 + 2.776 * (2.5 / 5) ** 0.5, abs=1e-3)


def test_your_gain_is_paired_with_the_baseline_that_ran_beside_it():
    runs = task(base=[(0, 0), (-1, 5)], kept=[(1, 0.1), (0, 0)], yours=[(1, 0.1 + WOBBLE), (0, 0)])
    again = ("split", "seed"), [LUCK + WOBBLE] * 2  # another processor's rounding
    board = ranked(runs.assign(again=again, stored=("estimator", [True, True, False])))
    assert board.standing.values.tolist() == ["level", "ahead", "ahead"]
    assert board.gain_low.sel(split="whole").values == pytest.approx([0, 0.1, 0.1])


def test_a_rate_at_which_a_seed_diverged_cant_win():
    scores = [[[0, 0], [1, 1], [9, NAN]], [[NAN, NAN]] * 3]
    tuning = xr.DataArray(scores, {"rate": [1, 2, 3]}, ("estimator", "rate", "tuning_seed"))
    np.testing.assert_array_equal(best_rates(tuning), [2, NAN])


@pytest.mark.parametrize(
    ("snr", "shift", "found"),
    [
        (1.00001, 1e-6, ""),
        (1, 0.05 + 0.2 * WOBBLE, ""),  # rounding that training has grown
        (1.05, 0, "SNR"),
        (NAN, 0, "SNR"),
        (1, 0.05 + 0.002 * WOBBLE, "+0.050 nats"),
        (1, np.array([0, NAN, NAN, 0, 0]), "diverges"),
    ],
)
def test_stored_results_may_differ_by_rounding_alone(snr, shift, found):
    def result(snr, shift):
        ends = {"": snr, "_low": snr - 0.02, "_high": snr + 0.02}
        values = {name + end: one for name in ("snr", "snr_total") for end, one in ends.items()}
        return xr.Dataset(values | {"seed_log_likelihood": (("split", "seed"), [LUCK + shift])})

    reason = disagreement(result(1, 0), result(snr, shift))
    assert found in reason and bool(found) == bool(reason)
