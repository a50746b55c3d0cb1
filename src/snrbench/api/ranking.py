"""The page's forecast, as a table."""

import pandas as pd
import xarray as xr

from snrbench.advice.ranking import rank_choices
from snrbench.config.advice import Advice
from snrbench.config.validation import validate
from snrbench.core.errors import UserError
from snrbench.core.models import ROLES

_COLUMNS = {
    **{name: name for name in ("estimator", "M", "K")},
    **{
        f"{column}_{end[1:] or 'value'}": name + end
        for column, name in {"cosine": "cosine", "theta": "snr_theta", "phi": "snr_phi"}.items()
        for end in ("", "_low", "_high")
    },
    **{f"{role}_{key}": f"{key}_{role}" for role in ROLES for key in ("bias", "biased")},
    "gap": "bound_gap",
    "seconds": "seconds",
}


def rank(
    snr: xr.Dataset, samples: int | None = None, *, seconds: float | None = None
) -> pd.DataFrame:
    """Order the measured estimators, M and K by how well they are likely to train.

    This is a forecast from the gradients alone. `snrbench advise` tests the choices by training.

    Args:
        snr: What `measure` returns, or a study's `snr.nc`. If it holds several trained models,
            the first is ranked, as on the report's page.
        samples: The budget, as the most samples for each point, M·K. The default is the largest
            that was measured.
        seconds: A budget of time for one training step, in place of `samples`. It needs the times
            from `measure(..., cost=True)`.

    Returns:
        A row for each choice that fits the budget, with the most promising first.
    """
    if not isinstance(snr, xr.Dataset) or not {"backend", *"MK", "estimator", "part"} <= set(
        snr.dims
    ):
        raise UserError("rank takes what measure returns, or an snr.nc, with all its dimensions")
    if samples is not None and seconds is not None:
        raise UserError("give a budget of samples or of seconds, not both")
    if seconds is not None and "seconds" not in snr:
        raise UserError("a budget of seconds needs the steps' times: pass cost=True to measure")
    unit, amount = ("samples", samples) if seconds is None else ("seconds", seconds)
    budgets = validate(Advice, {unit: amount}).model_dump(exclude_none=True)
    if len(budgets.get(unit, ())) > 1:
        raise UserError(f"{unit} must be one number")
    cost = snr[["seconds"]].isel(backend=[0]) if "seconds" in snr else None
    within = rank_choices(snr, cost, None, budgets).within
    models = next((found for budget, found in within.items() if budget.unit == unit), None)
    if not models:
        raise UserError(f"no measured cell fits a budget of {amount} {unit}. Raise it")
    rows = next(iter(models.values())).rows[list(_COLUMNS)].rename(columns=_COLUMNS)
    return rows.set_axis(pd.RangeIndex(1, len(rows) + 1, name="rank"))
