"""The config's advice section."""

import math
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from snrbench.compare.trial.state import RATES, SCORE_POINTS, SCORE_SAMPLES, SEEDS, Trial
from snrbench.core import limits
from snrbench.core.errors import UserError, check_limit
from snrbench.pipeline.config.fields import (
    Count,
    EstimatorLabel,
    Positive,
    Schedule,
    Section,
    Seed,
    Sorted,
    Weight,
)

_EPOCHS = 40
_HELD_OUT, _MOST_HELD_OUT = 0.15, 1000


class TrialSection(Section):
    epochs: Annotated[Count, Field(le=limits.EPOCHS)] | None = None
    batch_size: Count | None = None
    schedule: Schedule | None = None
    learning_rate: Sorted[Positive] = RATES
    seeds: Sorted[Seed] | None = None
    estimators: Sorted[EstimatorLabel] | None = None
    validation: Count | None = None
    score_samples: Annotated[Count, Field(le=limits.SAMPLES)] = SCORE_SAMPLES
    score_points: Count = SCORE_POINTS
    weight_decay: Weight | None = None
    clip_norm: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _switched_on(cls, given: Any) -> Any:
        return {} if given is True else given

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.seeds and len(self.seeds) < 2:
            raise UserError(
                "seeds must list two or more, as in [0, 1, 2], to tell a gain from luck"
            )
        check_limit(
            "the number of estimators",
            len(self.estimators or ()),
            limits.ESTIMATORS - 1,
            "List fewer",
        )
        return self

    def holding_out(self, points: int) -> Self:
        """With the number of validation points to take from `points` training points."""
        count = self.validation or min(math.ceil(_HELD_OUT * points), _MOST_HELD_OUT)
        if count >= points:
            raise UserError(
                f"the trial would hold out {count} of {points} training points, and so train on "
                "none. Lower advice.trial.validation, or add data"
            )
        return self.model_copy(update={"validation": count})


class Advice(Section):
    samples: Sorted[Count] | None = None
    seconds: Sorted[Positive] | None = None
    trial: TrialSection | None = None

    @model_validator(mode="after")
    def _has_a_budget(self) -> Self:
        if self.trial and not (self.samples or self.seconds):
            raise UserError("a trial needs a budget. Add samples, as in {samples: 16, trial: {}}")
        if self.trial and set(self.samples or ()) & set(self.seconds or ()):
            raise UserError("one number can't be a trial's budget of both samples and seconds")
        return self

    def trials(self, epochs: int | None, train: Any, seed: int) -> list[Trial]:
        """One for each budget. The arguments are the defaults, from the rest of the config."""
        if (given := self.trial) is None:
            return []
        budgets = [
            (unit, amount)
            for unit in ("samples", "seconds")
            for amount in getattr(self, unit) or ()
        ]
        seeds = tuple((seed + i) % (limits.SEED + 1) for i in range(SEEDS))
        return [
            Trial(
                unit,
                amount,
                given.learning_rate,
                given.epochs or epochs or _EPOCHS,
                given.batch_size or train.batch_size,
                given.schedule or train.schedule,
                given.seeds or seeds,
                given.score_samples,
                given.score_points,
                given.estimators,
                train.sparse,
                train.weight_decay if given.weight_decay is None else given.weight_decay or None,
                given.clip_norm or train.clip_norm,
            )
            for unit, amount in budgets
        ]
