"""A task's two races, with real training and no files."""

import numpy as np
import xarray as xr
from helpers import MODELS

from snrbench.compare.suite.board import best_rates
from snrbench.compare.suite.runs import TaskRuns
from snrbench.core.estimators import labelled
from snrbench.data import Data


def test_a_tuned_run_is_the_tuning_run_at_its_rate_and_no_rate_trains_nothing(torch64):
    model, labels = MODELS["gaussian"], ["iwae", "vimco"]
    train, test, validation = np.random.default_rng(0).normal(size=(3, 8, model.features))
    data = Data(train=train, test=test, validation=validation, binarize=False)
    estimators = {label: labelled(label) for label in labels}

    def runs():
        return TaskRuns(torch64, model, data, estimators, [(1, 4), (4, 1)], [0, 1], 2, 4, 64)

    tuning = runs().tuning([1e-3, 0.1, 1e200])
    assert (tuning.declined != "").values.tolist() == [[False, False], [False, True]]
    scores = tuning.tuning_log_likelihood
    assert scores.sel(rate=1e200).isnull().all()
    rates = best_rates(scores)
    np.testing.assert_array_equal(rates.isnull(), tuning.declined != "")

    tuned = runs().tuned(rates, 64)
    held = tuned.seed_validation_log_likelihood.mean("seed")
    xr.testing.assert_allclose(held, scores.mean("tuning_seed").max("rate"))
    assert (tuned.seed_elbo_gap > 0).sum() == tuned.seed_log_likelihood.count() == 3 * 2
