"""The rules of a trial, on made-up scores."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from snrbench.compare.race import Choice, Scores
from snrbench.compare.trial.dataset import advice_dataset
from snrbench.compare.trial.decisions import DECIDING, decide
from snrbench.compare.trial.state import Stage, Trial, largest_state, runs_before, splits
from snrbench.core.errors import UserError
from snrbench.report.recommendation import recommendations

RATES = (0.001, 0.003, 0.01, 0.03)
TRIAL = Trial("samples", 16, RATES, 40, 20, "constant", (0, 1, 2), 1000, 1000)


def field(*names, rates=(0.003,)):
    """Choices from names such as "dreg 4", where 4 is K."""
    pairs = (name.split() for name in names)
    return [Choice(label, 16 // int(K), int(K), list(rates)) for label, K in pairs]


def scored(choices, validation, test=None):
    """A `run` whose scores are listed by choice and seed."""
    rows = {one.name: i for i, one in enumerate(choices)}
    return lambda one, _, seed: Scores(
        *(scores[rows[one.name]][seed] for scores in (validation, test or validation))
    )


def by_rate(rates, scores):
    return lambda _, rate, __: Scores(scores[rates.index(rate)])


def shortlist(choices):
    decide(Stage.SHORTLIST, TRIAL, choices, lambda *_: Scores(0))


def outcomes(choices):
    return [one.outcome for one in choices]


def finish(validation, test=None):
    choices = field("iwae 16", "dreg 16", "stl 16")
    decide(Stage.FINAL, TRIAL, choices, scored(choices, validation, test))
    dataset = advice_dataset({TRIAL: choices}).assign_attrs(learning_rates=RATES)
    return choices, recommendations(dataset)[0].sentence


@given(st.integers(1, 5000), st.booleans())
def test_every_split_fits_and_the_first_spends_the_budget_on_one_group(samples, discrete):
    found = splits(samples, discrete)
    assert found[0] == (1, samples)
    assert all(samples / 2 < M * K <= samples for M, K in found)
    assert not discrete or samples == 1 or min(K for _, K in found) == 2


def test_a_choice_is_dropped_only_if_beaten_in_both_direction_and_noise():
    choices = field("iwae 16", "dreg 16", "dreg 1", "iwae 4", "ciwae 4")
    measured = [(0.8, 1), (0.9, 2), (0.3, 9), (0.6, 1.5), (0.6, 1.9)]
    for one, values in zip(choices, measured, strict=True):
        for name, value, half in zip(("cosine", "snr_phi"), values, (0.01, 0.1), strict=True):
            one.values |= {f"{name}_low": value - half, f"{name}_high": value + half}
    shortlist(choices)
    # The baseline is beaten too, and the last one's noise overlaps its rival's.
    assert outcomes(choices) == ["", "", "", "dominated", ""]
    assert choices[3].beaten_by == "dreg-M1-K16"


def test_a_cleaner_gradient_of_a_looser_bound_drops_nothing():
    choices = field("iwae 16", "piwae 1", "dreg 4")
    for one, value in zip(choices, (0.5, 0.9, 0.7), strict=True):
        ends = (f"{name}_{end}" for name in ("cosine", "snr_phi") for end in ("low", "high"))
        one.values |= dict.fromkeys(ends, value)
    shortlist(choices)
    assert outcomes(choices) == ["", "", ""]


@pytest.mark.parametrize(
    ("scores", "kept"), [([-4, -5, -9, -9], RATES[:2]), ([-9, -5, -4, math.nan], RATES[1:3])]
)
def test_the_baselines_best_two_rates_run_in_full_and_the_better_serves_all(scores, kept):
    choices = field("iwae 16", "dreg 4", rates=RATES)
    decide(Stage.SHORTLIST, TRIAL, choices, by_rate(RATES, scores))
    assert [one.learning_rate for one in runs_before(Stage.RATE, TRIAL, choices)] == [*kept]
    decide(Stage.RATE, TRIAL, choices, by_rate(RATES, [-9, -1, -2, -9]))
    assert [one.rates for one in choices] == [[0.003]] * 2


def test_the_best_three_and_the_baseline_get_more_seeds():
    choices = field("iwae 16", "dreg 16", "stl 16", "ciwae 16", "piwae 4", "dreg 1")
    decide(Stage.LATE, TRIAL, choices, scored(choices, [[-9], [-1], [-5], [-2], [-3], [-math.inf]]))
    assert outcomes(choices) == ["", "", "behind", "", "", "diverged"]
    assert len(runs_before(Stage.FINAL, TRIAL, choices)) == 4 * 3


def test_a_clear_winner_and_its_paired_interval():
    base, gains = np.array([-20.0, -25, -30]), np.array([0.05, 0.06, 0.07])
    choices, sentence = finish([base, base - 0.3, base + gains])
    assert outcomes(choices) == ["behind", "behind", "recommended"]
    low, high = stats.ttest_rel(base + gains, base).confidence_interval()
    assert [choices[2].values[f"gain_{end}"] for end in ("low", "high")] == pytest.approx(
        [low, high]
    )
    assert sentence == (
        "Use stl with M = 1 and K = 16, at a rate of 0.003. On points that had no say in the "
        "choice, it gains 0.060 ± 0.025 nats on iwae over three seeds. Its gradient is biased at "
        "K = 16."
    )


def test_a_lead_within_the_spread_goes_to_the_simplest():
    choices, sentence = finish([[-5, -5, -5], [-4.5, -5.5, -4.8], [-6, -6, -6]])
    assert outcomes(choices) == ["recommended", "tied", "behind"]
    assert "No other choice was clearly better over three seeds" in sentence


@pytest.mark.parametrize(("errors", "wins"), [(1.1, False), (1.25, True)])
def test_a_lead_must_clear_the_t_interval_of_its_few_seeds(errors, wins):
    gains = np.array([-0.1, 0, 0.1]) + errors * stats.sem([-0.1, 0, 0.1])
    assert (stats.ttest_1samp(gains, 0).pvalue < 0.36) == wins
    choices, _ = finish([[-5] * 3, gains - 5, [-6] * 3])
    assert outcomes(choices)[:2] == (["behind", "recommended"] if wins else ["recommended", "tied"])


def test_a_noisy_leader_doesnt_save_a_baseline_that_another_finalist_beats():
    choices, _ = finish([[-6, -6, -6], [-5, -5, -5], [-2.5, -7.5, -4.7]])
    assert outcomes(choices) == ["behind", "recommended", "tied"]
    assert choices[0].beaten_by == choices[1].name


def test_two_that_tie_and_both_beat_the_baseline():
    choices, sentence = finish([[-5, -5, -5], [-4.1, -3.9, -4], [-3.8, -4.1, -4]])
    assert outcomes(choices) == ["behind", "recommended", "tied"]
    assert sentence.endswith("It ties with stl with K = 16, and is the safest of those.")


def test_a_tie_goes_to_the_unbiased_choice_before_the_simpler():
    choices = field("iwae 16", "stl 16", "dreg 4")
    decide(
        Stage.FINAL, TRIAL, choices, scored(choices, [[-5] * 3, [-4.1, -3.8, -4], [-3.9, -4.1, -4]])
    )
    assert outcomes(choices) == ["behind", "tied", "recommended"]


def test_only_those_that_may_yet_win_get_more_seeds():
    trial, choices = (
        replace(TRIAL, seeds=(*range(6),)),
        field("iwae 16", "dreg 16", "stl 16", "dreg 4"),
    )
    run = scored(choices, [[-5] * 6, [-4.5, -5.2, -4.8] * 2, [-6] * 6, [-4.9, -5.1, -5] * 2])
    decide(Stage.FINAL, trial, choices, run)
    assert outcomes(choices) == ["", "", "behind", "tied"]
    decide(Stage.CLOSE, trial, choices, run)
    assert outcomes(choices) == ["behind", "recommended", "behind", "tied"]
    assert [one.values["seeds"] for one in choices] == [6, 6, 3, 3]


def test_few_points_widen_the_gain_and_are_named():
    choices, gaps = field("iwae 16", "dreg 16"), np.array([-2.0, 0, 2, 4])

    def run(choice, rate, seed):
        own = gaps * (choice.estimator == "dreg")
        return Scores(own.mean(), own.mean(), points=(own, own))

    decide(Stage.FINAL, TRIAL, choices, run)
    assert choices[1].values["gain_low"] == pytest.approx(
        stats.ttest_1samp(gaps, 0).confidence_interval().low
    )
    (found,) = recommendations(advice_dataset({TRIAL: choices}).assign_attrs(learning_rates=RATES))
    assert "validation points are too few" in found.cautions[0]


def test_the_test_points_report_a_loss_and_change_nothing():
    choices, sentence = finish(
        [[-5] * 3, [-4] * 3, [-6] * 3], [[-5] * 3, [-5.1, -5.2, -5.3], [0] * 3]
    )
    assert outcomes(choices) == ["behind", "recommended", "behind"]
    assert "it gains −0.20 ± 0.25 nats on iwae over three seeds, which may be none" in sentence


def test_a_choice_that_diverges_with_one_seed_is_not_recommended():
    choices, sentence = finish([[-5, math.nan, -5], [-1, -1, math.nan], [-6] * 3])
    assert outcomes(choices) == ["diverged", "diverged", "recommended"]
    assert "It trained with every seed, and iwae diverged." in sentence
    with pytest.raises(UserError, match="every choice of the trial diverged"):
        finish([[-5, math.nan, -5]] * 3)


def whole_trial(seed, test_seed=0, luck=0):
    """A trial in memory. Gives its choices, and each stage's planned, listed and made runs."""
    choices, runs = largest_state(Stage.FORM, TRIAL, False, None), []
    random, test = np.random.default_rng(seed), np.random.default_rng(test_seed)
    merit = {(one.name, rate): random.normal() for one in choices for rate in RATES}
    planned = choices

    def run(choice, rate, seed):
        runs[-1][2].append(TRIAL.recipe(choice, rate, seed))
        return Scores(merit[choice.name, rate] + 0.3 * random.normal() + luck * seed, test.normal())

    for stage in DECIDING:
        most, listed = (runs_before(stage, TRIAL, state) for state in (planned, choices))
        runs.append((most, listed, []))
        planned = largest_state(stage, TRIAL, False, choices)
        decide(stage, TRIAL, choices, run)
        assert stage >= Stage.FINAL or not choices[0].outcome
    return choices, runs


@pytest.mark.parametrize("seed", range(20))
def test_a_whole_trial_keeps_to_its_plan_and_ignores_test_scores_and_a_seeds_luck(seed):
    choices, runs = whole_trial(seed)
    assert all(set(made) == set(listed) and len(listed) <= len(most) for most, listed, made in runs)
    assert outcomes(choices).count("recommended") == 1 and all(outcomes(choices))
    other, _ = whole_trial(seed, test_seed=1, luck=8)
    assert [(one.outcome, one.rates) for one in other] == [(k.outcome, k.rates) for k in choices]
