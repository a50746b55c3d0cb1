"""The jobs of a trial: its stages, and the runs that each stage asks for."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from snrbench.compare.race import Choice
from snrbench.compare.trial.state import Stage, Trial, largest_state, runs_before
from snrbench.config.own import Code, code_of
from snrbench.config.schema import Train
from snrbench.core.errors import UserError
from snrbench.plan.checks import estimator_checks, model_needs
from snrbench.plan.compute import TrainJob
from snrbench.plan.grid import Grid
from snrbench.plan.job import Job
from snrbench.plan.runs import Training
from snrbench.plan.setup import Setup


class TrialRunJob(TrainJob):
    """Trains a run as `TrainJob` does, in the same folder, and scores it."""

    rule, pattern = "train_trial_run", "results/{experiment}/jobs/trial/{backend}/{job}.nc"
    samples: int
    points: int
    test: bool  # whether the test points are scored too

    @property
    def wildcards(self) -> dict[str, str]:
        return self.runs_on.wildcards(f"{self.training.name}-epoch{self.epochs[-1]}-{self.digest}")


class TrialStageJob(Job):
    """Makes one decision, and stores the trial's state after it."""

    rule, pattern = "advance_trial", "results/{experiment}/jobs/trial/stage-{job}.json"
    setup: Setup
    trial: Trial
    code: dict[str, Code] | None = None
    stage: Stage

    @property
    def wildcards(self) -> dict[str, str]:
        return {"experiment": self.setup.data.experiment, "job": f"{self.stage:d}-{self.digest}"}

    @property
    def runs_on(self) -> Setup | None:
        return self.setup if self.stage <= Stage.SHORTLIST else None

    @property
    def awaits(self) -> "TrialStageJob | None":
        return self.model_copy(update={"stage": Stage(self.stage - 1)}) if self.stage else None

    @property
    def needs(self) -> list[Job]:
        if earlier := self.awaits:
            return [earlier, *self.runs(earlier.planned_state())]
        checks = estimator_checks(self.setup, self.trial.estimators or (), self.code)
        return [*model_needs(self.setup, self.trial.seeds[0]), *checks]

    def planned_state(self) -> list[Choice]:
        """The state that this job stored, or until then the largest that it could."""
        if self.output.exists():
            return read_state(self.output)
        earlier = self.awaits.planned_state() if self.awaits else None
        return largest_state(self.stage, self.trial, self.setup.model.record.discrete, earlier)

    def runs(self, choices: Sequence[Choice]) -> list[TrialRunJob]:
        """Those that this stage reads, given the state that it starts from."""
        trial, stage = self.trial, self.stage
        return [
            TrialRunJob(
                training=Training.of(self.setup, recipe, code_of([recipe.estimator], self.code)),
                epochs=(trial.epochs_before(stage),),
                checkpoint_minutes=Train().checkpoint_minutes,
                samples=trial.samples_before(stage),
                points=trial.score_points,
                test=stage > Stage.EARLY,
            )
            for recipe in runs_before(stage, trial, choices)
        ]


def final_stages(grid: Grid) -> list[TrialStageJob]:
    """The last job of each budget's trial, which runs on the faster backend."""
    setup, section = grid.fastest, grid.experiment.trial
    if section and section.validation:  # the experiment's other jobs keep all their points
        source = setup.data.source.model_copy(update={"validation": section.validation})
        setup = setup.model_copy(update={"data": setup.data.model_copy(update={"source": source})})
    return [
        TrialStageJob(
            setup=setup, trial=trial, code=grid.code(trial.estimators or ()), stage=Stage.FINAL
        )
        for trial in grid.experiment.trials(grid.config.seed)
    ]


def state_text(choices: Sequence[Choice]) -> str:
    return json.dumps([*map(asdict, choices)], indent=1)


def read_state(path: Path) -> list[Choice]:
    try:
        return [Choice(**fields) for fields in json.loads(path.read_bytes())]
    except (ValueError, TypeError):
        raise UserError(
            f"{path} is damaged or cut short. Delete it, and run the workflow again"
        ) from None
