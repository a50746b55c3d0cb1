"""A trained model's log p(x), from Python."""

from typing import Any

import xarray as xr

from snrbench.backends.batches import read_batches
from snrbench.backends.live import TURN
from snrbench.backends.own_model import borrowed, data_of
from snrbench.measurement.evaluation import Settings, evaluation_dataset, score
from snrbench.report.evaluation_text import EvaluationResult


def evaluate(
    model: Any,
    data: Any = None,
    K: int | None = None,
    tolerance: float = 0.1,
    *,
    effort: float = 1,
    seed: int = 0,
) -> xr.Dataset:
    """Estimate a model's log p(x), and say whether that estimate is settled.

    The model runs in evaluation mode, on its own device. It and the global random state are left
    as they were.

    Args:
        model: As for `measure`.
        data: A batch, or an iterable of batches, such as a `DataLoader`. If the model doesn't take
            a batch's tuple, it gets the first field, without the labels.
        K: Gives the plain bound L_K that papers report. By default, the effort rises until the
            estimate is within `tolerance`.
        tolerance: In nats a point.
        effort: Multiplies the limit on the work.
        seed: Seeds the samples.

    Returns:
        A dataset that prints as a few sentences. It has `log_p` with its interval, `point_log_p`
            in the data's order, `converged`, `elbo` and `active_units`. If the model gives its
            prior apart, it has each unit's `kl`.
    """
    settings = Settings(K, tolerance, effort, seed).checked()
    with TURN:
        backend, groups = read_batches(model, data)
        total, parts = sum(len(one.train) for one in groups), []
        for some in groups:
            with borrowed(backend, model, some, check=False) as (inspector, own):
                share = settings._replace(effort=settings.effort * len(some.train) / total)
                parts.append(score(backend, inspector, own, data_of(own, some).train, share))
    found = evaluation_dataset(parts, settings)
    return EvaluationResult(found.data_vars, found.coords, found.attrs)
