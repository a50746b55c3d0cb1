"""The race, on made-up runs."""

import numpy as np
import pytest

from snrbench.compare.race import Choice, Scores, race, runs_of

RATES, SEEDS = [0.001, 0.01, 0.1], [3, 5]


@pytest.mark.parametrize("seed", range(20))
def test_each_run_is_made_once_and_validation_picks_each_rate(seed):
    random = np.random.default_rng(seed)
    choices = [Choice("iwae", 1, K, RATES[: random.integers(1, 4)]) for K in range(6)]
    choices[random.integers(6)].outcome = "behind"
    scores = random.normal(size=(6, len(RATES), len(SEEDS), 3))
    scores[random.random(scores.shape[:3]) < 0.2] = np.nan
    made = []

    def run(choice, rate, seed):
        made.append((choice, rate, seed))
        return Scores(*scores[choice.K, RATES.index(rate), SEEDS.index(seed)])

    results = race(run, choices, SEEDS)
    assert made == runs_of(choices, SEEDS)
    assert [one.choice for one in results] == [one for one in choices if not one.outcome]
    for choice, rate, *found, _ in results:
        own = scores[choice.K, : len(choice.rates)]
        np.testing.assert_array_equal(np.stack(found, -1), own)
        means = own[..., 0].mean(1)
        expected = np.nan if np.isnan(means).all() else RATES[np.nanargmax(means)]
        np.testing.assert_equal(rate, expected)
