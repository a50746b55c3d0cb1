"""A trial on the caller's own training function."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import xarray as xr

from snrbench.api.losses import loss
from snrbench.backends.given import check_counts, check_samples
from snrbench.compare.trial.own_loop import OwnLoop
from snrbench.compare.trial.state import RATES, SCORE_POINTS, SCORE_SAMPLES, SEEDS, Trial
from snrbench.core.errors import UserError
from snrbench.pipeline.config.advice import TrialSection
from snrbench.pipeline.config.validation import validate
from snrbench.report.recommendation import AdviceResult


def advise(
    train: Callable[..., Any],
    validation: Any,
    samples: int = 16,
    epochs: int = 40,
    *,
    test: Any = None,
    learning_rates: Iterable[float] = RATES,
    estimators: Iterable[str] | None = None,
    seeds: int = SEEDS,
    score_samples: int = SCORE_SAMPLES,
    folder: str | Path | None = None,
) -> xr.Dataset:
    """Find which estimator, M, K and learning rate train your model best, in your own loop.

    A run that diverges or raises loses, and the others go on. An interrupt gives what is known.

    Args:
        train: Called as `train(loss, learning_rate, epochs, seed)`. It seeds and makes a new model,
            trains it on `loss(model, x)`, and returns it.
        validation: Points that `train` doesn't use, as `evaluate` takes them.
        samples: The budget: M·K for each point.
        epochs: The length of a full run.
        test: Points on which the gain is reported. By default, every third validation point is
            kept for that, and has no say in the choice.
        learning_rates: The rates to try.
        estimators: The names to try. The baseline is always added.
        seeds: The most that a finalist trains with.
        score_samples: The K of a run's score L_K.
        folder: Keeps each run's scores, so that the same call goes on where it stopped. It notices
            another model, other points or an edit to `train`, but not to what `train` reads.

    Returns:
        A dataset with the layout of a study's `advice.nc`, which prints as a few sentences.
    """
    if not callable(train):
        raise UserError("train must be a function of (loss, learning_rate, epochs, seed)")
    check_samples(1, samples)
    check_counts(2, seeds=seeds)
    names = [estimators] if isinstance(estimators, str) else estimators and [*estimators]
    typed = {"epochs": epochs, "learning_rate": [*learning_rates], "estimators": names}
    given = validate(TrialSection, typed | {"score_samples": score_samples})
    scoring = given.score_samples, SCORE_POINTS, given.estimators
    trial = Trial(
        "samples", samples, given.learning_rate, epochs, 0, "", (*range(seeds),), *scoring
    )
    found = OwnLoop(train, loss, trial, validation, test, Path(folder) if folder else None).advice()
    return AdviceResult(found.data_vars, found.coords, found.attrs)
