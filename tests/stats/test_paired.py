"""The paired interval, the rule for a tie, and what is built on them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from snrbench.stats.paired import NEGLIGIBLE, beats, best, lead, places

LUCK = np.array([0.0, 1, -1, 2, -2])  # what a seed adds to every estimator's score
WOBBLE = np.array([1.0, -1, 0, 1, -1])


@pytest.mark.parametrize("seeds", [2, 3, 4, 9])
@pytest.mark.parametrize("level", [0.95, 0.999])
def test_a_lead_and_its_verdict_are_those_of_a_paired_t_test(seeds, level):
    random = np.random.default_rng(seeds)
    first, second = random.normal(size=(2, 200, seeds)) + 3 * random.normal(size=(2, 200, 1))
    found, test = lead(first, second, level), stats.ttest_rel(first, second, axis=1)
    _, *ends = found.named("gain").values()
    np.testing.assert_allclose(ends, test.confidence_interval(level))
    verdicts = [beats(*pair, level) for pair in zip(first, second, strict=True)]
    assert verdicts == list((test.pvalue < 1 - level) & (found.mean > NEGLIGIBLE))


@pytest.mark.parametrize("seeds", [2, 4, 5])
def test_equals_are_told_apart_one_time_in_twenty(seeds):
    random, count = np.random.default_rng(0), 2000
    pairs = 10 * random.normal(size=(count, 2, seeds)) + 100 * random.normal(size=(count, 1, seeds))
    apart = sum(beats(first, second) + beats(second, first) for first, second in pairs)
    assert stats.binomtest(apart, count, 0.05).pvalue > 0.001


def test_a_sure_lead_that_is_too_small_to_matter_is_a_tie():
    assert beats(LUCK + 1.1 * NEGLIGIBLE, LUCK) and not beats(LUCK + 0.9 * NEGLIGIBLE, LUCK)


def test_a_seed_that_diverged_is_left_out_and_one_seed_shows_nothing():
    first = np.array([[1, 2, np.nan], [9, np.nan, np.nan], [np.nan] * 3])
    found = lead(first, np.zeros(3))
    np.testing.assert_allclose(found, [[1.5, 9, np.nan], [6.3531, np.nan, np.nan], [2, 1, 0]], 1e-4)
    assert not beats(first[1], np.zeros(3))


def test_the_best_has_the_highest_mean_of_those_whose_seeds_all_have_a_score():
    random = np.random.default_rng(0)
    scores = random.normal(size=(300, 3, 2))
    failed = random.random(scores.shape) < 0.3
    scores[failed] = random.choice([np.nan, np.inf, -np.inf], failed.sum())
    for options, marks in zip(scores, best(scores), strict=True):
        whole = [(row.mean(), i) for i, row in enumerate(options) if np.isfinite(row).all()]
        assert list(np.flatnonzero(marks)) == [i for _, i in sorted(whole)[-1:]]


def test_noise_buys_no_place():
    scores = np.array([0 * WOBBLE, -0.1 + 0 * WOBBLE, -1 + 5 * WOBBLE])
    assert places(scores).tolist() == [1, 2, 2]


@given(st.integers(0, 10**6), st.integers(1, 12))
def test_places_follow_the_means_whatever_the_order(seed, count):
    random = np.random.default_rng(seed)
    scores = random.normal(size=(count, 1)) + 0.3 * random.normal(size=(count, 5))
    found, order = places(scores), random.permutation(count)
    assert (places(scores[order] + LUCK) == found[order]).all()
    assert (np.diff(found[np.argsort(-scores.mean(1))]) >= 0).all()
    for first, second in zip(*np.nonzero(found[:, None] == found), strict=True):
        assert not beats(scores[first], scores[second])
    assert all(place == 1 + (found < place).sum() for place in found)
